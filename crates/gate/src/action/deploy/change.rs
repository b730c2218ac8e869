//! A change to a service: an exact from → to, which is done only once it is live.

use std::time::Duration;

use async_trait::async_trait;
use countersign_engine::Turn;
use countersign_protocol::{Timestamp, json};
use serde_json::{Map, Value, json};

use super::facts::{self, Facts, Planned};
use super::platform::{Call, Job, Platform, Progress};
use super::{object, release, restart, rollback, scale, service};
use crate::Plan;
use crate::action::{Action, Offer, Spellings, tool_error};
use crate::ending::{Ending, Reason};
use crate::mcp::{CallError, Mcp, Output};
use crate::settings::PlatformAction;
use crate::target::History;

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);

pub(super) struct Change {
    pub offer: Offer,
    pub action: PlatformAction,
    pub platform: Box<dyn Platform>,
    pub ready_timeout: Duration,
}

/// What one kind of change plans.
pub(super) struct Draft {
    pub summary: String,
    /// These go before the call's own.
    pub warnings: Vec<String>,
    /// Less the state, which is the call's.
    pub facts: Facts,
    pub call: Call,
}

pub(super) fn result_schema() -> Value {
    let text = json!({ "type": "string" });
    json!({
        "type": "object",
        "properties": { "jobId": text, "service": text, "fromRevision": text, "revision": text, "completedAt": { "type": "string", "format": "date-time" } },
        "required": ["jobId", "service", "fromRevision", "revision", "completedAt"],
    })
}

fn result(Planned { action, plan, facts }: Planned, job: &Job, made: String) -> Value {
    let revision = if action == PlatformAction::Rollback { facts.to.revision } else { made };
    let mut result = json!({ "jobId": job.id, "service": service(plan), "fromRevision": facts.from.revision, "revision": revision, "completedAt": Timestamp::now() });
    if let Some(replicas) = facts.replicas {
        result["replicas"] = replicas.to.into();
    }
    result
}

#[async_trait]
impl Action for Change {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn target(&self, input: &Value) -> Option<String> {
        super::target(input)
    }

    fn check_input(&self, input: &Value) -> Result<(), String> {
        if self.action == PlatformAction::Release { release::check_input(input) } else { Ok(()) }
    }

    async fn try_reading(&self, mcp: &Mcp) -> Result<(), CallError> {
        self.platform.try_reading(mcp).await
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    fn spelled_in(&self) -> Option<&'static str> {
        self.platform.spelled_in()
    }

    async fn spellings(&self, mcp: &Mcp, target: &str) -> Result<Option<Spellings>, Ending> {
        Ok(self.platform.spellings(mcp, target).await?)
    }

    fn known_facts(&self) -> Map<String, Value> {
        facts::configured(&*self.platform)
    }

    async fn plan(&self, mcp: &Mcp, plan: &mut Plan, history: &History) -> Result<(), Ending> {
        let (platform, name) = (&*self.platform, service(plan).to_owned());
        let survey = platform.survey(mcp, &name, &mut plan.facts).await?;
        let Draft { summary, warnings, facts, call } = match self.action {
            PlatformAction::Release => release::plan(platform, plan, &survey, history)?,
            PlatformAction::Restart => restart::plan(platform, plan, &survey),
            PlatformAction::Scale => scale::plan(platform, plan, &survey)?,
            _ => rollback::plan(platform, plan, &survey, history)?,
        };
        (plan.summary, plan.warnings) = (summary, [warnings, call.warnings].concat());
        // An id tells an approver nothing, so a requester could hide a service behind one.
        plan.warnings.extend(survey.name.map(|known| format!("{name} is the service {known}.")));
        (plan.tool, plan.arguments) = (call.tool.into(), object(call.arguments));
        plan.facts.extend(object(json::to_value(&Facts { state: call.state, ..facts })));
        plan.facts.extend(call.facts);
        Ok(())
    }

    fn hide_from_requester(&self, plan: &mut Plan) {
        self.platform.hide(plan);
    }

