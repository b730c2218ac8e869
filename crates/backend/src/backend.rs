//! The trait, and what goes in and out of it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::{CallContext, CallError, Output, ReadTool, Redactor, TimeLimit, ToolList};

/// A service that has tools, such as an MCP server. The gate holds its credential.
///
/// `Approved` is the gate's proof that a call may be made. It is a type parameter so that this
/// crate need not be able to make one: only the gate's rules can.
#[async_trait]
pub trait Backend<Approved: Approval>: Send + Sync {
    fn info(&self) -> &Info;

    /// The tools, from the last listing if that is fresh enough. An unchanged list is the same
    /// `Arc`. The error is the cause, which can name internal hosts, so it is for the operator
    /// alone.
    async fn list(&self, freshness: Freshness) -> Result<Arc<ToolList>, String>;

    /// Looks for what would make a call fail and does not show in a listing, without using any
    /// tool. It is for `doctor`. The error is as for [`list`](Self::list).
    async fn examine(&self) -> Result<(), String> {
        Ok(())
    }

    /// Gets ready for a call. A backend that keeps a connection shows that it is alive, connecting
    /// first if need be. The error is as for [`list`](Self::list).
    async fn open(&self) -> Result<Session, String>;

    /// Uses a tool that changes nothing. It needs no approval, and may be sent more than once.
    /// Dropping the future cancels it.
    async fn read_for(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
        context: &CallContext,
    ) -> Result<Output, CallError>;

    /// A read that the gate makes for itself, such as that of a fact.
    async fn read(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
    ) -> Result<Output, CallError> {
        self.read_for(tool, arguments, &CallContext::default()).await
    }

    /// Makes the approved call, at once and at most once: it must not retry, nor first do what
    /// [`open`](Self::open) could have done.
    ///
    /// The approval is used up, so a second call needs a second ruling:
    ///
    /// ```compile_fail,E0382
    /// # use countersign_backend::{Approval, Backend, Session};
    /// async fn twice<A: Approval>(backend: &dyn Backend<A>, session: &Session, approved: A) {
    ///     let _ = backend.call(session, approved, &Default::default()).await;
    ///     let _ = backend.call(session, approved, &Default::default()).await;
    /// }
    /// ```
    async fn call(
        &self,
        session: &Session,
        approved: Approved,
        context: &CallContext,
    ) -> Result<Output, CallError>;

    /// Closes its connections, and ends the processes that it started.
    async fn close(&self);
}

/// Proof that one call may be made.
pub trait Approval: Send + 'static {
    fn into_call(self) -> Call;
}

/// The exact call that was approved.
pub struct Call {
    pub tool: String,
    pub arguments: Map<String, Value>,
    /// The same for every try at one request's call, and for no other request's.
    pub idempotency_key: String,
    /// Whether the gate may make the call again if it never learns how this try ended.
    pub may_repeat: bool,
}

/// How sure it must be that a list of tools is still right. A backend that announces its changes
/// is asked again only after one, or after ten minutes, for `Recent` and `Current` alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    /// The last listing will do, even if the backend has changed since.
    Any,
    /// A backend that announces nothing is asked again after a minute.
    Recent,
    /// A backend that announces nothing is asked now.
    Current,
}

/// An opaque handle on a connection. Only the backend that made it can use it.
///
/// Dropping the last handle can end the backend's process. After a call with no answer, keep it for
/// as long as the call should have to finish.
pub struct Session(Box<dyn Any + Send + Sync>);

impl Session {
    /// A backend that keeps no connection passes `()`.
    pub fn new(connection: impl Any + Send + Sync) -> Self {
        Self(Box::new(connection))
    }

    /// What was passed to [`new`](Self::new), unless that was of another type.
    pub fn connection<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

/// What the gate's config says of a backend, whatever its kind.
#[derive(Clone)]
pub struct Info {
    /// The config table of its kind, and its name there: `mcp` and `files` for `[mcp.files]`.
    pub table: &'static str,
    pub name: String,
    /// What messages call it, such as "MCP server".
    pub noun: &'static str,
    /// A digest of its address and settings, so that a plan is not run on another backend.
    pub fingerprint: String,
    /// How long a call may take, unless its skill says otherwise.
    pub timeout: Duration,
    /// Whether a skill has secret arguments, facts or results here. If so, nothing that the backend
    /// says is logged.
    pub handles_secrets: bool,
    pub redactor: Arc<dyn Redactor>,
}

impl Info {
    const MAX_LOGGED_CHARS: usize = 500;

    /// The call's own limit, or else the backend's.
    pub fn time_limit(&self, context: &CallContext) -> TimeLimit {
        let Self { table, name, timeout, .. } = self;
        let own = || TimeLimit { length: *timeout, table: format!("{table}.{name}") };
        context.time_limit.clone().unwrap_or_else(own)
    }

    /// The backend's text, with every secret that is known for this call redacted. Redact before
    /// cutting a text short, or the cut could leave half of a secret.
    pub(crate) fn redact_for(&self, context: &CallContext, text: &str) -> String {
        context.redactor.as_ref().unwrap_or(&self.redactor).redact(text)
    }

    /// The backend's text, redacted and cut short for the log. `None` if the backend handles
    /// secrets.
    pub fn loggable(&self, text: &str) -> Option<String> {
        let text = (!self.handles_secrets).then(|| self.redactor.redact(text))?;
        Some(text.chars().take(Self::MAX_LOGGED_CHARS).collect())
    }

    /// Logs why the backend cannot be reached, and returns the error for the requester.
    pub fn unavailable(&self, cause: &str) -> CallError {
        let Self { name, noun, .. } = self;
        tracing::warn!(server = name, ?cause, "the {noun} is not available");
        CallError::NotSent(format!("The {noun} is not available; the gate's log has the cause"))
    }
}
