//! What the sender of a message gets once the message is on disk.

use countersign_protocol::{Error, Task, TaskState};

use super::engine::Engine;
use crate::store::TaskWrite;
use crate::{Entry, Head};

/// A message that is on disk.
pub struct Accepted {
    pub head: Head,
    /// The entry from which the sender follows the task.
    pub seq: u64,
    /// The whole log, if the message's own commit wrote all of it. That saves a read.
    log: Option<Vec<Entry>>,
}

impl Accepted {
    /// A message to a task that was already stored, or a repeated message.
    pub(super) fn at(head: Head) -> Box<Self> {
        Box::new(Self { seq: head.seq, head, log: None })
    }

    /// The message that opened a task, whose first commit is `write`.
    pub(super) fn opened(write: TaskWrite) -> Self {
        Self { head: write.head, seq: 1, log: Some(write.entries) }
    }

    /// The task as it stood when it took the message.
    pub async fn task_at_start(&mut self, engine: &Engine) -> Result<Task, Error> {
        match self.log.take() {
            Some(log) => Ok(self.head.fold(log.into_iter().take(self.seq as usize))),
            None => engine.task(&self.head, self.seq).await,
        }
    }

    /// Waits until the task is in a state that is `wanted`, and returns it as it then stands.
    pub async fn task_once(
        &mut self,
        engine: &Engine,
        wanted: fn(TaskState) -> bool,
    ) -> Result<Task, Error> {
        if !wanted(self.head.state()) {
            self.head = Box::pin(engine.reaches(&self.head.id, wanted)).await?;
            self.log = None;
        }
        self.seq = self.head.seq;
        self.task_at_start(engine).await
    }
}
