//! Changes to a task by its running turn.

use countersign_protocol::{Artifact, Message, TaskState, Timestamp};
use serde_json::Value;

use super::draft::{Draft, text_message};
use crate::head::Run;
use crate::store::TaskWrite;
use crate::{Effect, Entry, Outcome, reason};

/// Something that a running turn does to its task.
#[derive(Clone, Debug)]
pub(crate) enum TurnCommand {
    Progress(Message),
    Chunk {
        artifact: Artifact,
        append: bool,
        last: bool,
    },
    Cost(u64),
    /// Changes nothing but the records that come with it.
    WriteRecords,
    /// Asks how far an effect got.
    LookUpEffect {
        name: String,
    },
    /// An effect is about to run. It may replace the state that a restart resumes from.
    Intent {
        name: String,
        saved: Option<Value>,
    },
    /// Takes back an intent whose effect was never begun. Running the effect needs a new intent.
    Withdraw {
        name: String,
        saved: Option<Value>,
    },
    EffectResult {
        name: String,
        value: Value,
    },
    /// A resumed attempt has run long enough to be no longer suspected of the last crash.
    PassedProbation,
    Finish(Box<Outcome>),
}

/// The result of a [`TurnCommand`], which the turn gets after the commit. A stopped turn gets none.
#[derive(Debug)]
pub(crate) enum Ack {
    Committed,
    /// The effect that the command names has been started before, so nothing was written.
    EffectExists(Effect),
    /// A record did not have its expected version, so nothing was written.
    RecordChanged,
}

/// Applies a command from the attempt with this epoch. `None` means that the attempt is stopped.
pub(crate) fn apply_from_turn(
    draft: &mut TaskWrite,
    epoch: u64,
    command: &TurnCommand,
    now: Timestamp,
) -> Option<Ack> {
    let mut task = Draft { write: draft, now };
    if !task.write.head.is_run_by(epoch) || task.enforce_deadline() {
        return None;
    }
    match command {
        TurnCommand::Progress(message) => {
            task.set_status(TaskState::Working, Some(message.clone()))
        }
        TurnCommand::Chunk { artifact, append, last } => task.chunk(artifact, *append, *last),
        TurnCommand::Cost(cost) => return task.spend(*cost).then_some(Ack::Committed),
        TurnCommand::LookUpEffect { name } | TurnCommand::Intent { name, .. }
            if task.write.head.effects.contains_key(name) =>
        {
            return task.write.head.effects.get(name).cloned().map(Ack::EffectExists);
        }
        TurnCommand::WriteRecords | TurnCommand::LookUpEffect { .. } => {}
        TurnCommand::Intent { name, saved } => task.intend(name, saved.as_ref()),
        TurnCommand::Withdraw { name, saved } => task.withdraw(name, saved.as_ref()),
        TurnCommand::PassedProbation => {
            if let Some(run) = &mut task.head().run {
                run.crashes.pass_probation();
            }
        }
        TurnCommand::EffectResult { name, value } => {
            task.head().effects.insert(name.clone(), Effect::Done(value.clone()));
        }
        TurnCommand::Finish(outcome) => task.finish(outcome),
    }
    Some(Ack::Committed)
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

    /// Adds to the task's cost. If that passes its budget, fails the task and returns false.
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
        // Store format 1 did not count intents, so an irrevocable turn has at least one.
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
            let text = message.unwrap_or_else(|| text_message(reason));
            message = Some(text.with_metadata("reason", reason.as_str()));
        }
        let now = self.now;
        let head = self.head();
        // Only a first attempt with no artifacts can answer with a bare message. Otherwise the
        // caller has already been shown a task.
        head.replied = outcome.is_always_bare
            || outcome.is_reply
                && head.epoch == 1
                && head.run.as_ref().is_some_and(|run| run.artifacts.is_empty());
        if outcome.forgets_effects {
            head.effects.clear();
        }
        if !(outcome.state.is_terminal() && outcome.saved.is_null()) {
            head.saved = outcome.saved.clone();
        }
        head.expires = outcome.expires_in.map(|wait| now + wait);
        let withdrawn = match &head.run {
            Some(run) if outcome.withdraws => run.artifacts.iter().cloned().collect(),
            _ => Vec::new(),
        };
        self.log_status(outcome.state, message, None, withdrawn);
    }
}
