//! The parameters and results of the eleven operations.

use std::fmt;

use crate::wire::Integer;
use crate::{Message, Metadata, Task, TaskState, Terms, Timestamp, write_terms};

message! {
    /// A message, with how the caller wants it handled.
    #[derive(Debug)]
    pub struct SendMessageRequest {
        /// The tenant addressed. The client fills this in from the card.
        tenant: String = "tenant",
        /// The message.
        message: Message = "message" [required],
        /// How to answer.
        configuration: SendMessageConfiguration = "configuration",
        /// Free-form members.
        metadata: Metadata = "metadata",
    }
}

impl SendMessageRequest {
    /// A blocking send of `message`.
    pub fn new(message: impl Into<Message>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// Asks for the task at once, without waiting for it to end or pause.
    pub fn return_immediately(mut self) -> Self {
        self.configuration.return_immediately = true;
        self
    }

    /// Asks for the task's events to be sent to a webhook.
    pub fn with_push(mut self, config: TaskPushNotificationConfig) -> Self {
        self.configuration.task_push_notification_config = Some(config);
        self
    }

    /// Sets the task's correlation id, deadline or budget.
    pub fn with_terms(mut self, terms: &Terms) -> Self {
        write_terms(terms, &mut self.message.metadata);
        self.message.extensions.push(Terms::URI.into());
        self
    }
}

impl<T: Into<Message>> From<T> for SendMessageRequest {
    fn from(message: T) -> Self {
        Self::new(message)
    }
}

message! {
    /// How the caller wants a message answered.
    #[derive(Debug)]
    pub struct SendMessageConfiguration {
        /// The media types that the caller can read. Empty means any.
        accepted_output_modes: Vec<String> = "acceptedOutputModes",
        /// A webhook for the task's events.
        task_push_notification_config: Option<TaskPushNotificationConfig> =
            "taskPushNotificationConfig",
        /// How many of the latest messages to return.
        history_length: Option<i32> = "historyLength" via Integer<i32>,
        /// Whether to answer without waiting for the task to end or pause.
        return_immediately: bool = "returnImmediately",
    }
}

message! {
    /// Asks for one task.
    #[derive(Debug)]
    pub struct GetTaskRequest {
        /// The tenant addressed.
        tenant: String = "tenant",
        /// The task.
        id: String = "id" [required],
        /// How many of the latest messages to return.
        history_length: Option<i32> = "historyLength" via Integer<i32>,
    }
}

impl<T: AsRef<str>> From<T> for GetTaskRequest {
    fn from(id: T) -> Self {
        Self { id: id.as_ref().into(), ..Self::default() }
    }
}

message! {
    /// Asks for a page of the caller's tasks, latest status first.
    #[derive(Debug)]
    pub struct ListTasksRequest {
        /// The tenant addressed.
        tenant: String = "tenant",
        /// Only tasks of this conversation.
        context_id: String = "contextId",
        /// Only tasks in this state.
        status: TaskState = "status",
        /// From 1 to 100; 50 when unset.
        page_size: Option<i32> = "pageSize" via Integer<i32>,
        /// The previous page's `next_page_token`.
        page_token: String = "pageToken",
        /// How many of each task's latest messages to return.
        history_length: Option<i32> = "historyLength" via Integer<i32>,
        /// Only tasks whose status is from this time or later.
        status_timestamp_after: Option<Timestamp> = "statusTimestampAfter",
        /// Whether to return artifacts.
        include_artifacts: Option<bool> = "includeArtifacts",
    }
}

message! {
    /// A page of tasks.
    #[derive(Debug)]
    pub struct ListTasksResponse {
        /// The tasks.
        tasks: Vec<Task> = "tasks" [required],
        /// Asks for the next page. Empty on the last.
        next_page_token: String = "nextPageToken" [required],
        /// The page size that was applied.
        page_size: i32 = "pageSize" [required] via Integer<i32>,
        /// How many tasks match, on all pages.
        total_size: i32 = "totalSize" [required] via Integer<i32>,
    }
}

message! {
    /// Names the task to cancel or subscribe to.
    #[derive(Debug)]
    pub struct TaskRequest {
        /// The tenant addressed.
        tenant: String = "tenant",
        /// The task.
        id: String = "id" [required],
    }
}

impl From<&str> for TaskRequest {
    fn from(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

message! {
    /// A webhook that receives a task's events. Its `Debug` output hides the credentials.
    pub struct TaskPushNotificationConfig {
        /// The tenant addressed.
        tenant: String = "tenant",
        /// Unique within the task. The agent chooses one if this is empty.
        id: String = "id",
        /// The task.
        task_id: String = "taskId",
        /// Where events are posted.
        url: String = "url" [required],
        /// Sent with each event, so that the receiver can recognise it.
        token: String = "token",
        /// Sent as each event's `Authorization` header.
        authentication: Option<AuthenticationInfo> = "authentication",
    }
}

impl TaskPushNotificationConfig {
    /// A webhook at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Sets the token.
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.token = token.into();
        self
    }

    /// Sets the `Authorization` header, as in `("Bearer", token)`.
    pub fn with_authentication(
        mut self,
        scheme: impl Into<String>,
        credentials: impl Into<String>,
    ) -> Self {
        self.authentication =
            Some(AuthenticationInfo { scheme: scheme.into(), credentials: credentials.into() });
        self
    }
}

impl fmt::Debug for TaskPushNotificationConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut out = f.debug_struct("TaskPushNotificationConfig");
        out.field("id", &self.id).field("task_id", &self.task_id).finish_non_exhaustive()
    }
}

message! {
    /// The credential that a webhook expects. Its `Debug` output hides the credential.
    pub struct AuthenticationInfo {
        /// An HTTP authentication scheme, such as `Bearer`.
        scheme: String = "scheme" [required],
        /// The credential.
        credentials: String = "credentials",
    }
}

impl fmt::Debug for AuthenticationInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AuthenticationInfo").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}

message! {
    /// Names the push config to get or delete.
    #[derive(Debug)]
    pub struct PushConfigRequest {
        /// The tenant addressed.
        tenant: String = "tenant",
        /// The task.
        task_id: String = "taskId" [required],
        /// The config.
        id: String = "id" [required],
    }
}

impl PushConfigRequest {
    /// Names config `id` of a task.
    pub fn new(task_id: &str, id: &str) -> Self {
        Self { task_id: task_id.into(), id: id.into(), ..Self::default() }
    }
}

message! {
    /// Asks for a page of a task's push configs.
    #[derive(Debug)]
    pub struct ListPushConfigsRequest {
        /// The tenant addressed.
        tenant: String = "tenant",
        /// The task.
        task_id: String = "taskId" [required],
        /// The most to return; all of them when zero.
        page_size: i32 = "pageSize" via Integer<i32>,
        /// The previous page's `next_page_token`.
        page_token: String = "pageToken",
    }
}

message! {
    /// A page of push configs.
    #[derive(Debug)]
    pub struct ListPushConfigsResponse {
        /// The configs.
        configs: Vec<TaskPushNotificationConfig> = "configs" [required],
        /// Asks for the next page. Empty on the last.
        next_page_token: String = "nextPageToken",
    }
}

message! {
    /// Asks for the card that this caller may see.
    #[derive(Debug)]
    pub struct GetExtendedAgentCardRequest {
        /// The tenant addressed.
        tenant: String = "tenant",
    }
}
