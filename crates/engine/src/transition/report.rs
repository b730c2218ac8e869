//! What a running turn reports.

use countersign_protocol::{Artifact, Message, TaskState, Timestamp};
use serde_json::Value;

use super::{Draft, words};
use crate::head::Run;
use crate::store::Write;
use crate::{Effect, Entry, Outcome, reason};

#[derive(Clone, Debug)]
pub enum Report {
    Progress(Message),
    Chunk {
        artifact: Artifact,
        append: bool,
        last: bool,
    },
    Cost(u64),
    /// Changes nothing but the records that come with it.
    Checkpoint,
    /// Asks how far an effect got.
    Recall {
        name: String,
    },
    /// An effect is about to run. It may replace the state that a restart resumes from.
    Intent {
        name: String,
        saved: Option<Value>,
    },
    /// The effect of an intent was never begun, and will not be on the strength of that intent.
    Withdraw {
        name: String,
        saved: Option<Value>,
    },
    Result {
        name: String,
        value: Value,
    },
    /// A resumed attempt has run long enough that the last crash was not its doing.
    PassedProbation,
    Finish(Box<Outcome>),
}

/// What the runner tells a turn that waits for a commit. A stopped turn is told nothing.
#[derive(Debug)]
pub(crate) enum Answer {
    Committed,
    /// The effect that the report names has been started before, so nothing was written.
    Earlier(Effect),
    /// A record's condition failed, so nothing was written.
    RecordChanged,
}

/// Applies a report from the attempt with this epoch. `None` means that the attempt is stopped.
pub(crate) fn report(
    draft: &mut Write,
    epoch: u64,
    report: &Report,
    now: Timestamp,
) -> Option<Answer> {
    let mut task = Draft { write: draft, now };
    if !task.write.head.is_run_by(epoch) || task.enforce_deadline() {
        return None;
    }
    match report {
        Report::Progress(message) => task.set_status(TaskState::Working, Some(message.clone())),
        Report::Chunk { artifact, append, last } => task.chunk(artifact, *append, *last),
        Report::Cost(cost) => return task.spend(*cost).then_some(Answer::Committed),
        Report::Recall { name } | Report::Intent { name, .. }
            if task.write.head.effects.contains_key(name) =>
        {
            return task.write.head.effects.get(name).cloned().map(Answer::Earlier);
        }
        Report::Checkpoint | Report::Recall { .. } => {}
        Report::Intent { name, saved } => task.intend(name, saved.as_ref()),
        Report::Withdraw { name, saved } => task.withdraw(name, saved.as_ref()),
        Report::PassedProbation => {
            task.head().run.iter_mut().for_each(|run| run.crashes.pass_probation())
        }
        Report::Result { name, value } => {
            drop(task.head().effects.insert(name.clone(), Effect::Done(value.clone())))
        }
        Report::Finish(outcome) => task.finish(outcome),
    }
    Some(Answer::Committed)
}

impl Draft<'_> {
    fn chunk(&mut self, artifact: &Artifact, append: bool, last: bool) {
        let mut artifact = artifact.clone();
        // The protocol wants an id and at least one part in every artifact.
        if artifact.artifact_id.is_empty() {
            artifact.artifact_id = format!("artifact-{}", self.head().seq + 1);
        }
        if artifact.parts.is_empty() {
            artifact.parts.push("".into());
        }
        let is_new = self
            .head()
            .run
            .as_mut()
            .is_some_and(|run| run.artifacts.insert(artifact.artifact_id.clone()));
        self.append(Entry::Chunk { artifact, append: append && !is_new, last });
    }

    /// Says whether the task is still within its budget.
    fn spend(&mut self, cost: u64) -> bool {
        let terms = &mut self.head().terms;
        let total = terms.cost.unwrap_or(0).saturating_add(cost);
        terms.cost = Some(total);
        let Some(budget) = terms.budget.filter(|budget| total > *budget) else { return true };
        let text = format!("The task would cost {total}, which is past its budget of {budget}.");
        self.end(TaskState::Failed, reason::BUDGET_EXCEEDED, &text);
        false
    }

    fn intend(&mut self, name: &str, saved: Option<&Value>) {
        self.head().effects.insert(name.into(), Effect::Started);
        // A turn from store format 1 is irrevocable with no count.
        self.count_intents(|run| run.intents.max(run.irrevocable.into()) + 1, saved);
    }

    fn withdraw(&mut self, name: &str, saved: Option<&Value>) {
        if self.head().effects.remove(name).is_some() {
            self.count_intents(|run| run.intents.saturating_sub(1), saved);
        }
    }

    fn count_intents(&mut self, count: fn(&Run) -> u32, saved: Option<&Value>) {
        let head = self.head();
        if let Some(run) = &mut head.run {
            run.intents = count(run);
            run.irrevocable = run.intents > 0;
        }
        if let Some(saved) = saved {
            head.saved = saved.clone();
        }
    }

    fn finish(&mut self, outcome: &Outcome) {
        for artifact in &outcome.artifacts {
            self.chunk(artifact, false, true);
        }
        let mut message = outcome.message.clone();
        if let Some(reason) = &outcome.reason {
            message = Some(
                message.unwrap_or_else(|| words(reason)).with_metadata("reason", reason.as_str()),
            );
        }
        let now = self.now;
        let head = self.head();
        // A task that has paused or has artifacts has been a task to its caller, and stays one.
        head.replied = outcome.is_reply
            && head.epoch == 1
            && head.run.as_ref().is_some_and(|run| run.artifacts.is_empty());
        if !(outcome.state.is_terminal() && outcome.saved.is_null()) {
            head.saved = outcome.saved.clone();
        }
        head.expires = outcome.expires_in.map(|wait| now + wait);
        let withdrawn = head
            .run
            .iter()
            .filter(|_| outcome.withdraws)
            .flat_map(|run| run.artifacts.clone())
            .collect();
        self.log_status(outcome.state, message, None, withdrawn);
    }
}
