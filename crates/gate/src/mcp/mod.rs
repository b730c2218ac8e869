//! The gate's connection to one MCP server. It is made when needed, and again after it breaks.

mod connect;
mod http;
mod output;
mod pointer;
mod process;
mod screen;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_engine::store::{RecordWrite, Store};
use countersign_engine::trace;
use countersign_protocol::{TraceContext, json};
use countersign_trust::{TokenSource, digest};
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResponse, MetaObject, RequestMetaObject};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::connect::Connection;
pub(crate) use self::output::{Output, Unpicked};
use crate::Plan;
use crate::approval::Approved;
use crate::ending::{Ending, Reason};
use crate::secrets::Secrets;
use crate::settings::{Mistake, Server, Skill, Transport};

/// rmcp makes up an error with these words when a call's stream cannot be resumed.
const SESSION_LOST: &str = "Session expired (HTTP 404)";
/// How long planning waits for a server's tools, before it goes by those of the start.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);
/// How long a listing shows that the server is up.
const LISTING_LIFE: Duration = Duration::from_millis(250);

const MAX_LOGGED_CHARS: usize = 500;

pub(crate) struct Mcp {
    name: String,
    server: Server,
    secrets: Secrets,
    /// Whether it handles secret fields, so that nothing it says may reach the log.
    is_quiet: bool,
    link: Mutex<Link>,
    catalog: OnceCell<Vec<Tool>>,
}

#[derive(Default)]
struct Link {
    session: Option<Session>,
    /// When the last attempt to connect failed, and why.
    failure: Option<(Instant, String)>,
}

/// A tool as its server describes it. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub input_schema: Value,
    pub output_schema: Option<Value>,
    /// The server's own hints, which decide nothing.
    #[serde(default)]
    pub annotations: Value,
}

fn schema_digest(tools: &[Tool], name: &str) -> Option<String> {
    tools
        .iter()
        .find(|it| it.name == name)
        .map(|it| digest::of(&(&it.input_schema, &it.output_schema)))
}

/// A server's tools, with the session that has just listed them.
pub(crate) struct Listing {
    session: Session,
    pub tools: Vec<Tool>,
    at: Instant,
}

pub(crate) enum CallError {
    /// The server answered with an error, whose words may hold a secret.
    Failed(String),
    /// No answer came. It says how, as a sentence.
    NoAnswer(String),
}

impl From<CallError> for Ending {
    /// How a failed read ends a task that has not made its call.
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(error) => Self::new(
                Reason::FactsUnavailable,
                format!("The gate could not read the target: {error}"),
            ),
            CallError::NoAnswer(how) => Self::new(Reason::ToolUnavailable, how),
        }
    }
}

