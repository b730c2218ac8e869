//! Changes that need no message from the client: signals, timers and restarts.

use countersign_protocol::{Error, ErrorKind, Message, TaskState};
use serde_json::Value;

use super::draft::Draft;
use crate::{Effect, Wake, reason};

impl Draft<'_> {
    pub(super) fn signal(&mut self, signal: &Value, saved: Option<&Value>) -> Result<(), Error> {
        self.require_waiting()?;
        if let Some(saved) = saved {
            self.head().saved = saved.clone();
        }
        self.wake(Wake::Signal(signal.clone()));
        Ok(())
    }

    pub(super) fn amend(&mut self, message: &Message, saved: &Value) -> Result<(), Error> {
        self.require_waiting()?;
        self.head().saved = saved.clone();
        self.set_status(TaskState::AuthRequired, Some(message.clone()));
        Ok(())
    }

    /// Refuses unless the task is waiting for authorization. A task whose timer is due is no longer
    /// waiting, even if the timer has not fired yet.
    fn require_waiting(&self) -> Result<(), Error> {
        let head = &self.write.head;
        let problem = match head.state() {
            TaskState::AuthRequired if head.timer().is_none_or(|at| self.now < at) => return Ok(()),
            TaskState::AuthRequired => "the task's time has run out".into(),
            state => format!("the task is {state}, not waiting for authorization"),
        };
        Err(Error::new(ErrorKind::UnsupportedOperation, problem))
    }

    pub(super) fn tick(&mut self) {
        if !self.enforce_deadline() && self.write.head.expires.is_some_and(|at| at <= self.now) {
            self.wake(Wake::Expired);
        }
    }

    /// Ends the task if its deadline has passed, and says whether it did.
    pub(super) fn enforce_deadline(&mut self) -> bool {
        let passed = self.write.head.live_deadline().is_some_and(|at| at <= self.now);
        if passed {
            self.end(
                TaskState::Failed,
                reason::DEADLINE_EXCEEDED,
                "The task did not end by its deadline.",
            );
        }
        passed
    }

    fn wake(&mut self, wake: Wake) {
        self.set_status(TaskState::Working, None);
        self.start_turn(wake);
    }

    pub(super) fn abandon(&mut self, message: &Message) {
        if !self.write.head.state().is_terminal() {
            self.set_status(TaskState::Failed, Some(message.clone()));
        }
    }

    pub(super) fn hand_over(&mut self, epoch: u64) {
        if self.write.head.is_run_by(epoch)
            && let Some(run) = &mut self.head().run
        {
            run.crashes.hand_over();
        }
    }

    pub(super) fn resume(&mut self, epoch: u64) {
        if !self.write.head.is_run_by(epoch) || self.enforce_deadline() {
            return;
        }
        let Some(run) = &mut self.write.head.run else { return };
        run.crashes = run.crashes.at_resume();
        if run.crashes.are_too_many() {
            return self.end_crash_loop();
        }
        let discarded = std::mem::take(&mut run.artifacts).into_iter().collect();
        self.head().epoch += 1;
        self.log_status(TaskState::Working, None, None, discarded);
    }

    fn end_crash_loop(&mut self) {
        let in_doubt = self.write.head.effects.values().any(|effect| *effect == Effect::Started);
        let doubt = if in_doubt { " An action that it had begun may have happened." } else { "" };
        let text = format!("The agent went down each time that it ran this task.{doubt}");
        self.end(TaskState::Failed, reason::CRASH_LOOP, &text);
    }
}
