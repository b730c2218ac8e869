//! An A2A agent as a [`Backend`]. Its one tool sends it a message.
//!
//! A call returns as soon as the agent has named its task, with a [`Taken`] that the gate stores.
//! `follow` then reads that task to its end, in this process or in a later one. `link` has the
//! client for all of that, which `card` makes.

mod card;
mod follow;
mod link;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_client::{Client, ClientError, call_without_reconnect};
use countersign_protocol::{
    self as a2a, AgentCard, ErrorKind, Message, Reply, SendMessageRequest, StreamResponse, Task,
    json,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use self::follow::{Events, POLL_TIMEOUT};
pub use self::follow::{Following, Question};
use self::link::{LOST, Link};
use crate::http::Endpoint;
use crate::{
    Approval, Backend, CallContext, CallError, Freshness, Info, Output, ReadTool, Redactor,
    Session, Tool, ToolList,
};

/// The tool's name. Its arguments are A2A's `SendMessageRequest`.
pub const TOOL: &str = "SendMessage";

/// An `[agents.NAME]` table.
pub struct Settings {
    pub endpoint: Endpoint,
    /// How long the agent may be silent.
    pub timeout: Duration,
    /// See [`Info::fingerprint`].
    pub fingerprint: String,
}

pub struct Agent {
    link: Link,
    tools: Arc<ToolList>,
}

/// How an agent took a message. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Taken {
    /// With the id of the agent's own task.
    Task(String),
    /// It answered with a bare message.
    Reply(Box<Message>),
}

impl Taken {
    /// What the result of a call says. `None` if the reply was too large to keep.
    pub fn in_result(result: &Value) -> Option<Self> {
        Self::deserialize(result.get("structuredContent")?).ok()
    }
}

struct Connection {
    client: Client,
    /// What the agent says in answer to the call, until it is followed.
    events: Mutex<Option<Events>>,
}

impl Agent {
    pub fn new(name: String, settings: Settings, redactor: Arc<dyn Redactor>) -> Self {
        let Settings { endpoint, timeout, fingerprint } = settings;
        let (table, noun) = ("agents", "agent");
        let input_schema = json!({ "type": "object" });
        let tool = Tool { name: TOOL.into(), input_schema, ..Tool::default() };
        let info =
            Info { table, name, noun, fingerprint, timeout, handles_secrets: false, redactor };
        Self { link: Link::new(info, endpoint), tools: Arc::new([tool].into_iter().collect()) }
    }

    /// Fetches its card, and checks that it has an interface that the gate can use. The error is as
    /// for [`Backend::list`].
    pub async fn card(&self) -> Result<Arc<AgentCard>, String> {
        Ok(self.link.connect().await?.0)
    }

    /// The ways in which it may write its own address, which its callers must not learn. `card` is
    /// one that it had earlier, for use while this process has not seen any.
    pub fn addresses(&self, card: Option<&AgentCard>) -> Vec<String> {
        self.link.addresses(card)
    }

    /// Reads one of its tasks until that ends or asks something. `session` is that of the call
    /// which the task took, if this process made it. `answered` is the question that call answered.
    pub fn follow(
        &self,
        session: Option<&Session>,
        task_id: String,
        answered: Option<Question>,
    ) -> Following<'_> {
        let connection = session.and_then(Session::connection::<Connection>);
        let events = connection.and_then(|connection| connection.events.lock().take());
        Following::new(&self.link, events, task_id, answered)
    }

    /// Whether one of its tasks is known to be paused at this question still.
    pub async fn still_asks(&self, task_id: &str, question: &Question) -> bool {
        let task = timeout(POLL_TIMEOUT, self.link.task(task_id)).await;
        matches!(task, Ok(Ok(task)) if question.is_still(&task.status))
    }

    /// Asks it to cancel one of its tasks. An error's text is the agent's own, for the log alone.
    pub async fn cancel(&self, task_id: &str) -> Result<Task, ClientError> {
        let cancel = async { self.link.client().await?.cancel(task_id).await };
        let late = |_| ClientError::Interrupted("it did not answer a cancel".into());
        timeout(self.link.info.timeout, cancel).await.map_err(late)?
    }
}

