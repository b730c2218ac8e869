//! What the gate adds to every commit of a task, at whichever step: audit records, inbox and outbox
//! entries, and in the last commit, the receipt.
//!
//! No step writes these itself. They follow from what the commit changes, so a commit that the
//! gate's handler never sees, such as a cancel, gets them too. Only erasure bypasses this, since it
//! runs without a gate; it adds to the same audit chain.

use countersign_engine::gate_api::store::{StoreError, TaskWrite};
use countersign_engine::gate_api::{CommitHook, Entry, Observation, Received};
use countersign_protocol::{Error, TaskState, Timestamp, json};
use countersign_trust::{Identity, digest, keyed_digest};
use serde_json::{Value, json};

use crate::display::grant::GrantView;
use crate::evidence::audit::{AuditRecord, Kind, TaskChain};
use crate::evidence::measures::Measures;
use crate::evidence::receipt::Receipt;
use crate::gate::Gate;
use crate::model::Ran;
use crate::model::artifacts::RESULT;
use crate::records::outbox::{
    CLOCK_FOLLOWER, Subscription, UNANSWERED_FOLLOWER, supervisor_follower,
};
use crate::records::{self, inbox, payload};
use crate::rules::{Case, Rulebook, waiting};

/// Stands for the digest of an artifact to which a running turn may still append.
const UNSETTLED: &str = "";

impl CommitHook for Gate {
    fn annotate(&self, write: &mut TaskWrite, now: Timestamp) -> Result<(), StoreError> {
        let has_ended = write.head.state().is_terminal();
        // A commit of a task that ended earlier only adds or removes a webhook.
        if has_ended && write.entries.is_empty() {
            return Ok(());
        }
        let saved = if has_ended { &write.last_saved } else { &write.head.saved };
        let mut case = records::case::from_saved(saved)?;
        if let Some(case) = &mut case
            && let Some(payload) = case.unstored.take()
        {
            write.records.push(payload::put(&write.head.id, &payload));
            if !has_ended {
                write.head.saved = records::case::to_saved(case);
            }
        }
        let (case, rules) = (case.as_ref(), &*self.rules());

        if has_ended && case.and_then(Case::unanswered_task).is_some() {
            leave_unanswered(write, now);
        }
        let chain = TaskChain::of(&write.head)?;
        let mut audit = CommitAudit { gate: self, chain, records: Vec::new(), now };
        write.entries.iter().try_for_each(|entry| audit.entry(entry))?;
        if let Some(case) = case {
            audit.case(case);
        }
        if write.head.state().is_settled() {
            audit.settle_digests(write, case);
        }
        audit.pause(write);
        if has_ended {
            audit.ending(rules, write, case)?;
        }
        let CommitAudit { mut chain, records, .. } = audit;

        let awaits_correction = write.head.state() == TaskState::InputRequired;
        if chain.has_waited && (awaits_correction || !records.is_empty()) {
            tell_followers(self, rules, write, case, now);
        }
        if write.head.state() == TaskState::AuthRequired
            && case.is_some_and(|case| waiting::changes_with_time(rules, case))
        {
            let clock = Subscription { task_id: &write.head.id, follower: CLOCK_FOLLOWER };
            write.records.push(clock.entry(None, now));
        }
        inbox::update(&rules.roster, write, case, &mut chain.inbox);
        chain.append(write, records, &self.storage.key, self.last_checkpoint.read().clone());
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

/// Adds an outbox entry for each webhook and chat of the task's tenant, and for each of that
/// tenant's supervisors that decides its skill.
fn tell_followers(
    gate: &Gate,
    rules: &Rulebook,
    write: &mut TaskWrite,
    case: Option<&Case>,
    now: Timestamp,
) {
    let (task_id, tenant) = (&write.head.id, &write.head.owner.tenant);
    let notifiers = gate.notifier_tenants.iter().filter(|(_, theirs)| *theirs == tenant);
    let agents = rules.roster.supervisors.iter().filter(|(_, agent)| {
        agent.identity.tenant() == tenant && case.is_some_and(|case| agent.decides(&case.outline))
    });
    let followers = notifiers
        .map(|(name, _)| name.clone())
        .chain(agents.map(|(name, _)| supervisor_follower(name)));
    for follower in followers {
        write.records.push(Subscription { task_id, follower: &follower }.entry(None, now));
    }
}

/// Completes the last commit of a task whose fronted agent still waits for an answer. The agent is
/// told to stop, and an ending of the engine's own, such as a cancel, must not read as if nothing
/// ran.
fn leave_unanswered(write: &mut TaskWrite, now: Timestamp) {
    let subscription = Subscription { task_id: &write.head.id, follower: UNANSWERED_FOLLOWER };
    write.records.push(subscription.entry(None, now));
    if let Some(Entry::Status { status, .. }) = write.entries.last_mut()
        && let Some(message) = &mut status.message
        && !message.metadata.contains_key("ran")
    {
        message.parts = vec![format!("{} {}", message.text(), Ran::Earlier.in_words()).into()];
        message.metadata.insert("ran".into(), json::to_value(&Ran::Earlier));
        write.head.status = status.clone();
    }
}

/// The audit records of one commit.
struct CommitAudit<'a> {
    gate: &'a Gate,
    chain: TaskChain,
    records: Vec<AuditRecord>,
    now: Timestamp,
}

impl CommitAudit<'_> {
    fn push(&mut self, kind: Kind, by: Option<&str>, details: Value) {
        let record = AuditRecord::new(kind, self.now, details);
        self.records.push(AuditRecord { by: by.map(Into::into), ..record });
    }

