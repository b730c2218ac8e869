//! An HTTP API as a [`Backend`]. Each call is one request.
//!
//! `request` makes the request, and `status` says what its response means. `endpoint` has the
//! address and the credential, and `redirect` reads a redirect. An MCP server uses those two too.

mod endpoint;
pub(crate) mod redirect;
mod request;
mod status;

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::new_id;
use countersign_trust::http::{builder, describe, read_body};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use reqwest::{Client, Response};
use serde_json::{Map, Value};

pub use self::endpoint::Endpoint;
pub use self::request::{Base, RequestLine, encode, fuzz};
use crate::declared::{self, Declaration};
use crate::output::MAX_TEXT_BYTES;
use crate::{
    Approval, Backend, Call, CallContext, CallError, Freshness, Info, Output, ReadTool, Redactor,
    Session, Tool, ToolList,
};

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The body of an error is left out if it is longer.
const MAX_ERROR_BYTES: usize = 1 << 20;
/// How much of that body an error has. It must fit in a task's status.
const SHOWN_ERROR_CHARS: usize = 1500;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An `[http.NAME]` table.
pub struct Settings {
    pub endpoint: Endpoint,
    /// By name.
    pub tools: BTreeMap<String, Arc<Declaration<RequestLine>>>,
    pub timeout: Duration,
    /// See [`Info::fingerprint`]. It leaves out the tools, which each have a digest of their own.
    pub fingerprint: String,
}

pub struct Api {
    info: Info,
    endpoint: Endpoint,
    declared: BTreeMap<String, Arc<Declaration<RequestLine>>>,
    tools: Arc<ToolList>,
    /// By how long they try to connect. Made on demand, since making one reads the system's
    /// certificates.
    clients: Mutex<BTreeMap<Duration, Client>>,
}

impl Api {
    pub fn new(
        name: String,
        Settings { endpoint, tools: declared, timeout, fingerprint }: Settings,
        handles_secrets: bool,
        redactor: Arc<dyn Redactor>,
    ) -> Self {
        let (table, noun) = ("http", "HTTP API");
        let tools = declared.iter().map(|(name, tool)| Tool::declared(name, tool.clone()));
        Self {
            info: Info { table, name, noun, fingerprint, timeout, handles_secrets, redactor },
            endpoint,
            tools: Arc::new(tools.collect()),
            declared,
            clients: Mutex::default(),
        }
    }

    /// No connection is used twice. A server may close an idle one just as a call is sent on it,
    /// and nobody could then say whether that call ran.
    fn client(&self, time_limit: Duration) -> reqwest::Result<Client> {
        // Connecting must give up before the call does, to be known as the step that failed.
        let patience = CONNECT_TIMEOUT.min(time_limit / 2);
        Ok(match self.clients.lock().entry(patience) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(place) => {
                let client =
                    builder().pool_max_idle_per_host(0).connect_timeout(patience).build()?;
                place.insert(client).clone()
            }
        })
    }

    /// The configured headers, with a token that is valid now.
    async fn headers(&self) -> Result<HeaderMap, String> {
        Ok(self.endpoint.headers_with(self.endpoint.token(&self.info).await?.as_deref()))
    }

    async fn send(
        &self,
        mut headers: HeaderMap,
        Call { tool, arguments, idempotency_key, .. }: Call,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let (tool, arguments) = declared::checked(&self.declared, &tool, arguments)?;
        let (body, time_limit) = (tool.body(&arguments), self.info.time_limit(context));
        let not_sent = |error| self.info.unavailable(&self.info.redactor.redact(&describe(error)));
        let client = self.client(time_limit.length).map_err(not_sent)?;
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json, */*;q=0.5"));
        let mut request = client.request(tool.method.clone(), tool.url(&arguments));
        if let Some(body) = body {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
            request = request.body(body.to_string());
        }
        request = request.headers(headers).header(IDEMPOTENCY_KEY, idempotency_key);
        for (name, value) in context.trace.iter().flat_map(|trace| trace.headers()) {
            request = request.header(name, value);
        }
        match request.timeout(time_limit.length).send().await {
            Ok(response) => self.receive(response, context).await,
            Err(error) if error.is_connect() || error.is_builder() => Err(not_sent(error)),
            Err(error) if error.is_timeout() => {
                Err(CallError::NoAnswer(format!("The API did not answer within {time_limit}")))
            }
            Err(error) => Err(self.broke(error)),
        }
    }

    async fn receive(
        &self,
        response: Response,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let (status, is_gates_own) = (response.status(), context.caller.is_none());
        if status.is_success() {
            return match read_body(response, MAX_TEXT_BYTES).await {
                Ok(Ok(body)) => Ok(Output::of_bytes(&body)),
                Err(error) if is_gates_own => Err(self.broke(error)),
                // The status has said that the call ran.
                _ => Ok(Output::unreadable()),
            };
        }
        if status::only_mends_slash(&response) {
            let text = "The API redirected the call, to add or remove a `/` at the end of its \
                path. The gate follows no redirect, so the operator must correct `request`";
            return Err(CallError::Refused(text.into()));
        }
        if status == StatusCode::UNAUTHORIZED {
            self.endpoint.forget_token().await;
        }
        let body = read_body(response, MAX_ERROR_BYTES).await.ok().and_then(Result::ok);
        let said =
            self.info.redact_for(context, &String::from_utf8_lossy(&body.unwrap_or_default()));
        let said: String = said.trim().chars().take(SHOWN_ERROR_CHARS).collect();
        Err(match status::error_of(status, &said) {
            // The gate keeps a private fact's error from the requester only if it is the tool's.
            CallError::Refused(_) | CallError::NoAnswer(_) if is_gates_own => {
                let said = self.info.loggable(&said);
                tracing::warn!(server = self.info.name, %status, ?said, "a read has failed");
                status::error_of(status, "")
            }
            error => error,
        })
    }

    fn broke(&self, error: reqwest::Error) -> CallError {
        let cause = self.info.loggable(&describe(error));
        tracing::warn!(server = self.info.name, ?cause, "an HTTP call got no answer");
        CallError::NoAnswer("The connection to the API broke before it had answered".into())
    }
}

#[async_trait]
impl<Approved: Approval> Backend<Approved> for Api {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn list(&self, _: Freshness) -> Result<Arc<ToolList>, String> {
        Ok(self.tools.clone())
    }

    /// Gets a token, and asks for the options of the host's root with no credential. Any status
    /// will do. The configured path is left alone, since a webhook may act on any request to it.
    async fn examine(&self) -> Result<(), String> {
        self.headers().await?;
        let client = self.client(self.info.timeout).map_err(describe)?;
        let root = self.endpoint.url.origin().ascii_serialization();
        let asked = client.request(Method::OPTIONS, root).timeout(self.info.timeout).send().await;
        asked.map(drop).map_err(describe)
    }

    async fn open(&self) -> Result<Session, String> {
        self.headers().await.map(Session::new)
    }

    async fn read_for(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let headers = self.headers().await.map_err(|cause| self.info.unavailable(&cause))?;
        // A key of its own, so that no read is answered from an earlier one.
        let (tool, idempotency_key) = (tool.name().into(), new_id());
        let read = Call { tool, arguments, idempotency_key, may_repeat: true };
        self.send(headers, read, context).await
    }

    async fn call(
        &self,
        session: &Session,
        approved: Approved,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let headers = session.connection::<HeaderMap>().cloned();
        let headers =
            headers.ok_or_else(|| self.info.unavailable("the session is another backend's"))?;
        self.send(headers, approved.into_call(), context).await
    }

    async fn close(&self) {}
}
