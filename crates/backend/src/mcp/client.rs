//! The client of one MCP server. It connects when needed, and again after a connection breaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use parking_lot::RwLock;
use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, broadcast};
use tokio::time::Instant;

use super::connect::Connector;
use super::connection::{Connection, Exchange, Greeting, output_of};
use super::http::Lost;
use super::incoming::RpcAnswer;
use super::listing::Listing;
use super::peer::{Change, Shared};
use super::settings::{Server, Transport};
use super::watch::{self, Subscription, Subscriptions};
use super::wire;
use crate::http::Endpoint;
use crate::{
    Approval, Backend, Call, CallContext, CallError, Freshness, Info, Output, ReadTool, Redactor,
    RpcError, Session, ToolList,
};

pub struct Mcp {
    connector: Connector,
    state: Mutex<ConnectionState>,
    listing: RwLock<Option<Listing>>,
    /// Held while the tools are listed, so that callers share one listing.
    is_listing: Mutex<()>,
    subscriptions: Subscriptions,
    /// Whether any caller has asked for log messages.
    is_logging: AtomicBool,
    mishandles_pings: AtomicBool,
}

#[derive(Default)]
struct ConnectionState {
    connection: Option<Arc<Connection>>,
    /// When the last attempt to connect failed, and why.
    failure: Option<(Instant, String)>,
}

/// The requests that only ask what a server has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Query {
    Resources,
    Templates,
    Prompts,
    Completion,
}

impl Query {
    pub const ALL: [Self; 4] = [Self::Resources, Self::Templates, Self::Prompts, Self::Completion];

    pub fn method(self) -> &'static str {
        match self {
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
            Self::Prompts => "prompts/list",
            Self::Completion => "completion/complete",
        }
    }
}

/// This moves the arguments, which `json!` would copy.
fn call_params(tool: &str, arguments: Map<String, Value>) -> Value {
    Value::from_iter([("name", tool.into()), ("arguments", Value::Object(arguments))])
}

#[async_trait]
impl<Approved: Approval> Backend<Approved> for Mcp {
    fn info(&self) -> &Info {
        &self.shared().info
    }

    /// A connection that does not answer is replaced, once.
    async fn list(&self, freshness: Freshness) -> Result<Arc<ToolList>, String> {
        if let Some(tools) = self.last_tools().filter(|_| freshness == Freshness::Any) {
            return Ok(tools);
        }
        let (asked_at, mut is_retry) = (Instant::now(), false);
        loop {
            let connection = self.connection().await?;
            let _one_at_a_time = self.is_listing.lock().await;
            let last = self.listing.read().clone();
            let listed = match last {
                Some(last) if last.is_fresh(&connection, freshness, asked_at) => Ok(last),
                // Whoever listed before this has found the connection dead.
                _ if !connection.is_alive() => Err("it has stopped answering".into()),
                last => Listing::fetch(&connection, last).await.inspect_err(|_| {
                    // Some servers say in an ordinary error that they have lost the session.
                    if connection.is_on_http() {
                        connection.give_up();
                    }
                }),
            };
            match listed {
                Ok(listing) => return Ok(self.listing.write().insert(listing).tools.clone()),
                Err(_) if !is_retry => is_retry = true,
                Err(cause) => return Err(self.connector.redact(&cause)),
            }
        }
    }

    /// A connection that does not answer is replaced, once. If the new one fails a ping too, the
    /// server may only mishandle pings, so from then on it is asked for its tools instead.
    async fn open(&self) -> Result<Session, String> {
        let can_ping =
            !self.connector.is_brittle.load(SeqCst) && !self.mishandles_pings.load(SeqCst);
        let tries: &[bool] = if can_ping { &[true, true, false] } else { &[false, false] };
        let mut cause = String::new();
        for &pings in tries {
            let connection = self.connection().await?;
            let method = match connection.greeting.is_stateless {
                _ if !pings => "tools/list",
                true => "server/discover",
                false => "ping",
            };
            cause = match connection.request(method, json!({})).await {
                Ok(RpcAnswer::Error(error))
                    if connection.is_on_http() && error.code != RpcError::NO_METHOD =>
                {
                    error.message
                }
                Ok(_) => {
                    self.mishandles_pings.fetch_or(can_ping && !pings, SeqCst);
                    return Ok(Session::new(connection));
                }
                Err(lost) => {
                    self.note(&lost).await;
                    lost.describe(self.shared().info.timeout)
                }
            };
            connection.give_up();
        }
        Err(self.connector.redact(&cause))
    }