/// Sends a message, and reads the first thing that the agent says of it. An agent that does not
/// stream is asked to name its task at once.
async fn send(
    client: &Client,
    request: SendMessageRequest,
) -> Result<(StreamResponse, Events), ClientError> {
    let call = match client.card().card().capabilities.streaming {
        Some(true) => a2a::Call::SendStreaming(request.into()),
        _ => a2a::Call::Send(request.return_immediately().into()),
    };
    let unexpected = || ClientError::Interrupted("the answer has no task and no message".into());
    let events = call_without_reconnect(client, call).await?.map(move |reply| match reply?.1 {
        Reply::Event(event) => Ok(event),
        Reply::Sent(sent) => Ok(sent.into()),
        _ => Err(unexpected()),
    });
    let mut events = events.boxed();
    match events.next().await.transpose()? {
        Some(first @ StreamResponse::Message(_)) => Ok((first, events)),
        Some(first) if !first.task_id().is_empty() => Ok((first, events)),
        _ => Err(unexpected()),
    }
}

/// What a failed send says of whether the agent has acted on the message.
///
/// Few errors show that it has not. The Python SDK answers with a parse error, for one, when the
/// agent's own code fails to parse something.
fn call_error(error: &ClientError) -> CallError {
    use ErrorKind::*;
    match (error, error.kind()) {
        (ClientError::Unreachable(_), _) => {
            CallError::NotSent("The agent is not available; the gate's log has the cause".into())
        }
        (
            _,
            Some(
                kind @ (Unauthenticated
                | PermissionDenied
                | RateLimited
                | MethodNotFound
                | VersionNotSupported
                | ExtensionSupportRequired),
            ),
        ) => {
            CallError::Refused(format!("The agent turned the message away with {}", kind.reason()))
        }
        (_, Some(TaskNotFound)) => CallError::NoAnswer(LOST.into()),
        (_, None | Some(Unavailable | InvalidAgentResponse | TooLarge)) => {
            CallError::NoAnswer("The agent gave no answer that the gate could read".into())
        }
        (_, Some(kind)) => CallError::failed(kind.reason()),
    }
}

#[async_trait]
impl<Approved: Approval> Backend<Approved> for Agent {
    fn info(&self) -> &Info {
        &self.link.info
    }

    async fn list(&self, _: Freshness) -> Result<Arc<ToolList>, String> {
        Ok(self.tools.clone())
    }

    /// Fetches its card, and asks for a task that does not exist, to try the credential.
    async fn examine(&self) -> Result<(), String> {
        let client = self.link.connect().await?.1;
        let asked = timeout(self.link.info.timeout, client.get_task(a2a::new_id())).await;
        match asked.map_err(|_| "it did not answer GetTask")?.as_ref().map_err(call_error) {
            Err(CallError::NotSent(_)) => Err("no interface of its card answers".into()),
            Err(CallError::Refused(why)) => Err(why),
            _ => Ok(()),
        }
    }

    async fn open(&self) -> Result<Session, String> {
        Ok(Session::new(Connection {
            client: self.link.connect().await?.1,
            events: Mutex::default(),
        }))
    }

    async fn read_for(
        &self,
        _: &ReadTool,
        _: Map<String, Value>,
        _: &CallContext,
    ) -> Result<Output, CallError> {
        Err(CallError::Refused("An agent has no tool that only reads".into()))
    }

    async fn call(
        &self,
        session: &Session,
        approved: Approved,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let connection = session.connection::<Connection>();
        let connection = connection
            .ok_or_else(|| self.link.info.unavailable("the session is another backend's"))?;
        let request = json::from_value(&approved.into_call().arguments.into())
            .map_err(|_| CallError::Refused("The plan holds no A2A message".into()))?;
        let client = connection.client.with_trace(context.trace.as_ref());
        let time_limit = self.link.info.time_limit(context);
        let silent = |_| CallError::NoAnswer(format!("The agent said nothing for {time_limit}"));
        let taken = match timeout(time_limit.length, send(&client, request))
            .await
            .map_err(silent)?
        {
            Ok((StreamResponse::Message(reply), _)) => Taken::Reply(reply.into()),
            Ok((first, _)) if first.task_id().len() > follow::MAX_ID_BYTES => {
                let why =
                    format!("The agent's task has an id of over {} bytes", follow::MAX_ID_BYTES);
                return Err(CallError::NoAnswer(why));
            }
            Ok((first, rest)) => {
                let task_id = first.task_id().into();
                *connection.events.lock() = Some(stream::iter([Ok(first)]).chain(rest).boxed());
                Taken::Task(task_id)
            }
            Err(error) => {
                self.link.note(&error).await;
                return Err(call_error(&error));
            }
        };
        Ok(Output::from_value(json!({ "content": [], "structuredContent": taken })))
    }

    async fn close(&self) {}
}
