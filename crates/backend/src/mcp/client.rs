//! The client of one MCP server. It connects when needed, and again after a session breaks.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use countersign_protocol::{TraceContext, json};
use countersign_trust::TokenSource;
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connect;
use super::session::McpSession;
use super::settings::{Server, Transport};
use crate::{
    Approval, Backend, Call, CallError, Info, Listing, Output, ReadTool, Redactor, Session,
};

pub struct Mcp {
    info: Info,
    server: Server,
    state: Mutex<ConnectionState>,
}

#[derive(Default)]
struct ConnectionState {
    session: Option<McpSession>,
    /// When the last attempt to connect failed, and why.
    failure: Option<(Instant, String)>,
}

#[async_trait]
impl<Approved: Approval> Backend<Approved> for Mcp {
    fn info(&self) -> &Info {
        &self.info
    }

    /// A session that does not answer is replaced, once.
    async fn list(&self) -> Result<Listing, String> {
        let mut tries = 0;
        loop {
            let session = self.session().await?;
            let cause = match timeout(session.timeout, session.connection.list_all_tools()).await {
                Ok(Ok(tools)) => {
                    let tools = json::from_value(&json::to_value(&tools));
                    let tools = tools.map_err(|error| error.to_string())?;
                    let session = Session::new(session);
                    return Ok(Listing { tools, session, listed_at: Instant::now() });
                }
                Ok(Err(error)) => self.info.redactor.redact(&error.to_string()),
                Err(_) => format!("it did not list its tools within {:?}", session.timeout),
            };
            session.broken.cancel();
            tries += 1;
            if tries == 2 {
                return Err(cause);
            }
        }
    }

    /// A read that gets no answer is sent once more, on a new session.
    async fn read(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
    ) -> Result<Output, CallError> {
        let read = || async {
            let session = self.session().await.map_err(|cause| self.info.unavailable(&cause))?;
            session.call_tool(&self.info, tool.name(), arguments.clone(), None).await
        };
        match read().await {
            Err(CallError::NotSent(_) | CallError::NoAnswer(_)) => read().await,
            answered => answered,
        }
    }

    async fn call(
        &self,
        session: &Session,
        approved: Approved,
        trace: Option<&TraceContext>,
    ) -> Result<Output, CallError> {
        let Some(session) = session.connection::<McpSession>() else {
            return Err(self.info.unavailable("the session is another backend's"));
        };
        let Call { tool, arguments } = approved.into_call();
        session.call_tool(&self.info, &tool, arguments, trace).await
    }

    async fn close(&self) {
        if let Some(session) = self.state.lock().await.session.take() {
            session.connection.close().await;
        }
    }
}

impl Mcp {
    /// Makes the client without connecting. The first listing or read connects.
    pub fn new(
        name: String,
        server: Server,
        handles_secrets: bool,
        redactor: Arc<dyn Redactor>,
    ) -> Self {
        let fingerprint = server.fingerprint.clone();
        let info =
            Info { table: "mcp", name, noun: "MCP server", fingerprint, handles_secrets, redactor };
        Self { info, server, state: Mutex::default() }
    }

    fn token_source(&self) -> Option<&TokenSource> {
        match &self.server.transport {
            Transport::Http { tokens, .. } => tokens.as_deref(),
            Transport::Stdio { .. } => None,
        }
    }

    async fn token(&self) -> Result<Option<Arc<str>>, String> {
        let Some(source) = self.token_source() else { return Ok(None) };
        let token = source.token().await.map_err(|error| error.to_string())?;
        self.info.redactor.learn(&token);
        Ok(Some(token))
    }

    /// The present session, or a new one if that has broken or its token has been renewed.
    async fn session(&self) -> Result<McpSession, String> {
        let asked_at = Instant::now();
        let token = self.token().await?;
        let mut state = self.state.lock().await;
        match &*state {
            ConnectionState { session: Some(session), .. } if session.is_usable_with(&token) => {
                return Ok(session.clone());
            }
            // Callers who queued behind a failed attempt share its failure. Otherwise each of them
            // would wait out a hung server in turn.
            ConnectionState { failure: Some((at, cause)), .. } if asked_at < *at => {
                return Err(cause.clone());
            }
            // Drop the old session. Its process ends when the last call that uses it has finished.
            _ => state.session = None,
        }
        match connect::open(&self.info, &self.server, token.as_deref()).await {
            Ok(connection) => {
                let session = McpSession {
                    connection: Arc::new(connection),
                    token,
                    timeout: self.server.timeout,
                    broken: CancellationToken::new(),
                };
                Ok(state.session.insert(session).clone())
            }
            Err(cause) => {
                if let Some(source) = self.token_source() {
                    source.invalidate().await;
                }
                let cause = self.info.redactor.redact(&cause);
                state.failure = Some((Instant::now(), cause.clone()));
                Err(cause)
            }
        }
    }
}