    async fn read_for(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        self.read_by("tools/call", call_params(tool.name(), arguments), context).await
    }

    async fn call(
        &self,
        session: &Session,
        approved: Approved,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let Call { tool, arguments, .. } = approved.into_call();
        self.call_on(session, "tools/call", call_params(&tool, arguments), context).await
    }

    async fn close(&self) {
        if let Some(connection) = self.state.lock().await.connection.take() {
            connection.close().await;
        }
    }
}

impl Mcp {
    /// Makes the client without connecting. The first listing or read connects.
    pub fn new(
        name: String,
        Server { transport, timeout, fingerprint, relay }: Server,
        handles_secrets: bool,
        redactor: Arc<dyn Redactor>,
    ) -> Self {
        let (table, noun) = ("mcp", "MCP server");
        let info = Info { table, name, noun, fingerprint, timeout, handles_secrets, redactor };
        let changes = broadcast::Sender::new(256);
        let shared = Arc::new(Shared { info, relay, tools_epoch: 0.into(), changes });
        Self {
            connector: Connector { shared, transport, is_brittle: false.into() },
            state: Mutex::default(),
            listing: RwLock::default(),
            is_listing: Mutex::default(),
            subscriptions: Subscriptions::default(),
            is_logging: false.into(),
            mishandles_pings: false.into(),
        }
    }

    /// What the server says of itself.
    pub async fn greeting(&self) -> Result<Greeting, CallError> {
        Ok(self.available().await?.greeting.clone())
    }

    /// The result is neither filtered nor redacted.
    pub async fn query(
        &self,
        query: Query,
        params: Value,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        // A completion holds a caller's text, which the server may log.
        if query == Query::Completion {
            return self.read_by(query.method(), params, context).await;
        }
        let mut is_retry = false;
        loop {
            let connection = self.available().await?;
            self.check_offered(&connection, query.method())?;
            match connection.request(query.method(), params.clone()).await {
                Ok(answer) => return output_of(answer),
                Err(Lost::NotSent(_) | Lost::Broke(_)) if !is_retry => is_retry = true,
                Err(lost) => return Err(connection.error_of(lost, context)),
            }
        }
    }

