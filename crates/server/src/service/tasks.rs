//! GetTask, ListTasks and CancelTask.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_engine::store::TaskQuery;
use countersign_engine::transition::Command;
use countersign_engine::{Head, Owner};
use countersign_protocol::{
    Error, ErrorKind, GetTaskRequest, ListTasksRequest, ListTasksResponse, Task, TaskState,
    Timestamp, json,
};
use tokio::time::timeout;

use super::context::Context;
use super::ids::require_id;
use super::state::{Mount, Service};

const DEFAULT_PAGE_SIZE: i32 = 50;
const MAX_PAGE_SIZE: i32 = 100;
/// Under the five seconds after which httpx gives up on an answer.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);

/// How many of a task's latest messages a caller wants.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct HistoryLimit(Option<usize>);

impl HistoryLimit {
    pub fn new(field: &str, length: Option<i32>) -> Result<Self, Error> {
        length
            .map(usize::try_from)
            .transpose()
            .map(Self)
            .map_err(|_| Error::invalid_field(field, "it cannot be negative"))
    }

    pub fn trim(self, mut task: Task) -> Task {
        task.history.drain(..self.0.map_or(0, |keep| task.history.len().saturating_sub(keep)));
        task
    }
}

impl Service {
    pub(super) async fn get_task(
        &self,
        owner: &Owner,
        request: GetTaskRequest,
    ) -> Result<Task, Error> {
        require_id("id", &request.id)?;
        let history = HistoryLimit::new("historyLength", request.history_length)?;
        Ok(history.trim(self.engine.owned_task(&request.id, owner).await?))
    }

    pub(super) async fn cancel(&self, owner: &Owner, task_id: &str) -> Result<Task, Error> {
        require_id("id", task_id)?;
        self.engine.owned(task_id, owner).await?;
        let head = match (self.engine.apply(task_id, Command::Cancel).await, &self.mount) {
            (Err(refusal), Some(mount)) if refusal.kind() == ErrorKind::TaskNotCancelable => {
                self.pass_cancel_on(mount, task_id).await?
            }
            (canceled, _) => canceled?,
        };
        self.engine.task(&head, head.seq).await
    }

    /// Passes on a cancel that the engine has refused, and gives the task's turn a moment to learn
    /// of it. A task that is still working then is returned as it is.
    async fn pass_cancel_on(&self, mount: &Mount, task_id: &str) -> Result<Head, Error> {
        let head = self.engine.head(task_id).await?;
        let mut passed = Ok(());
        if !head.state().is_settled() {
            passed = (mount.pass_cancel_on)(head).await;
            let patience = if passed.is_ok() { CANCEL_PATIENCE } else { Duration::ZERO };
            let _ = timeout(patience, self.engine.settled(task_id)).await;
        }
        // If the task has paused meanwhile, this cancels it. If it has ended, this says how.
        match self.engine.head(task_id).await? {
            head if head.state().is_settled() => self.engine.apply(task_id, Command::Cancel).await,
            working => passed.map(|()| working),
        }
    }

    pub(super) async fn list_tasks(
        &self,
        context: &Context,
        owner: Owner,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse, Error> {
        let history = HistoryLimit::new("historyLength", request.history_length)?;
        let page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(Error::invalid_field(
                "pageSize",
                format!("it must be from 1 to {MAX_PAGE_SIZE}"),
            ));
        }
        let (state, or_state) = match (request.status, context.hides_waits) {
            (TaskState::Unspecified, _) => (None, None),
            (TaskState::Working, true) => (Some(TaskState::Working), Some(TaskState::AuthRequired)),
            // No task is stored as submitted, so this finds none.
            (TaskState::AuthRequired, true) => (Some(TaskState::Submitted), None),
            (state, _) => (Some(state), None),
        };
        let query = TaskQuery {
            after: self.read_page_token(&owner, &request.page_token).await?,
            owner: Some(owner.key()),
            tenant: owner.tenant,
            context_id: Some(request.context_id).filter(|id| !id.is_empty()),
            state,
            or_state,
            updated_from: request.status_timestamp_after,
            limit: page_size as usize + 1,
        };
        let page = self.engine.store().list(query).await?;
        let mut response = ListTasksResponse::default();
        response.page_size = page_size;
        response.total_size = page.total.try_into().unwrap_or(i32::MAX);
        let with_artifacts = request.include_artifacts.unwrap_or(false);
        let mut bytes = 0;
        for head in page.heads.iter().take(page_size as usize) {
            let needs_log = with_artifacts || history != HistoryLimit(Some(0));
            let mut task =
                if needs_log { self.engine.task(head, head.seq).await? } else { head.fold([]) };
            if !with_artifacts {
                task.artifacts = Vec::new();
            }
            let task = history.trim(task);
            // End a page of large tasks early, so that it stays within a client's size limit.
            bytes += json::to_string(&task).len();
            if bytes > self.limits.max_bytes / 2 && !response.tasks.is_empty() {
                break;
            }
            response.tasks.push(task);
        }
        if response.tasks.len() < page.heads.len() {
            response.next_page_token = page_token(&page.heads[response.tasks.len() - 1]);
        }
        Ok(response)
    }

    /// Decodes a page token into the update time and id of the previous page's last task. That task
    /// must be the caller's own, so another caller's token is invalid.
    async fn read_page_token(
        &self,
        owner: &Owner,
        token: &str,
    ) -> Result<Option<(Timestamp, String)>, Error> {
        if token.is_empty() {
            return Ok(None);
        }
        let invalid =
            || Error::invalid_field("pageToken", "it is not the nextPageToken of an earlier page");
        let text = BASE64_URL_SAFE_NO_PAD
            .decode(token)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(invalid)?;
        let (millis, task_id) = text.split_once('/').ok_or_else(invalid)?;
        match self.engine.owned(task_id, owner).await {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => Err(invalid()),
            head => {
                let updated = Timestamp::from_millis(millis.parse().map_err(|_| invalid())?);
                Ok(Some((updated, head?.id)))
            }
        }
    }
}

fn page_token(last: &Head) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{}/{}", last.updated().as_millis(), last.id))
}
