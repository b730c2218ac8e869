//! The short way: a read on an exposed backend that the policy lets run at once.
//!
//! It opens no task, since there is nothing to wait for and nothing that must not be repeated. It
//! leaves one audit record, which is on disk before the result leaves. The result gets the same
//! checks and masks as a task's.

use countersign_backend::{CallContext, CallError, Output, ReadTool};
use countersign_engine::gate_api::store::StoreError;
use countersign_protocol::Timestamp;
use countersign_trust::{Identity, digest, keyed_digest};
use serde_json::{Value, json};

use super::{end, plan, result};
use crate::action::{Answered, Reporter, tool_error};
use crate::evidence::audit::{AuditRecord, Kind};
use crate::gate::Gate;
use crate::model::{Ending, Plan};
use crate::rules::policy::{PolicyAnswer, Question};
use crate::skill::Skill;

/// A read that today's policy lets run.
pub(crate) struct DirectRead {
    tool: ReadTool,
    requester: Identity,
    plan: Plan,
    permit: PolicyAnswer,
}

/// The policy's leave to read with no task, for a valid input. `None` if the request needs one: to
/// be approved, denied, counted by a guard or run in shadow.
pub(crate) fn permit(
    gate: &Gate,
    skill: &Skill,
    requester: &Identity,
    input: Value,
) -> Option<DirectRead> {
    let is_counted = gate.guards.iter().any(|guard| guard.counts(&skill.profile));
    let is_simple = !is_counted && !skill.shadow && skill.profile.is_open_to(requester);
    let tool = skill.direct_read.clone().filter(|_| is_simple)?;
    let plan = plan::before_reading(skill, requester, input);
    let (profile, now) = (&skill.profile, Timestamp::now());
    let question = Question { skill: profile, requester, plan: &plan, target_names: None, now };
    let permit = question.ask(gate.rules().policy.as_deref());
    let may_run = permit.seats.as_ref().is_ok_and(|seats| seats.is_empty());
    may_run.then(|| DirectRead { tool, requester: requester.clone(), plan, permit })
}

impl DirectRead {
    /// Returns the tool's own answer, as `{"result": …}` or `{"error": …}`; or else, in words, why
    /// there is none to give.
    pub async fn run(
        mut self,
        gate: &Gate,
        skill: &Skill,
        context: &CallContext,
    ) -> Result<Result<Value, String>, StoreError> {
        // With no facts to read, this only fills in the arguments.
        if let Err(ending) = skill.action.plan(&*skill.backend, &mut self.plan, &[]).await {
            return Ok(Err(ending.text));
        }
        let context = skill.context_of(&self.plan, &gate.secrets, context.clone());
        // The record is written while the tool works. It comes first, so that it is written even if
        // the caller hangs up.
        let record = [self.audit_record(gate, skill)];
        let (audited, read) = tokio::join!(
            biased;
            gate.store().write_records(&[], &record),
            skill.backend.read_for(&self.tool, self.plan.arguments.clone(), &context),
        );
        audited?;
        gate.metrics.count_read(skill.id());
        Ok(self.answer(gate, skill, read).await)
    }

    fn audit_record(&self, gate: &Gate, skill: &Skill) -> Value {
        let Self { requester, plan, permit, .. } = self;
        let key = &gate.storage.key;
        // A plain digest would let anyone test a guess at a secret.
        let input_digest = match skill.profile.has_secrets {
            true => keyed_digest(key, "input", &plan.input),
            false => digest::of(&plan.input),
        };
        let details = json!({
            "person": requester.person(),
            "skill": plan.skill,
            "target": plan.target.as_ref().map(|target| gate.secrets.scrub_text(target)),
            "server": plan.server,
            "tool": plan.tool,
            "inputDigest": input_digest,
            "policy": permit.version,
            "rules": permit.rules,
        });
        let record = AuditRecord::new(Kind::Read, Timestamp::now(), details);
        record.by(requester.name()).in_tenant(requester.tenant()).without_task(key)
    }

    async fn answer(
        &self,
        gate: &Gate,
        skill: &Skill,
        read: Result<Output, CallError>,
    ) -> Result<Value, String> {
        let secrets = skill.secrets_of(&self.plan, &gate.secrets);
        let in_words = |ending| end::status_message(&ending, &secrets).text();
        let answer = match read {
            Ok(output) => {
                output.into_whole().ok_or_else(|| result::withheld(result::UNREADABLE))?
            }
            Err(CallError::Failed(error)) => {
                let own = match error.answer {
                    Some(answer) => result::checked_error(gate, skill, answer).await,
                    None => None,
                };
                return own.ok_or_else(|| in_words(tool_error(&error.text)));
            }
            Err(unanswered) => return Err(format!("{}.", Ending::from(unanswered).text)),
        };
        let answered = Answered { plan: &self.plan, answer, called_at: Timestamp::default() };
        let followed = skill.action.follow(&*skill.backend, answered, &Unheard).await;
        let checked =
            result::check(gate, skill, secrets.clone(), followed.map_err(in_words)?).await;
        let result = checked.map_err(|why| result::withheld(&why))?.result;
        result::inspect_json(gate, &result).await.map_err(|why| result::withheld(&why))?;
        Ok(Value::Object([("result".into(), result)].into_iter().collect()))
    }
}

/// A read has no task to report to.
struct Unheard;

#[async_trait::async_trait]
impl Reporter for Unheard {
    async fn report(&self, _: String) {}
}
