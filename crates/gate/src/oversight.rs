//! What the gate adds to every commit of a task: its audit records, its receipt, and a nudge for
//! those who follow it. Every change to a task passes here, but for its erasure, which needs no
//! gate and adds to the same audit chain.

use std::sync::Arc;

use countersign_engine::store::{Lifetime, RecordWrite, StoreError, Write};
use countersign_engine::{CommitHook, Entry, Observation, Received};
use countersign_protocol::{Error, TaskState, Timestamp, json};
use countersign_trust::{Identity, digest};
use serde_json::{Value, json};

use crate::approval::inbox;
use crate::audit::{Kind, Record};
use crate::case::{Case, archive_key};
use crate::measures::Measures;
use crate::note::Note;
use crate::receipt::Receipt;
use crate::{Gate, outbox};

fn failed(error: impl ToString) -> StoreError {
    StoreError::Failed(error.to_string())
}

impl CommitHook for Gate {
    fn annotate(&self, write: &mut Write, now: Timestamp) -> Result<(), StoreError> {
        let has_ended = write.head.state().is_terminal();
        // Such a commit only adds or removes a webhook.
        if has_ended && write.entries.is_empty() {
            return Ok(());
        }
        let mut case =
            Case::from_saved(if has_ended { &write.last_saved } else { &write.head.saved })?;
        if let Some(case) = &mut case
            && let Some(payload) = case.unstored.take()
        {
            write.records.push(payload.into_record(&write.head.id));
            if !has_ended {
                write.head.saved = case.to_saved();
            }
        }
        let mut commit =
            Commit { gate: self, note: Note::of(&write.head)?, records: Vec::new(), now };
        write.entries.iter().try_for_each(|entry| commit.entry(entry))?;
        if let Some(case) = &case {
            commit.case(case);
        }
        commit.wait(write);
        if has_ended {
            commit.end(write, case.as_ref())?;
        }
        let Commit { mut note, records, .. } = commit;
        let is_returned = write.head.state() == TaskState::InputRequired;
        if note.has_waited && (is_returned || !records.is_empty()) {
            write.records.extend(outbox::nudges(self, &write.head, case.as_ref(), now));
        }
        inbox::file(self, write, case.as_ref(), &mut note);
        note.close(write, records, &self.storage.key, self.last_checkpoint.read().clone());
        Ok(())
    }

    fn observe(&self, observation: Observation) {
        self.metrics.observe(observation);
    }

    fn refusal(&self, caller: &Identity, error: &Error, now: Timestamp) -> Option<Value> {
        let details = json!({ "reason": error.kind().reason(), "message": error.message() });
        self.refusal_record(caller, details, now)
    }
}

struct Commit<'a> {
    gate: &'a Gate,
    note: Note,
    records: Vec<Record>,
    now: Timestamp,
}