impl Mcp {
    pub fn all(
        servers: BTreeMap<String, Server>,
        skills: &BTreeMap<String, Skill>,
        secrets: &Secrets,
    ) -> BTreeMap<String, Arc<Self>> {
        let servers = servers.into_iter().map(|(name, server)| {
            let is_quiet = skills.values().any(|it| it.mcp == name && it.has_secrets());
            let mcp = Self {
                name: name.clone(),
                server,
                secrets: secrets.clone(),
                is_quiet,
                link: Mutex::default(),
                catalog: OnceCell::new(),
            };
            (name, Arc::new(mcp))
        });
        servers.collect()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn fingerprint(&self) -> &str {
        &self.server.fingerprint
    }

    /// The server's tools. If it is down, they are those of the last start, so that one broken
    /// server does not keep the gate, and every waiting task, from coming back.
    pub async fn catalog(&self, store: &dyn Store) -> Result<&[Tool], Mistake> {
        let load = || async {
            let key = format!("gate/tools/1/{}", self.fingerprint());
            let mistake = |problem: String| {
                Mistake::new(
                    &["mcp", &self.name],
                    problem,
                    "check the server's command or URL, and its credential",
                )
            };
            match self.tools().await {
                Ok(Listing { tools, .. }) => {
                    store
                        .write_records(&[RecordWrite::put(key, &tools)], &[])
                        .await
                        .map_err(|error| mistake(error.to_string()))?;
                    Ok(tools)
                }
                Err(cause) => {
                    let remembered = store
                        .record(&key)
                        .await
                        .ok()
                        .flatten()
                        .and_then(|it| serde_json::from_value(it.value).ok());
                    let tools = remembered.ok_or_else(|| {
                        mistake(format!("the MCP server is not available: {cause}"))
                    })?;
                    tracing::warn!(
                        server = self.name,
                        ?cause,
                        "the MCP server is down; offering the tools that it last had"
                    );
                    Ok(tools)
                }
            }
        };
        self.catalog.get_or_try_init(load).await.map(Vec::as_slice)
    }

    /// Notes in the plan what its tool is like now. A plan that runs at once can reuse the listing.
    pub async fn pin_tool(&self, plan: &mut Plan) -> Option<Listing> {
        let listing = timeout(LISTING_PATIENCE, self.tools()).await.ok().and_then(Result::ok);
        let published =
            self.catalog.get().and_then(|it| schema_digest(it, &plan.tool)).unwrap_or_default();
        let present = listing.as_ref().and_then(|it| schema_digest(&it.tools, &plan.tool));
        if present.as_ref().is_some_and(|it| *it != published) {
            tracing::warn!(
                server = self.name,
                tool = plan.tool,
                "the tool's schema has changed; restart the gate to publish the new one"
            );
            plan.warnings.push("The tool's schema has changed since the gate started. This input was checked against the old one.".into());
        }
        plan.tool_schema = present.unwrap_or(published);
        listing
    }

    /// A session that has just answered, and has the tool as it was planned for. Finding this out
    /// before the intent is what lets the gate say that nothing ran when the server is down.
    pub async fn ready_for(
        &self,
        plan: &Plan,
        earlier: Option<Listing>,
    ) -> Result<Session, Ending> {
        let listing = match earlier.filter(|it| it.at.elapsed() < LISTING_LIFE) {
            Some(listing) => listing,
            None => self.tools().await.map_err(|cause| self.unavailable(&cause))?,
        };
        match schema_digest(&listing.tools, &plan.tool) {
            Some(digest) if digest == plan.tool_schema => Ok(listing.session),
            Some(_) => Err(Ending::new(
                Reason::PlanStale,
                "The tool's schema has changed since the plan was made",
            )),
            None => {
                Err(Ending::new(Reason::PlanStale, "The MCP server no longer has the plan's tool"))
            }
        }
    }

    /// Calls a tool that the operator named as read-only. A broken session is replaced once.
    pub async fn read(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Output, CallError> {
        let read = || async {
            self.session()
                .await
                .map_err(|cause| self.unavailable(&cause))?
                .call(tool, arguments.clone(), None)
                .await
        };
        match read().await {
            Err(CallError::NoAnswer(_)) => read().await,
            answered => answered,
        }
    }

    pub async fn close(&self) {
        if let Some(session) = self.link.lock().await.session.take() {
            session.connection.close().await;
        }
    }

    /// The server's words as they may be logged, unless it handles secret fields.
    pub fn loggable(&self, words: &str) -> Option<String> {
        let words = (!self.is_quiet).then(|| self.secrets.scrub_text(words))?;
        Some(words.chars().take(MAX_LOGGED_CHARS).collect())
    }

    /// The cause can name internal hosts, so it goes to the log and not to the requester.
    fn unavailable(&self, cause: &str) -> CallError {
        tracing::warn!(server = self.name, ?cause, "the MCP server is not available");
        CallError::NoAnswer("The MCP server is not available; the gate's log has the cause".into())
    }

    pub async fn tools(&self) -> Result<Listing, String> {
        let mut tries = 0;
        loop {
            let session = self.session().await?;
            let cause = match timeout(session.timeout, session.connection.list_all_tools()).await {
                Ok(Ok(tools)) => {
                    let tools = json::from_value(&json::to_value(&tools))
                        .map_err(|error| error.to_string())?;
                    return Ok(Listing { session, tools, at: Instant::now() });
                }
                Ok(Err(error)) => self.secrets.scrub_text(&error.to_string()),
                Err(_) => format!("it did not list its tools within {:?}", session.timeout),
            };
            session.broken.cancel();
            tries += 1;
            if tries == 2 {
                return Err(cause);
            }
        }
    }

    fn tokens(&self) -> Option<&TokenSource> {
        if let Transport::Http { tokens, .. } = &self.server.transport {
            tokens.as_deref()
        } else {
            None
        }
    }

    async fn token(&self) -> Result<Option<Arc<str>>, String> {
        let Some(source) = self.tokens() else { return Ok(None) };
        let token = source.token().await.map_err(|error| error.to_string())?;
        self.secrets.learn(&token);
        Ok(Some(token))
    }

    async fn session(&self) -> Result<Session, String> {
        let asked = Instant::now();
        let token = self.token().await?;
        let mut link = self.link.lock().await;
        match &*link {
            Link { session: Some(it), .. }
                if it.token == token
                    && !it.broken.is_cancelled()
                    && !it.connection.is_transport_closed() =>
            {
                return Ok(it.clone());
            }
            // Those who waited for an attempt share its failure, or each would wait out a hung server in turn.
            Link { failure: Some((at, cause)), .. } if asked < *at => return Err(cause.clone()),
            // The old server's process ends once the calls that still wait on it have.
            _ => link.session = None,
        }
        let connection = match connect::open(
            &self.name,
            &self.server,
            token.as_deref(),
            &self.secrets,
            self.is_quiet,
        )
        .await
        {
            Ok(connection) => connection,
            Err(cause) => {
                if let Some(source) = self.tokens() {
                    source.distrust().await;
                }
                return Err(link
                    .failure
                    .insert((Instant::now(), self.secrets.scrub_text(&cause)))
                    .1
                    .clone());
            }
        };
        let session = Session {
            connection: Arc::new(connection),
            token,
            timeout: self.server.timeout,
            broken: CancellationToken::new(),
            secrets: (!self.is_quiet).then(|| self.secrets.clone()),
        };
        Ok(link.session.insert(session).clone())
    }
}

#[derive(Clone)]
pub(crate) struct Session {
    connection: Arc<Connection>,
    /// The token that it sends. A renewed one gets a new session.
    token: Option<Arc<str>>,
    timeout: Duration,
    broken: CancellationToken,
    /// Unset where no cause may be logged.
    secrets: Option<Secrets>,
}

impl Session {
    /// Makes the plan's call, once. This is the only way to call a tool that is not read-only.
    pub async fn run(
        &self,
        approved: &Approved<'_>,
        trace: Option<&TraceContext>,
    ) -> Result<Output, CallError> {
        let plan = approved.plan();
        let call = async {
            self.call(&plan.tool, plan.arguments.clone(), trace::onward(trace).as_ref()).await
        };
        call.instrument(tracing::info_span!(
            "call tool",
            otel.kind = "client",
            server = plan.server,
            tool = plan.tool
        ))
        .await
    }

    async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        trace: Option<&TraceContext>,
    ) -> Result<Output, CallError> {
        let mut params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let carried =
            trace.map(|it| it.headers().map(|(name, value)| (name.into(), value.into())).collect());
        params.meta = carried.map(|members| RequestMetaObject(MetaObject(members)));
        let how = match timeout(self.timeout, self.connection.call_tool_once(params)).await {
            Ok(Ok(CallToolResponse::Complete(result))) => return Output::of(&result),
            Ok(Err(ServiceError::ResponseTooLarge { .. })) => return Ok(Output::oversized()),
            Ok(Err(ServiceError::McpError(error))) if error.message == screen::OVERSIZED => return Ok(Output::oversized()),
            Ok(Err(ServiceError::McpError(error))) if error.message != SESSION_LOST => return Err(CallError::Failed(error.message.trim().into())),
            Ok(Ok(_)) => "The tool asked for more input or deferred its answer, which the gate does not support".into(),
            Ok(Err(error)) => {
                let cause = self.secrets.as_ref().map(|it| it.scrub_text(&error.to_string()));
                tracing::warn!(tool, ?cause, "an MCP call got no answer");
                "The connection to the MCP server broke before it answered".into()
            }
            Err(_) => format!("The MCP server did not answer within {:?}", self.timeout),
        };
        self.broken.cancel();
        Err(CallError::NoAnswer(how))
    }
}