    /// Audits a caller's message, and keeps the digests that the receipt will need.
    fn entry(&mut self, entry: &Entry) -> Result<(), StoreError> {
        match entry {
            Entry::Chunk { artifact, append: true, .. } => {
                self.chain.artifacts.insert(artifact.artifact_id.clone(), UNSETTLED.into());
                self.chain.result.take_if(|_| artifact.artifact_id == RESULT);
            }
            Entry::Chunk { artifact, .. } => {
                self.chain.artifacts.insert(artifact.artifact_id.clone(), digest::of(artifact));
                if artifact.artifact_id == RESULT {
                    self.chain.result = artifact.data().map(digest::of);
                }
            }
            Entry::Status { status, received, discarded } => {
                self.chain.enter(status.state, self.now);
                self.chain.artifacts.retain(|id, _| !discarded.contains(id));
                let Some(received) = received else { return Ok(()) };
                let (id, sender) = (&received.message.message_id, &received.sender);
                let digest = self.request_digest(received)?;
                let details =
                    json!({ "person": sender.person(), "messageId": id, "digest": digest });
                self.push(Kind::Request, Some(sender.name()), details);
                // A message to a task that waits for approval starts no turn, so it is no request.
                if status.state != TaskState::AuthRequired {
                    self.chain.request = (id.clone(), digest);
                    self.chain.person = sender.person().into();
                }
            }
        }
        Ok(())
    }

    /// Takes the digests of artifacts that came in chunks from the turn that has just ended. If it
    /// was cut off and left none, they are withdrawn, since the receipt could not cover them.
    fn settle_digests(&mut self, write: &mut TaskWrite, case: Option<&Case>) {
        let Some(Entry::Status { discarded, .. }) = write.entries.last_mut() else { return };
        self.chain.artifacts.retain(|id, digest| {
            if digest == UNSETTLED {
                match case.and_then(|case| case.streamed.get(id)) {
                    Some(whole) => digest.clone_from(whole),
                    None => discarded.push(id.clone()),
                }
            }
            digest != UNSETTLED
        });
    }

    /// A sealed message may hold a secret, so its digest is keyed.
    fn request_digest(&self, received: &std::sync::Arc<Received>) -> Result<String, StoreError> {
        if received.sealed.is_none() {
            return Ok(digest::of(&received.message.parts));
        }
        let key = &self.gate.storage.key;
        Ok(keyed_digest(key, "message", &received.unsealed(key).map_err(failed)?.message.parts))
    }

