//! Reading a task, and waiting for it to change.

use countersign_protocol::{Error, ErrorKind, Task, TaskState};

use super::engine::{Engine, stopping};
use super::watchers::Watch;
use crate::{Head, Owner};

impl Engine {
    /// A task's head, or `TaskNotFound`.
    pub async fn head(&self, task_id: &str) -> Result<Head, Error> {
        self.store().head(task_id).await?.ok_or_else(not_found)
    }

    /// A task's head, if it is this owner's. Another owner's task is reported as not found.
    pub async fn owned(&self, task_id: &str, owner: &Owner) -> Result<Head, Error> {
        Some(self.head(task_id).await?).filter(|head| head.is_shown_to(owner)).ok_or_else(not_found)
    }

    /// Like [`owned`](Self::owned), but returns the whole task.
    pub async fn owned_task(&self, task_id: &str, owner: &Owner) -> Result<Task, Error> {
        let found = self.store().head_with_log(task_id).await?;
        match found.filter(|(head, _)| head.is_shown_to(owner)).ok_or_else(not_found)? {
            (head, Some(log)) => Ok(head.fold(log)),
            (head, None) => self.task(&head, head.seq).await,
        }
    }

    /// The task as it stood after entry `seq`.
    pub async fn task(&self, head: &Head, seq: u64) -> Result<Task, Error> {
        Ok(head.fold(self.store().log(&head.id, 0, seq, usize::MAX).await?))
    }

    /// Waits until the task has ended or paused.
    pub async fn settled(&self, task_id: &str) -> Result<Head, Error> {
        self.reaches(task_id, TaskState::is_settled).await
    }

    /// Waits until the task is in a state that is `wanted`.
    pub async fn reaches(
        &self,
        task_id: &str,
        wanted: impl Fn(TaskState) -> bool,
    ) -> Result<Head, Error> {
        self.head_when(task_id, |head| wanted(head.state())).await
    }

    /// Waits until the task has a head that is `wanted`.
    pub(super) async fn head_when(
        &self,
        task_id: &str,
        wanted: impl Fn(&Head) -> bool,
    ) -> Result<Head, Error> {
        let mut watch = self.watchers.watch(task_id);
        loop {
            let head = self.head(task_id).await?;
            if wanted(&head) {
                return Ok(head);
            }
            self.changed(&mut watch).await?;
        }
    }

    /// Waits for the next commit of a watched task. Fails if the engine halts first.
    pub(super) async fn changed(&self, watch: &mut Watch) -> Result<(), Error> {
        self.halted.run_until_cancelled(watch.changed()).await.map(drop).ok_or_else(stopping)
    }
}

fn not_found() -> Error {
    Error::new(ErrorKind::TaskNotFound, "there is no such task")
}
