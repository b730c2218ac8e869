//! Trying a policy without letting it act: `policy check`, `policy explain` and `policy replay`.

use countersign_engine::gate_api::store::StoreError;
use countersign_protocol::{Message, Metadata, Part, Timestamp};
use countersign_trust::Identity;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::action::message::input_of;
use crate::evidence::audit::{Kind, Progress, Recent};
use crate::gate::Gate;
use crate::model::{Ending, GrantCitation, GrantLimit, Plan};
use crate::records::{self, payload};
use crate::request::plan::{self, Planner};
use crate::request::read::{self, Request};
use crate::rules::policy::{Finding, Forecast, PolicyAnswer, Question};
use crate::rules::{Case, Grounds, Hold, Rulebook, Seats, granting, ruling};

/// What a request would get.
#[derive(Debug, Serialize)]
pub struct TrialRuling {
    /// `run`, `wait` or `reject`.
    pub outcome: &'static str,
    /// The seats that it waits for, or the reason code.
    pub detail: String,
    pub rules: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub summary: String,
    #[serde(flatten)]
    pub ruling: TrialRuling,
    /// Why it is rejected, in words.
    pub why: Option<String>,
    pub holds: Vec<Hold>,
    pub shadow: bool,
    /// The time that the policy was given, and that time in its zone if it reads the time at all.
    pub at: Timestamp,
    pub local_time: Option<String>,
    /// The grant that would serve it, and the most that its approvers could grant.
    pub grant: Option<GrantCitation>,
    pub grant_limit: Option<GrantLimit>,
}

/// A past request on which the policy under trial differs from the one that ruled on it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub task_id: String,
    pub at: Timestamp,
    pub requester: String,
    pub summary: String,
    pub was: TrialRuling,
    pub now: TrialRuling,
}

#[derive(Debug, Default, Serialize)]
pub struct Replay {
    pub requests: u64,
    /// Those that no policy ruled on, whose skill is gone, or that need facts which were never
    /// read.
    pub skipped: u64,
    pub differences: Vec<Difference>,
}

impl TrialRuling {
    pub(super) fn new(seats: &Result<Seats, Ending>, rules: Vec<String>) -> Self {
        match seats {
            Ok(seats) => Self::permitted(seats.to_string(), rules),
            Err(ending) => Self { outcome: "reject", detail: ending.reason.code(), rules },
        }
    }

    fn permitted(seats: String, rules: Vec<String>) -> Self {
        Self { outcome: if seats.is_empty() { "run" } else { "wait" }, detail: seats, rules }
    }
}

impl Gate {
    pub fn check_policy(&self) -> Vec<Finding> {
        let rules = self.rules();
        rules.policy.iter().flat_map(|policy| policy.check(&rules.skills)).collect()
    }

    /// Plans a request as the gate would, and says what the policy and the guards make of it. The
    /// facts are read now, unless they are given. `now` may be any time. Nothing is stored.
    pub async fn explain(
        &self,
        requester: &Identity,
        request: Value,
        facts: Option<Map<String, Value>>,
        now: Timestamp,
    ) -> Result<Explanation, String> {
        let fronted = request["skill"].as_str().and_then(|name| self.fronted.get(name));
        let Request { skill, input, claims, .. } = match fronted {
            Some(fronted) => Request {
                skill: fronted.skill.clone(),
                input: message_input(&request["input"])?,
                claims: Default::default(),
                arguments: Default::default(),
            },
            None => read::request(self, requester, &Message::from(request), &Metadata::new())
                .map_err(|correction| correction.text())?,
        };
        let skill = &*skill;
        skill.require_scope(requester).map_err(|error| error.to_string())?;
        let mut plan = plan::before_reading(skill, requester, input);
        let mut target_names = None;
        let no_plan = |ending: Ending, plan: &Plan| {
            let why = skill.secrets_of(plan, &self.secrets).scrub_text(&ending.text);
            format!("no plan can be made: {why}")
        };
        if let Some(facts) = facts {
            plan.facts.extend(facts);
            plan.summary = format!("{} with the facts given", skill.id());
        } else {
            let names = plan::read_target_names(skill, plan.target.as_deref()).await;
            target_names = names.map_err(|ending| no_plan(ending, &plan))?;
            let target = self.read_target(skill, &plan, target_names.as_ref()).await;
            let abandoned = target.map_err(|error| error.to_string())?.history.abandoned;
            let planned = skill.action.plan(&*skill.backend, &mut plan, &abandoned).await;
            planned.map_err(|ending| no_plan(ending, &plan))?;
            plan::pin_tool_schema(skill, &mut plan).await;
        }

        let (case, _) = Planner { gate: self, skill, requester, claims, now }.open_case(&plan);
        let mut case = Case { target_names, ..case };
        let (rules, target_names) = (self.rules(), case.target_names.as_ref());
        let question =
            Question { skill: &skill.profile, requester, plan: &plan, target_names, now };
        let answer = question.ask(rules.policy.as_deref());
        let guards = self.read_guards(&case, &plan).await.map_err(|error| error.to_string())?;
        let open = ruling::open_seats(&rules, &mut case, answer, &guards.usage(), now);
        let timed = rules.policy.as_ref().filter(|policy| policy.reads_time());
        Ok(Explanation {
            at: now,
            local_time: timed.and_then(|policy| local_time(now, policy.time_zone())),
            grant: case.grant.as_ref().map(|grant| grant.citation()),
            grant_limit: granting::limit(&case),
            summary: case.outline.summary,
            ruling: TrialRuling::new(&open, case.grounds.rules),
            why: open.err().map(|ending| ending.text),
            holds: case.holds,
            shadow: skill.shadow,
        })
    }

