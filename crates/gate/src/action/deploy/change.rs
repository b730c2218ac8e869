//! A rollback or a release: an exact from → to, which is done only once it is live.

use std::time::Duration;

use async_trait::async_trait;
use countersign_engine::Turn;
use countersign_protocol::{Timestamp, json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Facts, Platform, Progress, object, release, rollback, service};
use crate::Plan;
use crate::action::{Action, Offer, tool_error};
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

pub(super) fn result_schema() -> Value {
    let text = json!({ "type": "string" });
    json!({
        "type": "object",
        "properties": { "jobId": text, "service": text, "fromRevision": text, "revision": text, "completedAt": { "type": "string", "format": "date-time" } },
        "required": ["jobId", "service", "fromRevision", "revision", "completedAt"],
    })
}

/// Facts that cannot be read match no platform's state, so the plan is stale.
fn facts(plan: &Plan) -> Facts {
    Facts::deserialize(&plan.facts).unwrap_or_default()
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

    async fn plan(&self, mcp: &Mcp, plan: &mut Plan, history: &History) -> Result<(), Ending> {
        let survey = self.platform.survey(mcp, service(plan)).await?;
        let facts = match self.action {
            PlatformAction::Release => release::plan(&*self.platform, plan, survey, history)?,
            _ => rollback::plan(plan, survey, history)?,
        };
        (plan.tool, plan.facts) =
            (self.platform.tools(self.action)[0].into(), object(json::to_value(&facts)));
        Ok(())
    }

    fn hide_from_requester(&self, plan: &mut Plan) {
        self.platform.hide(&mut plan.arguments);
    }

    fn preconditions(&self, plan: &Plan) -> Value {
        facts(plan).state
    }

    async fn recheck(&self, mcp: &Mcp, plan: &Plan) -> Result<(), Ending> {
        if self.platform.state(mcp, service(plan)).await? == facts(plan).state {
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
        let job = self.platform.find_job(mcp, service(plan), &facts(plan), None).await.ok()?;
        job.map(|_| Output::reconciled())
    }

    async fn follow(
        &self,
        mcp: &Mcp,
        plan: &Plan,
        answer: Value,
        called_at: Timestamp,
        turn: &Turn,
    ) -> Result<Value, Ending> {
        let (service, facts, answer) = (service(plan), facts(plan), Output::from_value(answer));
        let (mut job, mut said, mut pause) = (None, String::new(), FIRST_POLL);
        loop {
            if job.is_none() {
                job = self
                    .platform
                    .find_job(mcp, service, &facts, Some(&answer))
                    .await
                    .ok()
                    .flatten();
            }
            let progress = match &job {
                Some(job) => self.platform.progress(mcp, service, &facts, job).await.ok(),
                None => None,
            };
            let (reason, text) = match progress {
                Some(Progress::Live(made)) => {
                    let to = if facts.is_rollback() { facts.to.revision } else { made };
                    let from = facts.from.revision;
                    return Ok(
                        json!({ "jobId": job, "service": service, "fromRevision": from, "revision": to, "completedAt": Timestamp::now() }),
                    );
                }
                Some(Progress::Ended(reason, text)) => {
                    return Err(Ending::after_call(reason, text));
                }
                Some(Progress::Queued) => (
                    Reason::ReleaseQueued,
                    format!("the {} is queued, and may yet run", facts.noun()),
                ),
                Some(Progress::Rolling(detail)) => {
                    (Reason::ReleaseNotReady, format!("the release is not ready: {detail}"))
                }
                None => (
                    Reason::OutcomeUnknown,
                    format!("the platform does not show how the {} is going", facts.noun()),
                ),
            };
            if Timestamp::now() >= called_at + self.ready_timeout {
                return Err(Ending::after_call(
                    reason,
                    format!("After {:?}, {text}", self.ready_timeout),
                ));
            }
            if said != text {
                // The turn cannot be stopped after its intent, so this cannot fail.
                let _ = turn.progress(format!("The call was made, and {text}.")).await;
                said = text;
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
        }
    }

    /// An error can come after the change was made, as when `kubectl` loses its own answer.
    async fn explain_error(&self, mcp: &Mcp, plan: &Plan, error: String) -> Ending {
        let facts = facts(plan);
        let change = facts.noun();
        match self.platform.find_job(mcp, service(plan), &facts, None).await {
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
        Some(facts(plan)).filter(Facts::is_rollback).map(|it| it.from.identity)
    }
}
