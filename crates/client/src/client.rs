//! The client's operations.

use std::fmt;
use std::sync::Arc;

use countersign_protocol::{
    Binding, Call, Error, ErrorKind, GetTaskRequest, ListPushConfigsRequest, ListTasksRequest,
    ListTasksResponse, PushConfigRequest, Reply, SendMessageRequest, SendMessageResponse, Task,
    TaskPushNotificationConfig, TraceContext, Version, header,
};
use countersign_trust::{TokenError, TokenSource};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::checks::Checks;
use crate::connection::Connection;
use crate::discovery::Source;
use crate::error::malformed;
use crate::transport::Replies;
use crate::{CardChange, ClientBuilder, ClientError, Result, TaskStream, VerifiedCard};

/// Calls one agent, whose card it has verified and checks again whenever that is old.
///
/// No call has a time limit of its own, since a blocking send lasts as long as its task: wrap one
/// in `tokio::time::timeout` if you need that. Clones share connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Arc<Connection>,
    headers: HeaderMap,
}

/// Makes a call whose one result is the given variant of `Reply`.
macro_rules! unary {
    ($client:expr, $call:expr, $reply:ident) => {
        match $client.unary($call).await? {
            Reply::$reply(result) => Ok(result),
            _ => Err(malformed("the agent answered with the wrong kind of result")),
        }
    };
}

impl Client {
    /// Connects with no credential and the default [`Trust`](crate::Trust). `address` is a host, a
    /// base URL, or the URL of the card itself.
    pub async fn connect(address: impl Into<String>) -> Result<Self> {
        Self::builder(address).connect().await
    }

    /// Sets up a client for the agent at `address`.
    pub fn builder(address: impl Into<String>) -> ClientBuilder {
        ClientBuilder::new(Source::Address(address.into()))
    }

    /// Sets up a client for a card that you already have, such as one from a file or a registry.
    pub fn builder_from_card(card: Value) -> ClientBuilder {
        ClientBuilder::new(Source::Document(card))
    }

    pub(crate) fn new(connection: Connection, headers: HeaderMap) -> Self {
        Self { connection: Arc::new(connection), headers }
    }

    /// A client that carries this trace context on every call, as from `turn.trace()`.
    pub fn with_trace(&self, trace: Option<&TraceContext>) -> Self {
        let mut client = self.clone();
        for (name, value) in trace.into_iter().flat_map(TraceContext::headers) {
            client.headers.extend(
                HeaderValue::from_str(value).ok().map(|it| (HeaderName::from_static(name), it)),
            );
        }
        client
    }

    /// The card in force.
    pub fn card(&self) -> VerifiedCard {
        self.connection.current().fetched.card.clone()
    }

    /// The binding and version in use.
    pub fn interface(&self) -> (Binding, Version) {
        let route = self.connection.current();
        (route.endpoint().binding, route.endpoint().version())
    }

    /// The address of the interface in use.
    pub fn interface_url(&self) -> String {
        self.connection.current().endpoint().url.to_string()
    }

    /// Checks the card again now, and says how it changed, if it did.
    pub async fn refresh_card(&self) -> Result<Option<CardChange>> {
        self.connection.refresh(true).await
    }

    /// Sends a message. Unless the request says otherwise, this waits until its task ends or pauses.
    pub async fn send(
        &self,
        request: impl Into<SendMessageRequest>,
    ) -> Result<SendMessageResponse> {
        unary!(self, Call::Send(Box::new(request.into())), Sent)
    }

    /// Sends a message and follows its task. An agent that does not stream is polled.
    pub async fn stream(&self, request: impl Into<SendMessageRequest>) -> Result<TaskStream> {
        TaskStream::send(self.clone(), request.into()).await
    }

    /// Follows a task from where it stands now. One that has ended gives its final state alone.
    pub async fn subscribe(&self, task_id: &str) -> Result<TaskStream> {
        TaskStream::subscribe(self.clone(), task_id).await
    }

    /// Gets a task, by its id or with a [`GetTaskRequest`].
    pub async fn get_task(&self, request: impl Into<GetTaskRequest>) -> Result<Task> {
        unary!(self, Call::GetTask(request.into()), Task)
    }

    /// Gets a page of this caller's tasks.
    pub async fn list_tasks(&self, request: ListTasksRequest) -> Result<ListTasksResponse> {
        unary!(self, Call::ListTasks(request), Tasks)
    }

    /// Cancels a task. Canceling one that is already canceled returns it.
    pub async fn cancel(&self, task_id: &str) -> Result<Task> {
        let refusal = match self.unary(Call::Cancel(task_id.into())).await {
            Ok(Reply::Task(task)) => return Ok(task),
            Ok(_) => return Err(malformed("the agent answered with the wrong kind of result")),
            Err(refusal) if refusal.kind() == Some(ErrorKind::TaskNotCancelable) => refusal,
            Err(other) => return Err(other),
        };
        // Some agents refuse a second cancel.
        let task = self.get_task(task_id).await.ok();
        task.filter(|it| it.status.state == countersign_protocol::TaskState::Canceled)
            .ok_or(refusal)
    }

    /// Has a task's events posted to a webhook. The result has the config's id.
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
        let (mut request, mut configs) = (ListPushConfigsRequest::default(), Vec::new());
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
        Ok(self.connection.discovery.verify(served, self.card().url).await?.0)
    }

    async fn unary(&self, call: Call) -> Result<Reply> {
        let first = self.replies(call, None).await?.next().await;
        Ok(first.ok_or_else(|| ClientError::Interrupted("the agent's answer was empty".into()))??.1)
    }

    pub(crate) async fn replies(&self, call: Call, last_event_id: Option<&str>) -> Result<Replies> {
        let mut headers = self.headers.clone();
        if let Some(id) = last_event_id.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert(header::LAST_EVENT_ID, id);
        }
        let tokens = self.connection.options.tokens.as_deref();
        if let Some(tokens) = tokens {
            headers.insert(http::header::AUTHORIZATION, bearer(tokens).await?);
        }
        let replies = self.connection.call(call, &headers).await;
        if let (Some(tokens), Err(error)) = (tokens, &replies)
            && error.kind() == Some(ErrorKind::Unauthenticated)
        {
            tokens.distrust().await;
        }
        let checked = stream::try_unfold(
            (replies?, Checks::new(&self.connection.options)),
            async |(mut replies, mut checks)| {
                let Some(reply) = replies.next().await.transpose()? else { return Ok(None) };
                checks.reply(&reply.1).await?;
                Ok(Some((reply, (replies, checks))))
            },
        );
        Ok(checked.boxed())
    }
}

async fn bearer(tokens: &TokenSource) -> Result<HeaderValue> {
    let token = tokens.token().await.map_err(|error| match error {
        TokenError::Unreachable(_) => ClientError::Unreachable(error.to_string()),
        TokenError::Refused(_) => Error::new(ErrorKind::Unauthenticated, error.to_string()).into(),
    })?;
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| ClientError::Setup("the issued token cannot be sent in a header".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Makes one call and returns what came back, with no reconnecting, for testing an agent.
pub async fn call_once(client: &Client, call: Call) -> Result<Replies> {
    client.replies(call, None).await
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Client").field("interface", &self.interface()).finish_non_exhaustive()
    }
}