    /// Audits whatever the case has gained since the last commit: a plan, votes, a grant or an
    /// intent.
    fn case(&mut self, case: &Case) {
        let Case { outline: plan, digest, grounds, .. } = case;
        if self.chain.plans < plan.number {
            let details = json!({
                "number": plan.number,
                "digest": digest,
                "skill": plan.skill,
                "target": plan.target,
                "summary": case.lasting_summary(),
            });
            self.push(Kind::Plan, None, details);
            // An earlier plan's call has not been withdrawn: its agent has asked a question.
            self.chain.calls = 0;
        }
        for cast in case.votes.iter().skip(self.chain.votes) {
            let mut details = json::to_value(&cast.vote);
            details["skill"] = plan.skill.as_str().into();
            self.push(Kind::Decision, Some(&cast.vote.by), details);
        }
        if let Some(made) = case.grant_made.as_ref().filter(|_| self.chain.granted < plan.number) {
            self.push(Kind::Grant, None, json::to_value(&GrantView::of(made)));
            self.chain.granted = plan.number;
        }
        let grant = case.grant.as_ref().map(|grant| grant.citation());
        if self.chain.calls < case.calls {
            let details = json!({
                "digest": digest,
                "server": plan.server,
                "tool": plan.tool,
                "attempt": case.calls,
                "policy": grounds.version,
                "rules": grounds.rules,
                "grant": grant,
            });
            self.push(Kind::Call, None, details);
        } else if self.chain.calls > case.calls {
            let details = json!({ "digest": digest, "attempt": self.chain.calls, "grant": grant });
            self.push(Kind::Withdrawal, None, details);
        }
        self.chain.plans = plan.number;
        self.chain.votes = case.votes.len();
        self.chain.calls = case.calls;
    }

    /// Audits that the task began to wait for approval, or that its open seats changed.
    fn pause(&mut self, write: &TaskWrite) {
        if let Some(Entry::Status { status, received: None, .. }) = write.entries.last()
            && let (TaskState::AuthRequired, Some(prompt)) = (status.state, &status.message)
        {
            self.chain.has_waited = true;
            let details = json!({
                "digest": prompt.metadata.get("planDigest"),
                "waitingFor": prompt.metadata.get("waitingFor"),
            });
            self.push(Kind::Waiting, None, details);
        }
    }

    /// Signs the receipt, audits the ending and archives the case.
    fn ending(
        &mut self,
        rules: &Rulebook,
        write: &mut TaskWrite,
        case: Option<&Case>,
    ) -> Result<(), StoreError> {
        let Self { gate, chain, now, .. } = &*self;
        let receipt = Receipt::new(&gate.name, rules.policy_version(), &write.head, chain, case);
        let artifact = receipt.sign(&gate.keys().ring(), *now).map_err(failed)?;
        let took_ms = now.since(chain.opened_at.unwrap_or(*now)).as_millis() as u64;
        let waited_ms = chain.has_waited.then_some(chain.waited_ms);
        let measures =
            Measures::of(rules, case, waited_ms, took_ms.saturating_sub(chain.waited_ms));
        let (groups, voters) = case.map(Case::deciders).unwrap_or_default();
        let decisions = case.iter().flat_map(|case| case.current_votes()).map(|cast| &cast.vote);
        let decisions: Vec<_> = decisions.collect();
        // A denied requester's receipt leaves out the rules and the true cause. The audit has both.
        let deciding_rules = case.map_or(&[][..], |case| &case.grounds.rules);
        let cause = case
            .and_then(|case| case.grounds.rejected.as_ref())
            .filter(|cause| Some(*cause) != receipt.reason.as_ref());
        let details = json!({
            "state": receipt.state,
            "reason": receipt.reason,
            "ran": receipt.ran,
            "requester": receipt.requester,
            "person": receipt.person,
            "skill": receipt.skill,
            "target": receipt.target,
            "summary": case.map(Case::lasting_summary),
            "digest": case.map(|case| &case.digest),
            "policy": receipt.policy_version,
            "rules": deciding_rules,
            "cause": cause,
            "resultDigest": receipt.result_digest,
            "groups": groups,
            "voters": voters,
            "decisions": Some(decisions).filter(|votes| !votes.is_empty()),
            "grant": receipt.grant,
            "measures": measures,
        });
        self.push(Kind::Ending, None, details);
        // The receipt goes before the last status, because streams close after that.
        let last = write.entries.len() - 1;
        write.entries.insert(last, Entry::Chunk { artifact, append: false, last: true });
        write.head.seq += 1;
        write.records.extend(case.map(|case| records::case::archive(&write.head.id, case)));
        Ok(())
    }
}

fn failed(error: impl ToString) -> StoreError {
    StoreError::Failed(error.to_string())
}