    /// What the server announces from now on, on this connection or a later one.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.shared().changes.subscribe()
    }

    pub async fn subscribe(&self, uri: &str) -> Result<Arc<Subscription>, CallError> {
        let connection = self.available().await?;
        self.check_offered(&connection, "resources/subscribe")?;
        self.subscriptions.add(&connection, uri).await
    }

    /// Has the server log at every level from now on. Each caller's own level is the gate's to
    /// apply, since they all share the connection.
    pub async fn enable_logs(&self) {
        if !self.is_logging.swap(true, SeqCst)
            && let Ok(connection) = self.connection().await
        {
            enable_logs(&connection).await;
        }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.connector.shared
    }

    fn last_tools(&self) -> Option<Arc<ToolList>> {
        self.listing.read().as_ref().map(|listing| listing.tools.clone())
    }

    /// A read that gets no answer is sent once more, on a new connection. One that times out is
    /// not if it is a caller's, who has waited long enough.
    pub(super) async fn read_by(
        &self,
        method: &str,
        params: Value,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let mut is_retry = false;
        loop {
            let connection = self.available().await?;
            self.check_offered(&connection, method)?;
            let exchange = self.exchange(&connection, method, params.clone(), context, true);
            let lost = match connection.call(exchange).await {
                Ok(answered) => return answered,
                Err(lost) => lost,
            };
            self.note(&lost).await;
            let has_waited = matches!(lost, Lost::TimedOut) && context.caller.is_some();
            if is_retry || has_waited || connection.is_alive() {
                return Err(connection.error_of(lost, context));
            }
            is_retry = true;
        }
    }

    pub(super) async fn call_on(
        &self,
        session: &Session,
        method: &str,
        params: Value,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let Some(connection) = session.connection::<Arc<Connection>>() else {
            return Err(self.shared().info.unavailable("the session is another backend's"));
        };
        // It may have been found hung since the session was opened.
        if !connection.is_alive() {
            return Err(self.shared().info.unavailable("the connection has been given up"));
        }
        self.check_offered(connection, method)?;
        match connection.call(self.exchange(connection, method, params, context, false)).await {
            Ok(answered) => answered,
            Err(lost) => {
                self.note(&lost).await;
                Err(connection.error_of(lost, context))
            }
        }
    }

    /// Answers in a brittle server's place if it has not declared a method. Asking it could end its
    /// process, and every call in flight.
    fn check_offered(&self, connection: &Connection, method: &str) -> Result<(), CallError> {
        let declared = &connection.greeting.capabilities;
        let is_offered = match method.split_once('/').unwrap_or_default() {
            ("tools", _) => true,
            ("resources", "subscribe") => declared["resources"]["subscribe"] == true,
            ("completion", _) => declared["completions"].is_object(),
            (kind, _) => declared[kind].is_object(),
        };
        if is_offered || !self.connector.is_brittle.load(SeqCst) {
            return Ok(());
        }
        output_of(RpcAnswer::Error(RpcError::no_method())).map(drop)
    }

    fn exchange<'a>(
        &self,
        connection: &Connection,
        method: &'a str,
        params: Value,
        context: &'a CallContext,
        is_read: bool,
    ) -> Exchange<'a> {
        let needs_headers = connection.greeting.is_stateless && method == "tools/call";
        let headers = self.last_tools().filter(|_| needs_headers).and_then(|tools| {
            let tool = tools.named(params["name"].as_str()?)?;
            Some(wire::argument_headers(&tool.input_schema, &params["arguments"]))
        });
        Exchange { method, params, headers: headers.unwrap_or_default(), context, is_read }
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        match &self.connector.transport {
            Transport::Http(endpoint) => Some(endpoint),
            Transport::Stdio { .. } | Transport::InProcess(_) => None,
        }
    }

    /// Gives up a token that the server has refused.
    async fn note(&self, lost: &Lost) {
        if let (Lost::Refused(http::StatusCode::UNAUTHORIZED), Some(endpoint)) =
            (lost, self.endpoint())
        {
            endpoint.forget_token().await;
        }
    }

    async fn token(&self) -> Result<Option<Arc<str>>, String> {
        let Some(endpoint) = self.endpoint() else { return Ok(None) };
        endpoint.token(&self.shared().info).await
    }

    async fn available(&self) -> Result<Arc<Connection>, CallError> {
        self.connection().await.map_err(|cause| self.shared().info.unavailable(&cause))
    }

    /// The present connection, or a new one if that has broken or its token has been renewed.
    async fn connection(&self) -> Result<Arc<Connection>, String> {
        let asked_at = Instant::now();
        let token = self.token().await?;
        let mut state = self.state.lock().await;
        match &*state {
            ConnectionState { connection: Some(open), .. } if open.is_usable_with(&token) => {
                return Ok(open.clone());
            }
            // Callers who queued behind a failed attempt share its failure. Otherwise each of them
            // would wait out a hung server in turn.
            ConnectionState { failure: Some((at, cause)), .. } if asked_at < *at => {
                return Err(cause.clone());
            }
            // Drop the old one. Its process ends when the last call that uses it has finished.
            _ => state.connection = None,
        }
        match Box::pin(self.connect(token)).await {
            Ok(connection) => Ok(state.connection.insert(connection.into()).clone()),
            Err(cause) => {
                if let Some(endpoint) = self.endpoint() {
                    endpoint.forget_token().await;
                }
                state.failure = Some((Instant::now(), cause.clone()));
                Err(cause)
            }
        }
    }

    async fn connect(&self, token: Option<Arc<str>>) -> Result<Connection, String> {
        let connection = self.connector.open(token).await?;
        watch::start(&connection).await;
        if self.is_logging.load(SeqCst) {
            enable_logs(&connection).await;
        }
        // The server may be another version now.
        self.shared().tools_epoch.fetch_add(1, SeqCst);
        let _ = self.shared().changes.send(Change::List("tools"));
        Ok(connection)
    }
}

/// A stateless server is told the level in each request instead.
async fn enable_logs(connection: &Connection) {
    let Greeting { is_stateless, capabilities, .. } = &connection.greeting;
    if !is_stateless && capabilities["logging"].is_object() {
        let _ = connection.request("logging/setLevel", json!({ "level": "debug" })).await;
    }
}
