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
use crate::policy::{self, Judgement, Outlook, Question};
use crate::skill::Skill;
use crate::stop::Stop;
use crate::target::Target;
use crate::{Claims, Gate, Plan, Policy};

/// A request's case, with its plan if the policy permits it, and else its denial.
pub(crate) type Opened = (Case, Result<Permitted, Ending>);

pub(crate) struct Permitted {
    /// The plan as the requester sees it.
    pub shown: Plan,
    /// The server's tools as they were just listed, for a plan that runs at once.
    pub listing: Option<Listing>,
}

/// As much of a plan as needs no reading.
pub(crate) fn outline(skill: &Skill, requester: &Identity, input: Value) -> Plan {
    Plan {
        requester: requester.name().into(),
        tenant: requester.tenant().into(),
        skill: skill.id.clone(),
        target: skill.action.target(&input),
        input,
        facts: skill.action.known_facts(),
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

/// How far the reading of a denied request's facts got.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    NotBegun,
    Failed,
    Done,
}

impl Planner<'_> {
    /// Completes `plan`, which is an [`outline`].
    pub async fn plan(self, plan: &mut Plan) -> Result<Opened, Stop> {
        let (Self { gate, skill, .. }, rules) = (&self, self.gate.rules());
        let policy = rules.policy.as_ref();
        let mut outlook = self.question(plan, &None).foresee(policy);
        let (mut spellings, mut read) = (None, Ok(()));
        if !matches!(outlook, Outlook::Rejects(_)) && skill.action.spelled_in().is_some() {
            // If this read fails, the policy goes by the one spelling that there is.
            spellings = spell(skill, plan.target.as_deref()).await.unwrap_or_else(|failure| {
                read = Err(failure);
                plan.target.clone().map(|name| Spellings { id: name.clone(), name })
            });
            outlook = self.question(plan, &spellings).foresee(policy);
        }
        let is_permitted = match outlook {
            Outlook::Rejects(judgement) => {
                return Ok(self.deny(plan, spellings, judgement, Reading::NotBegun));
            }
            Outlook::Permits => true,
            Outlook::Depends => false,
        };

        let target = Target::read(gate, skill, plan, spellings.as_ref()).await?;
        let repeat = target.refuse_repeat(gate, plan, target.changes());
        if is_permitted {
            repeat.clone()?;
        }
        if read.is_ok() {
            read = skill.action.plan(&skill.mcp, plan, &target.history).await;
        }
        if !is_permitted
            && let Some(judgement) = rejection(self.question(plan, &spellings), policy, &read)
        {
            let reading = if read.is_ok() { Reading::Done } else { Reading::Failed };
            return Ok(self.deny(plan, spellings, judgement, reading));
        }
        repeat.and(read)?;

        let listing = skill.mcp.pin_tool(plan).await;
        self.date(plan);
        plan.warnings.extend(target.warnings(plan.created_at));
        let (case, shown) = Case::new(gate, skill, plan, self.requester.clone(), self.claims);
        Ok((
            Case { changes_seen: target.changes(), spellings, ..case },
            Ok(Permitted { shown, listing }),
        ))
    }

    fn question<'a>(&'a self, plan: &'a Plan, spellings: &'a Option<Spellings>) -> Question<'a> {
        Question {
            skill: self.skill,
            requester: self.requester,
            plan,
            spellings: spellings.as_ref(),
        }
    }

    fn date(&self, plan: &mut Plan) {
        plan.created_at = Timestamp::now();
        plan.expires_at = plan.created_at + self.gate.expiry;
    }

    /// The true cause goes in the verdict, and from there to the audit trail. The requester hears it
    /// only if no fact was read.
    fn deny(
        self,
        plan: &mut Plan,
        spellings: Option<Spellings>,
        judgement: Judgement,
        reading: Reading,
    ) -> Opened {
        let Judgement { seats, rules, version, .. } = judgement;
        let cause = seats.err().unwrap_or_else(policy::denial);
        if reading == Reading::Failed {
            let text = self.skill.secrets_of(plan, &self.gate.secrets).scrub_text(&cause.text);
            let words = self.skill.mcp.loggable(&text);
            tracing::warn!(reason = ?cause.reason, cause = ?words, "the policy needs facts that could not be read, so the request is denied");
        }
        self.date(plan);
        let (rejected, unread) = (Some(cause.reason.code()), reading != Reading::Done);
        let verdict = Verdict { version, rules, rejected, unread, ..Verdict::default() };
        let case = Case::denied(self.gate, self.skill, plan, self.requester.clone(), self.claims);
        let ending = if reading == Reading::NotBegun { cause } else { policy::denial() };
        (Case { verdict, spellings, ..case }, Err(ending))
    }
}

/// Why a request that needed facts is rejected, unless those that were read permit it.
fn rejection(
    question: Question,
    policy: Option<&Policy>,
    read: &Result<(), Ending>,
) -> Option<Judgement> {
    let Err(failure) = read else {
        return Some(question.judge(policy)).filter(|judgement| judgement.seats.is_err());
    };
    match question.foresee(policy) {
        Outlook::Permits => None,
        Outlook::Rejects(judgement) => Some(judgement),
        Outlook::Depends => Some(Judgement::none(policy, failure.clone())),
    }
}
