//! Cancel is guaranteed until an intent is committed, and refused after that.

use countersign_protocol::{Error, ErrorKind, TaskState};

use super::draft::Draft;
use crate::reason;

impl Draft<'_> {
    pub(super) fn cancel(&mut self) -> Result<(), Error> {
        let refuse = |problem| Err(Error::new(ErrorKind::TaskNotCancelable, problem));
        match self.write.head.state() {
            TaskState::Canceled => Ok(()),
            state if state.is_terminal() => refuse(format!("the task is already {state}")),
            _ if self.write.head.is_irrevocable() => refuse(
                "the task has begun an action that cannot be taken back; wait for its outcome"
                    .into(),
            ),
            _ => {
                self.end(TaskState::Canceled, reason::CANCELED, "The caller canceled the task.");
                Ok(())
            }
        }
    }
}