    fn preconditions(&self, plan: &Plan) -> Value {
        self.platform.precondition(Planned::new(self.action, plan).facts.state)
    }

    async fn recheck(&self, mcp: &Mcp, plan: &Plan) -> Result<(), Ending> {
        if self.platform.is_unchanged(mcp, &Planned::new(self.action, plan)).await? {
            return Ok(());
        }
        Err(Ending::new(
            Reason::PlanStale,
            format!(
                "{} has been changed since the plan was made; ask again for a new plan",
                service(plan)
            ),
        ))
    }

    fn can_reconcile(&self) -> bool {
        true
    }

    async fn reconcile(&self, mcp: &Mcp, plan: &Plan) -> Option<Value> {
        let job = self.platform.find_job(mcp, &Planned::new(self.action, plan), None).await.ok()?;
        job.map(|_| Output::reconciled())
    }

    fn rolls_out(&self) -> bool {
        true
    }

    /// A rollback is the cure for a bad rollout, and a scale leaves a rollout as it is.
    fn overtakes(&self) -> bool {
        matches!(self.action, PlatformAction::Rollback | PlatformAction::Scale)
    }

    async fn follow(
        &self,
        mcp: &Mcp,
        plan: &Plan,
        answer: Value,
        called_at: Timestamp,
        turn: &Turn,
    ) -> Result<Value, Ending> {
        let (planned, answer) = (Planned::new(self.action, plan), Output::from_value(answer));
        let (change, deadline) = (planned.noun(), called_at + self.ready_timeout);
        let (mut job, mut said, mut pause) = (None, String::new(), FIRST_POLL);
        loop {
            if job.is_none() {
                job = self.platform.find_job(mcp, &planned, Some(&answer)).await.ok().flatten();
            }
            let progress = match &job {
                Some(job) => self.platform.progress(mcp, &planned, job).await.ok(),
                None => None,
            };
            let (reason, text) = match progress.zip(job.as_ref()) {
                Some((Progress::Live(made), job)) => return Ok(result(planned, job, made)),
                Some((Progress::Ended(reason, text), _)) => {
                    return Err(Ending::after_call(reason, text));
                }
                Some((Progress::Queued, _)) => {
                    (Reason::ReleaseQueued, format!("the {change} is queued, and may yet run"))
                }
                Some((Progress::Rolling(detail), _)) => {
                    (Reason::ReleaseNotReady, format!("the release is not ready: {detail}"))
                }
                None => (
                    Reason::OutcomeUnknown,
                    format!("the platform does not show how the {change} is going"),
                ),
            };
            if Timestamp::now() >= deadline {
                return Err(Ending::after_call(
                    reason,
                    format!("After {:?}, {text}", self.ready_timeout),
                ));
            }
            if said != text {
                let news =
                    format!("The call was made, and {text}. The gate waits until {deadline}.");
                // The turn cannot be stopped after its intent, so this cannot fail.
                let _ = turn.progress(news).await;
                said = text;
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
        }
    }

    /// An error can come after the change was made, as when `kubectl` loses its own answer.
    async fn explain_error(&self, mcp: &Mcp, plan: &Plan, error: String) -> Ending {
        let planned = Planned::new(self.action, plan);
        let (change, error) = (planned.noun(), self.platform.publishable_error(error));
        match self.platform.find_job(mcp, &planned, None).await {
            Ok(None) => Ending {
                may_still_land: true,
                ..tool_error(&format!("{error}. The platform shows no {change} so far"))
            },
            Ok(Some(_)) => Ending::unknown(format!(
                "The tool reported an error, yet the platform shows the {change}: {error}"
            )),
            Err(_) => Ending::unknown(format!(
                "The tool reported an error, and the platform cannot be read: {error}"
            )),
        }
    }

    fn abandons(&self, plan: &Plan) -> Option<String> {
        (self.action == PlatformAction::Rollback)
            .then(|| Planned::new(self.action, plan).facts.from.identity)
    }
}
