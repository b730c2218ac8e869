//! From a request to a plan, reading no more than the policy needs and telling no more than it allows.
//!
//! The policy is asked before each read. While its answer depends on what is read, the requester may
//! have no right to know anything of the target, so every way of failing looks like a denial.

use countersign_protocol::Timestamp;
use countersign_trust::Identity;
use serde_json::Value;

use crate::action::Spellings;
use crate::case::{Case, Verdict};
use crate::ending::Ending;
use crate::mcp::Listing;
use crate::payload::Payload;
use crate::policy::{self, Judgement, Outlook, Question};
use crate::skill::Skill;
use crate::stop::Stop;
use crate::target::Target;
use crate::{Claims, Gate, Plan};

pub(crate) enum Planned {
    /// The policy permits it. The listing is fresh, for a plan that runs at once.
    Permitted(Case, Payload, Option<Listing>),
    Denied(Case, Ending),
}

/// As much of a plan as needs no reading.
pub(crate) fn outline(skill: &Skill, requester: &Identity, input: Value) -> Plan {
    Plan {
        requester: requester.name().into(),
        tenant: requester.tenant().into(),
        skill: skill.id.clone(),
        target: skill.action.target(&input),
        input,
        server: skill.mcp.name().into(),
        setup: skill.setup.clone(),
        shadow: skill.shadow,
        ..Plan::default()
    }
}

/// Reads the id and the name of the plan's target, where it has both.
pub(crate) async fn spell(
    skill: &Skill,
    target: Option<&str>,
) -> Result<Option<Spellings>, Ending> {
    match target {
        Some(target) => skill.action.spellings(&skill.mcp, target).await,
        None => Ok(None),
    }
}

pub(crate) struct Planner<'a> {
    pub gate: &'a Gate,
    pub skill: &'a Skill,
    pub requester: &'a Identity,
    pub claims: Claims,
}

impl Planner<'_> {
    /// Completes `plan`, which is an [`outline`].
    pub async fn plan(self, plan: &mut Plan) -> Result<Planned, Stop> {
        let (Self { gate, skill, requester, .. }, rules) = (&self, self.gate.rules());
        let policy = rules.policy.as_ref();
        let foresee = |plan: &Plan, spellings: Option<&Spellings>| {
            Question { skill, requester, plan, spellings }.foresee(policy)
        };
        let mut outlook = foresee(plan, None);
        let (mut spellings, mut unread) = (None, Ok(()));
        if !matches!(outlook, Outlook::Rejects(_)) && skill.action.spelled_in().is_some() {
            match spell(skill, plan.target.as_deref()).await {
                Ok(found) => spellings = found,
                // The policy then goes by the one spelling that there is.
                Err(failure) => {
                    let name = plan.target.clone().unwrap_or_default();
                    (spellings, unread) =
                        (Some(Spellings { id: name.clone(), name }), Err(failure));
                }
            }
            outlook = foresee(plan, spellings.as_ref());
        }
        let is_permitted = match outlook {
            Outlook::Rejects(judgement) => {
                return Ok(self.deny(plan, spellings, judgement, Told::Why));
            }
            Outlook::Permits => true,
            Outlook::Depends => false,
        };

        let target = Target::read(gate, skill, plan, spellings.as_ref()).await?;
        let repeat = target.refuse_repeat(gate, plan, target.changes());
        if is_permitted {
            repeat.clone()?;
        }
        let read = match unread {
            Ok(()) => skill.action.plan(&skill.mcp, plan, &target.history).await,
            failed => failed,
        };
        if !is_permitted {
            let question = Question { skill, requester, plan, spellings: spellings.as_ref() };
            let judgement = match (&read, read.is_err().then(|| question.foresee(policy))) {
                (_, Some(Outlook::Rejects(judgement))) => Some(judgement),
                (Err(failure), Some(Outlook::Depends)) => {
                    Some(Judgement::none(policy, failure.clone()))
                }
                (Err(_), _) => None,
                (Ok(()), _) => Some(question.judge(policy)).filter(|it| it.seats.is_err()),
            };
            if let Some(judgement) = judgement {
                let told = if read.is_ok() { Told::Nothing } else { Told::NothingOfFailedRead };
                return Ok(self.deny(plan, spellings, judgement, told));
            }
        }
        repeat.and(read)?;

        let listing = skill.mcp.pin_tool(plan).await;
        self.date(plan);
        plan.warnings.extend(target.warnings(plan.created_at));
        let (case, payload) = Case::new(gate, skill, plan, self.requester.clone(), self.claims);
        Ok(Planned::Permitted(
            Case { changes_seen: target.changes(), spellings, ..case },
            payload,
            listing,
        ))
    }

    fn date(&self, plan: &mut Plan) {
        plan.created_at = Timestamp::now();
        plan.expires_at = plan.created_at + self.gate.expiry;
    }

    /// The true cause goes in the verdict, and from there to the audit trail.
    fn deny(
        self,
        plan: &mut Plan,
        spellings: Option<Spellings>,
        judgement: Judgement,
        told: Told,
    ) -> Planned {
        let Judgement { seats, rules, version, .. } = judgement;
        let cause = seats.err().unwrap_or_else(policy::denial);
        if told == Told::NothingOfFailedRead {
            let text = self.skill.secrets_of(plan, &self.gate.secrets).scrub_text(&cause.text);
            let words = self.skill.mcp.loggable(&text);
            tracing::warn!(reason = ?cause.reason, cause = ?words, "the policy needs facts that could not be read, so the request is denied");
        }
        self.date(plan);
        let (rejected, unread) = (Some(cause.reason.code()), told != Told::Nothing);
        let verdict = Verdict { version, rules, rejected, unread, ..Verdict::default() };
        let (case, _) =
            Case::denied(self.gate, self.skill, plan, self.requester.clone(), self.claims);
        let ending = if told == Told::Why { cause } else { policy::denial() };
        Planned::Denied(Case { verdict, spellings, ..case }, ending)
    }
}

/// What a denied requester hears.
#[derive(Clone, Copy, PartialEq)]
enum Told {
    /// Whether the policy denied or erred, since no fact was read.
    Why,
    Nothing,
    NothingOfFailedRead,
}