    /// Asks the policy about each task's last plan, with the groups, the facts and the time of its
    /// last ruling.
    pub async fn replay(
        &self,
        since: Option<Timestamp>,
        progress: Progress<'_>,
    ) -> Result<Replay, StoreError> {
        let store = self.store();
        let mut plans = Recent::new(store, Kind::Plan, None, since);
        let mut replay = Replay::default();
        while let Some(page) = plans.next_page().await? {
            for record in page {
                let task_id = record.task_id.as_deref().unwrap_or_default();
                let Some(head) = store.head(task_id).await? else { continue };
                let case = records::case::load(store, &head).await?;
                if let Some(case) = case.filter(|case| case.digest == record.detail("digest")) {
                    let exact = match payload::load(store, &case).await {
                        Err(StoreError::RecordChanged) => None,
                        loaded => payload::exact_plan(&self.storage.key, &loaded?).ok(),
                    };
                    let answer = exact.and_then(|exact| ask_again(&self.rules(), &case, &exact));
                    replay.add(case, answer);
                }
            }
            progress(plans.share_read);
        }
        Ok(replay)
    }
}

/// Such as "Fri 2026-03-27 16:00 CET".
pub(super) fn local_time(at: Timestamp, zone: &TimeZone) -> Option<String> {
    let zoned =
        jiff::Timestamp::from_millisecond(at.as_millis()).ok()?.to_zoned_datetime(zone.clone());
    Some(zoned.strftime("%a %F %R %Z").to_string())
}

/// The input that the policy gets for a message to a fronted agent, as a trial describes it.
pub(super) fn message_input(input: &Value) -> Result<Value, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Described {
        text: Option<String>,
        data: Option<Value>,
        question: Option<String>,
    }
    let Described { text, data, question } = Described::deserialize(input)
        .map_err(|error| format!("an agent's `input` has `text`, `data` or `question`: {error}"))?;
    let message = Message::new(text.map(Part::text).into_iter().chain(data.map(Part::data)));
    Ok(input_of(&message, &Metadata::new(), question))
}

/// What the policy says of a past request. `None` if that cannot be known.
fn ask_again(rules: &Rulebook, case: &Case, plan: &Plan) -> Option<PolicyAnswer> {
    let skill =
        rules.skills.get(&case.outline.skill).filter(|_| !case.grounds.version.is_empty())?;
    let (requester, target_names) = (&case.requester, case.target_names.as_ref());
    let now = case.grounds.at.or(case.called_at).unwrap_or(case.outline.created_at);
    let question = Question { skill, requester, plan, target_names, now };
    let policy = rules.policy.as_deref();
    if !case.grounds.rejected_before_facts {
        return Some(question.ask(policy));
    }
    match question.forecast(policy) {
        Forecast::Rejects(answer) => Some(*answer),
        Forecast::Permits => Some(question.ask(policy)).filter(|answer| answer.seats.is_ok()),
        Forecast::Depends => None,
    }
}

impl Replay {
    fn add(&mut self, case: Case, answer: Option<PolicyAnswer>) {
        self.requests += 1;
        let Some(answer) = answer else { return self.skipped += 1 };
        let now = TrialRuling::new(&answer.seats, answer.rules);
        let Grounds { seats, rejected, rules, .. } = case.grounds;
        let was = match rejected {
            None => TrialRuling::permitted(seats, rules),
            Some(code) => TrialRuling { outcome: "reject", detail: code, rules },
        };
        if (was.outcome, &was.detail) != (now.outcome, &now.detail) {
            let Plan { task_id, created_at: at, requester, summary, .. } = case.outline;
            self.differences.push(Difference { task_id, at, requester, summary, was, now });
        }
    }
}
