//! Trying a policy without letting it act.

use countersign_engine::store::StoreError;
use countersign_protocol::{Message, Metadata, Timestamp};
use countersign_trust::Identity;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::approval;
use crate::audit::{Kind, Recent};
use crate::case::{Case, Verdict};
use crate::ending::Ending;
use crate::guard::Guards;
use crate::payload::Payload;
use crate::policy::{Judgement, Outlook, Question};
use crate::request::Request;
use crate::target::Target;
use crate::{Finding, Gate, Hold, Plan, planning};

/// What a request gets.
#[derive(Debug, Serialize)]
pub struct Answer {
    /// `run`, `wait` or `reject`.
    pub outcome: &'static str,
    /// The seats that it waits for, or the reason's code.
    pub detail: String,
    pub rules: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub summary: String,
    #[serde(flatten)]
    pub answer: Answer,
    /// Why it is rejected, in words.
    pub why: Option<String>,
    pub holds: Vec<Hold>,
    pub shadow: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub task_id: String,
    pub at: Timestamp,
    pub requester: String,
    pub summary: String,
    pub was: Answer,
    pub now: Answer,
}

#[derive(Debug, Default, Serialize)]
pub struct Replay {
    pub requests: u64,
    /// Those that the policy never ruled on, whose skill is gone, or that need facts never read.
    pub skipped: u64,
    pub differences: Vec<Difference>,
}

impl Answer {
    fn rejected(ending: &Ending, rules: Vec<String>) -> Self {
        Self { outcome: "reject", detail: ending.reason.code(), rules }
    }

    fn seated(seats: String, rules: Vec<String>) -> Self {
        Self { outcome: if seats.is_empty() { "run" } else { "wait" }, detail: seats, rules }
    }
}

impl Gate {
    pub fn check_policy(&self) -> Vec<Finding> {
        self.rules().policy.iter().flat_map(|it| it.check(&self.skills)).collect()
    }

    /// Plans a request as the gate would, with the facts read now unless they are given, and says
    /// what the policy and the guards make of it. Nothing is stored.
    pub async fn explain(
        &self,
        requester: &Identity,
        request: Value,
        facts: Option<Map<String, Value>>,
    ) -> Result<Explanation, String> {
        let read = Request::read(self, &Message::from(request), &Metadata::new());
        let (skill, input, claims) = read.check(self, requester).map_err(|it| it.text())?;
        requester.require_scope(&skill.scope()).map_err(|it| it.to_string())?;
        let (mut plan, mut spellings) = (planning::outline(skill, requester, input), None);
        let unplanned = |ending: Ending, plan: &Plan| {
            let why = skill.secrets_of(plan, &self.secrets).scrub_text(&ending.text);
            format!("no plan can be made: {why}")
        };
        if let Some(facts) = facts {
            plan.facts.extend(facts);
            plan.summary = format!("{} with the facts given", skill.id);
        } else {
            let spelled = planning::spell(skill, plan.target.as_deref()).await;
            spellings = spelled.map_err(|ending| unplanned(ending, &plan))?;
            let target = Target::read(self, skill, &plan, spellings.as_ref()).await;
            let history = target.map_err(|it| it.to_string())?.history;
            let planned = skill.action.plan(&skill.mcp, &mut plan, &history).await;
            planned.map_err(|ending| unplanned(ending, &plan))?;
        }
        let question = Question { skill, requester, plan: &plan, spellings: spellings.as_ref() };
        let judgement = question.judge(self.rules().policy.as_ref());
        let mut case =
            Case { spellings, ..Case::new(self, skill, &plan, requester.clone(), claims).0 };
        let guards = Guards::read(self, &case, &plan).await.map_err(|it| it.to_string())?;
        let open = approval::open_seats(self, &mut case, judgement, &guards, Timestamp::now());
        let (answer, why) = match open {
            Ok(seats) => (Answer::seated(seats.to_string(), case.verdict.rules), None),
            Err(ending) => (Answer::rejected(&ending, case.verdict.rules), Some(ending.text)),
        };
        Ok(Explanation {
            summary: case.outline.summary,
            answer,
            why,
            holds: case.holds,
            shadow: skill.shadow,
        })
    }

    /// Judges each task's last plan again, with the requester's groups and the facts of the time.
    pub async fn replay(&self, since: Option<Timestamp>) -> Result<Replay, StoreError> {
        let store = &self.storage.store;
        let (mut plans, mut replay) =
            (Recent::new(&**store, Kind::Plan, None, since), Replay::default());
        while let Some(page) = plans.next_page().await? {
            for record in page {
                let Some(head) = store.head(record.task_id.as_deref().unwrap_or_default()).await?
                else {
                    continue;
                };
                let case = Case::load(self, &head).await?;
                if let Some(case) = case.filter(|it| it.digest == record.detail("digest")) {
                    let exact = match Payload::load(&**store, &case).await {
                        Err(StoreError::RecordChanged) => None,
                        payload => payload?.exact(self).ok(),
                    };
                    replay.judge(self, case, exact);
                }
            }
        }
        Ok(replay)
    }
}

impl Replay {
    fn judge(&mut self, gate: &Gate, case: Case, exact: Option<Plan>) {
        self.requests += 1;
        let (Some(skill), Some(plan), false) =
            (gate.skills.get(&case.outline.skill), &exact, case.verdict.version.is_empty())
        else {
            return self.skipped += 1;
        };
        let (requester, spellings, rules) =
            (&case.requester, case.spellings.as_ref(), gate.rules());
        let (question, policy) =
            (Question { skill, requester, plan, spellings }, rules.policy.as_ref());
        let judgement = match case.verdict.unread.then(|| question.foresee(policy)) {
            None => Some(question.judge(policy)),
            Some(Outlook::Rejects(judgement)) => Some(judgement),
            Some(Outlook::Permits) => Some(question.judge(policy)).filter(|it| it.seats.is_ok()),
            Some(Outlook::Depends) => None,
        };
        let Some(Judgement { seats, rules, .. }) = judgement else { return self.skipped += 1 };
        let now = match seats {
            Ok(seats) => Answer::seated(seats.to_string(), rules),
            Err(ending) => Answer::rejected(&ending, rules),
        };
        let Verdict { seats, rejected, rules, .. } = case.verdict;
        let was = match rejected {
            None => Answer::seated(seats, rules),
            Some(code) => Answer { outcome: "reject", detail: code, rules },
        };
        if (was.outcome, &was.detail) != (now.outcome, &now.detail) {
            let plan = case.outline;
            self.differences.push(Difference {
                task_id: plan.task_id,
                at: plan.created_at,
                requester: plan.requester,
                summary: plan.summary,
                was,
                now,
            });
        }
    }
}