impl Commit<'_> {
    fn push(&mut self, kind: Kind, by: Option<&str>, details: Value) {
        self.records
            .push(Record { by: by.map(Into::into), ..Record::new(kind, self.now, details) });
    }

    fn entry(&mut self, entry: &Entry) -> Result<(), StoreError> {
        match entry {
            // The gate publishes only whole artifacts.
            Entry::Chunk { artifact, .. } => {
                self.note.artifacts.insert(artifact.artifact_id.clone(), digest::of(artifact));
                if artifact.artifact_id == "result" {
                    self.note.result = artifact.data().map(digest::of);
                }
            }
            Entry::Status { status, received, discarded } => {
                self.note.time(status.state, self.now);
                self.note.artifacts.retain(|id, _| !discarded.contains(id));
                if let Some(received) = received {
                    let (id, digest, sender) = (
                        &received.message.message_id,
                        self.request_digest(received)?,
                        &received.sender,
                    );
                    self.push(
                        Kind::Request,
                        Some(sender.name()),
                        json!({ "person": sender.person(), "messageId": id, "digest": digest }),
                    );
                    if status.state != TaskState::AuthRequired {
                        (self.note.request, self.note.person) =
                            ((id.clone(), digest), sender.person().into());
                    }
                }
            }
        }
        Ok(())
    }

    fn request_digest(&self, received: &Arc<Received>) -> Result<String, StoreError> {
        let key = &self.gate.storage.key;
        Ok(match received.sealed {
            Some(_) => countersign_trust::keyed_digest(
                key,
                "message",
                &received.unsealed(key).map_err(failed)?.message.parts,
            ),
            None => digest::of(&received.message.parts),
        })
    }

    /// Records whatever the case has gained since the last commit.
    fn case(&mut self, case: &Case) {
        let Case { outline: plan, digest, verdict, .. } = case;
        if self.note.plans < plan.number {
            self.push(Kind::Plan, None, json!({ "number": plan.number, "digest": digest, "skill": plan.skill, "target": plan.target, "summary": plan.summary }));
        }
        for cast in case.votes.iter().skip(self.note.votes) {
            let mut details = json::to_value(&cast.vote);
            details["skill"] = plan.skill.as_str().into();
            self.push(Kind::Decision, Some(&cast.vote.by), details);
        }
        if self.note.calls < case.calls {
            let details = json!({ "digest": digest, "server": plan.server, "tool": plan.tool, "attempt": case.calls, "policy": verdict.version, "rules": verdict.rules });
            self.push(Kind::Call, None, details);
        } else if self.note.calls > case.calls {
            self.push(
                Kind::Withdrawal,
                None,
                json!({ "digest": digest, "attempt": self.note.calls }),
            );
        }
        (self.note.plans, self.note.votes, self.note.calls) =
            (plan.number, case.votes.len(), case.calls);
    }

    fn wait(&mut self, write: &Write) {
        if let Some(Entry::Status { status, received: None, .. }) = write.entries.last()
            && let (TaskState::AuthRequired, Some(prompt)) = (status.state, &status.message)
        {
            self.note.has_waited = true;
            self.push(Kind::Waiting, None, json!({ "digest": prompt.metadata.get("planDigest"), "waitingFor": prompt.metadata.get("waitingFor") }));
        }
    }

    /// The receipt goes before the last status, after which streams close.
    fn end(&mut self, write: &mut Write, case: Option<&Case>) -> Result<(), StoreError> {
        let receipt = Receipt::new(self.gate, &write.head, &self.note, case);
        let artifact = receipt.sign(&self.gate.keys().ring(), self.now).map_err(failed)?;
        let (groups, voters) = case.map(Case::deciders).unwrap_or_default();
        let took_ms = self.now.since(self.note.opened_at.unwrap_or(self.now)).as_millis() as u64;
        let measures = Measures::of(
            self.gate,
            case,
            self.note.has_waited.then_some(self.note.waited_ms),
            took_ms.saturating_sub(self.note.waited_ms),
        );
        // The operator's record has what a denied requester's receipt leaves out.
        let rules = case.map_or(&[][..], |case| &case.verdict.rules);
        let cause = case
            .and_then(|case| case.verdict.rejected.as_ref())
            .filter(|cause| Some(*cause) != receipt.reason.as_ref());
        let details = json!({
            "state": receipt.state, "reason": receipt.reason, "ran": receipt.ran, "requester": receipt.requester, "person": receipt.person,
            "skill": receipt.skill, "target": receipt.target, "summary": case.map(|it| &it.outline.summary), "digest": case.map(|it| &it.digest),
            "policy": receipt.policy_version, "rules": rules, "cause": cause, "resultDigest": receipt.result_digest, "groups": groups, "voters": voters, "measures": measures,
        });
        self.push(Kind::Ending, None, details);
        write
            .entries
            .insert(write.entries.len() - 1, Entry::Chunk { artifact, append: false, last: true });
        write.head.seq += 1;
        write.records.extend(case.map(|case| {
            RecordWrite::put(archive_key(&write.head.id), &case.to_saved())
                .lasting(Lifetime::WithTask)
        }));
        Ok(())
    }
}
