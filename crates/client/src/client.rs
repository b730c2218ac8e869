//! The client's operations.

use std::fmt;

use countersign_protocol::{
    Binding, Call, ErrorKind, GetTaskRequest, ListPushConfigsRequest, ListTasksRequest,
    ListTasksResponse, PushConfigRequest, Reply, SendMessageRequest, SendMessageResponse, Task,
    TaskPushNotificationConfig, TaskState, TraceContext, Version,
};
use http::HeaderMap;

use crate::connection::Connection;
use crate::error::{Result, malformed, wrong_result};
use crate::stream::TaskStream;
use crate::transport::Replies;
use crate::verified_card::{CardChange, VerifiedCard};

/// A client for one agent. It has verified the agent's card, and does so again whenever its cached
/// copy expires.
///
/// No call has a time limit of its own, since a blocking send lasts as long as its task: wrap one
/// in `tokio::time::timeout` if you need that. Clones share connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Connection,
}

/// Makes a unary call, and unwraps the given variant of `Reply`.
macro_rules! unary {
    ($client:expr, $call:expr, $reply:ident) => {
        match $client.connection.unary($call).await? {
            Reply::$reply(result) => Ok(result),
            _ => Err(wrong_result()),
        }
    };
}

impl Client {
    /// A client that carries this trace context on every call, as from `turn.trace()`.
    pub fn with_trace(&self, trace: Option<&TraceContext>) -> Self {
        Self { connection: self.connection.with_trace(trace) }
    }

    /// The agent's card, as it was last verified.
    pub fn card(&self) -> VerifiedCard {
        self.connection.agent.current().cached.card.clone()
    }

    /// The binding and version in use.
    pub fn interface(&self) -> (Binding, Version) {
        let resolution = self.connection.agent.current();
        (resolution.endpoint().binding, resolution.endpoint().version())
    }

    /// The address of the interface in use.
    pub fn interface_url(&self) -> String {
        self.connection.agent.current().endpoint().url.to_string()
    }

    /// Checks the card again now, and says how it changed, if it did.
    pub async fn refresh_card(&self) -> Result<Option<CardChange>> {
        self.connection.agent.refresh(true).await
    }

    /// Sends a message. Unless the request says otherwise, this waits until its task ends or
    /// pauses.
    pub async fn send(
        &self,
        request: impl Into<SendMessageRequest>,
    ) -> Result<SendMessageResponse> {
        self.connection.send(request.into()).await
    }

    /// Sends a message and follows its task. An agent that does not stream is polled.
    pub async fn stream(&self, request: impl Into<SendMessageRequest>) -> Result<TaskStream> {
        TaskStream::send(self.connection.clone(), request.into()).await
    }

    /// Follows a task from its current state. If it has ended, the stream has only its final state.
    pub async fn subscribe(&self, task_id: &str) -> Result<TaskStream> {
        TaskStream::subscribe(self.connection.clone(), task_id).await
    }

    /// Gets a task, by its id or with a [`GetTaskRequest`].
    pub async fn get_task(&self, request: impl Into<GetTaskRequest>) -> Result<Task> {
        self.connection.get_task(request.into()).await
    }

    /// Gets a page of this caller's tasks.
    pub async fn list_tasks(&self, request: ListTasksRequest) -> Result<ListTasksResponse> {
        unary!(self, Call::ListTasks(request), Tasks)
    }

    /// Cancels a task. Canceling one that is already canceled returns it.
    pub async fn cancel(&self, task_id: &str) -> Result<Task> {
        let refusal = match self.connection.unary(Call::Cancel(task_id.into())).await {
            Ok(Reply::Task(task)) => return Ok(task),
            Ok(_) => return Err(wrong_result()),
            Err(refusal) if refusal.kind() == Some(ErrorKind::TaskNotCancelable) => refusal,
            Err(other) => return Err(other),
        };
        // Some agents refuse a second cancel.
        let task = self.get_task(task_id).await.ok();
        task.filter(|task| task.status.state == TaskState::Canceled).ok_or(refusal)
    }

    /// Asks the agent to post a task's events to a webhook. The result has the config's id.
    pub async fn create_push_config(
        &self,
        task_id: &str,
        mut config: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig> {
        config.task_id = task_id.into();
        unary!(self, Call::CreatePushConfig(config.into()), PushConfig)
    }

    /// Gets one of a task's push configs.
    pub async fn get_push_config(
        &self,
        task_id: &str,
        id: &str,
    ) -> Result<TaskPushNotificationConfig> {
        unary!(self, Call::GetPushConfig(PushConfigRequest::new(task_id, id)), PushConfig)
    }

    /// Gets all of a task's push configs.
    pub async fn list_push_configs(
        &self,
        task_id: &str,
    ) -> Result<Vec<TaskPushNotificationConfig>> {
        const MAX_PAGES: usize = 100;
        let mut configs = Vec::new();
        let mut request = ListPushConfigsRequest::default();
        request.task_id = task_id.into();
        for _ in 0..MAX_PAGES {
            let page = unary!(self, Call::ListPushConfigs(request.clone()), PushConfigs)?;
            configs.extend(page.configs);
            if page.next_page_token.is_empty() {
                return Ok(configs);
            }
            request.page_token = page.next_page_token;
        }
        Err(malformed(format!("the list of push configs does not end within {MAX_PAGES} pages")))
    }

    /// Deletes one of a task's push configs.
    pub async fn delete_push_config(&self, task_id: &str, id: &str) -> Result<()> {
        unary!(self, Call::DeletePushConfig(PushConfigRequest::new(task_id, id)), Deleted).map(drop)
    }

    /// Gets the card that the agent shows to this caller, and checks it as the public one was.
    pub async fn extended_card(&self) -> Result<VerifiedCard> {
        let served = unary!(self, Call::GetExtendedCard(Default::default()), Card)?;
        Ok(self.connection.agent.discovery.verify(served, self.card().url).await?.0)
    }
}

/// The same client, sending these headers in place of its own.
pub fn with_headers(client: &Client, headers: HeaderMap) -> Client {
    Client { connection: Connection { headers, ..client.connection.clone() } }
}

/// Makes one call and returns its replies, with no reconnecting. It is for testing an agent, and
/// for the gate, which must know just what an agent has been sent.
pub async fn call_without_reconnect(client: &Client, call: Call) -> Result<Replies> {
    client.connection.replies(call, None).await
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Client").field("interface", &self.interface()).finish_non_exhaustive()
    }
}
