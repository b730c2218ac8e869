//! A change to a service: an exact from → to, which is done only once it is live.

use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::{Timestamp, json};
use serde_json::{Map, Value, json};

use super::draft::ChangeDraft;
use super::facts;
use super::input::service;
use super::json::object;
use super::planned::{Facts, PlannedChange};
use super::platform::{Job, Platform, Progress};
use super::{release, restart, rollback, scale};
use crate::action::AnyBackend;
use crate::action::{Action, Offer, tool_error};
use crate::action::{Answered, Reporter};
use crate::model::Plan;
use crate::model::TargetNames;
use crate::model::{Ending, Reason};
use crate::settings::PlatformAction;
use countersign_backend::{CallError, Output};

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);

pub(super) struct DeployChange {
    pub offer: Offer,
    pub action: PlatformAction,
    pub platform: Box<dyn Platform>,
    pub ready_timeout: Duration,
}

fn result(PlannedChange { action, plan, facts }: PlannedChange, job: &Job, made: String) -> Value {
    let revision = if action == PlatformAction::Rollback { facts.to.revision } else { made };
    let mut result = json!({ "jobId": job.id, "service": service(plan), "fromRevision": facts.from.revision, "revision": revision, "completedAt": Timestamp::now() });
    if let Some(replicas) = facts.replicas {
        result["replicas"] = replicas.to.into();
    }
    result
}

#[async_trait]
impl Action for DeployChange {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn target(&self, input: &Value) -> Option<String> {
        super::input::target(input)
    }

    fn check_input(&self, input: &Value) -> Result<(), String> {
        if self.action == PlatformAction::Release { release::check_input(input) } else { Ok(()) }
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        self.platform.try_reading(backend).await
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    fn target_argument(&self) -> Option<&'static str> {
        self.platform.target_argument()
    }

    async fn target_names(
        &self,
        backend: &AnyBackend,
        target: &str,
    ) -> Result<Option<TargetNames>, Ending> {
        Ok(self.platform.target_names(backend, target).await?)
    }

    fn known_facts(&self) -> Map<String, Value> {
        facts::configured(&*self.platform)
    }

    async fn plan(
        &self,
        backend: &AnyBackend,
        plan: &mut Plan,
        abandoned: &[String],
    ) -> Result<(), Ending> {
        let (platform, name) = (&*self.platform, service(plan).to_owned());
        let survey = platform.survey(backend, &name, &mut plan.facts).await?;
        let ChangeDraft { summary, warnings, facts, call } = match self.action {
            PlatformAction::Release => release::plan(platform, plan, &survey, abandoned)?,
            PlatformAction::Restart => restart::plan(platform, plan, &survey),
            PlatformAction::Scale => scale::plan(platform, plan, &survey)?,
            _ => rollback::plan(platform, plan, &survey, abandoned)?,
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
        self.platform.precondition(PlannedChange::new(self.action, plan).facts.state)
    }

    async fn recheck(&self, backend: &AnyBackend, plan: &Plan) -> Result<(), Ending> {
        if self.platform.is_unchanged(backend, &PlannedChange::new(self.action, plan)).await? {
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

    async fn reconcile(&self, backend: &AnyBackend, plan: &Plan) -> Option<Value> {
        let job = self
            .platform
            .find_job(backend, &PlannedChange::new(self.action, plan), None)
            .await
            .ok()?;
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
        backend: &AnyBackend,
        Answered { plan, answer, called_at }: Answered<'_>,
        reporter: &dyn Reporter,
    ) -> Result<Value, Ending> {
        let (planned, answer) = (PlannedChange::new(self.action, plan), Output::from_value(answer));
        let (change, deadline) = (planned.noun(), called_at + self.ready_timeout);
        let (mut job, mut said, mut pause) = (None, String::new(), FIRST_POLL);
        loop {
            if job.is_none() {
                job = self.platform.find_job(backend, &planned, Some(&answer)).await.ok().flatten();
            }
            let progress = match &job {
                Some(job) => self.platform.progress(backend, &planned, job).await.ok(),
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
                reporter.report(news).await;
                said = text;
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
        }
    }

    /// An error can come after the change was made, as when `kubectl` loses its own answer.
    async fn explain_error(&self, backend: &AnyBackend, plan: &Plan, error: String) -> Ending {
        let planned = PlannedChange::new(self.action, plan);
        let (change, error) = (planned.noun(), self.platform.publishable_error(error));
        match self.platform.find_job(backend, &planned, None).await {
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
            .then(|| PlannedChange::new(self.action, plan).facts.from.identity)
    }
}
