//! A rollback, apart from any platform: plan an exact from → to, and wait until it is live.

mod bex;
mod choice;
mod kubernetes;

use std::time::Duration;

use async_trait::async_trait;
use countersign_engine::Turn;
use countersign_protocol::{Timestamp, json};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::choice::{Health, Release};
use super::schema::closed;
use super::{Action, Offer, find_tool, tool_error};
use crate::Plan;
use crate::ending::{Ending, Reason};
use crate::mcp::{CallError, Mcp, Output, Tool};
use crate::settings::{self, Mistake, Skill};
use crate::target::History;

const DEFAULT_READY_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);

/// What is particular to one platform.
#[async_trait]
trait Platform: Send + Sync {
    /// The tool that rolls back, then those that read.
    fn tools(&self) -> &'static [&'static str];

    fn namespace(&self) -> &str {
        ""
    }

    /// Masks what only approvers should see in the call's arguments.
    fn hide(&self, _arguments: &mut Map<String, Value>) {}

    async fn survey(&self, mcp: &Mcp, service: &str) -> Result<Survey, CallError>;

    /// A value that changes whenever anything is deployed.
    async fn state(&self, mcp: &Mcp, service: &str) -> Result<Value, CallError>;

    /// The id of the job that carries the plan out, from the call's answer or else by reading.
    async fn find_job(
        &self,
        mcp: &Mcp,
        service: &str,
        facts: &Facts,
        answer: Option<&Output>,
    ) -> Result<Option<String>, CallError>;

    async fn progress(
        &self,
        mcp: &Mcp,
        service: &str,
        facts: &Facts,
        job: &str,
    ) -> Result<Progress, CallError>;
}

struct Survey {
    state: Value,
    current: Release,
    /// Newest first.
    earlier: Vec<(Release, Health)>,
    /// For each of `earlier`, the arguments of the call that returns to it.
    calls: Vec<Value>,
    /// The revisions that a rollback is already on its way to.
    under_way: Vec<String>,
    warnings: Vec<String>,
}

enum Progress {
    Queued,
    Rolling(String),
    Live,
    Ended(Reason, String),
}

/// A rollback plan's facts. This is a stored format, and policies read it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Facts {
    from: Release,
    to: Release,
    why_healthy: String,
    /// The precondition.
    state: Value,
}

struct Rollback {
    offer: Offer,
    platform: Box<dyn Platform>,
    ready_timeout: Duration,
}

pub(super) fn prepare(
    id: &str,
    skill: &Skill,
    platform: settings::Platform,
    catalog: &[Tool],
) -> Result<Box<dyn Action>, Mistake> {
    if skill.action.is_none() && id != "deploy.rollback" {
        return Err(Mistake::new(
            &[],
            "the skill does not say what it does on the platform",
            "add `action = \"rollback\"`",
        ));
    }
    let platform: Box<dyn Platform> = match (platform, &skill.namespace) {
        (settings::Platform::Kubernetes, namespace) => Box::new(kubernetes::Kubernetes {
            namespace: namespace.clone().unwrap_or("default".into()),
        }),
        (settings::Platform::Bex, None) => Box::new(bex::Bex),
        (settings::Platform::Bex, Some(_)) => {
            return Err(Mistake::new(&["namespace"], "bex has no namespaces", "remove it"));
        }
    };
    for tool in platform.tools() {
        find_tool(catalog, tool, &["platform"]).map_err(|it| Mistake {
            advice: "check that `mcp` names this platform's MCP server".into(),
            ..it
        })?;
    }
    let text = json!({ "type": "string" });
    let release = closed(json!({ "revision": text, "identity": text, "image": text }));
    let offer = Offer {
        description: skill.description.clone().unwrap_or(
            "Returns a service to its last healthy release, and waits until that is live".into(),
        ),
        input_schema: json!({
            "type": "object",
            "properties": {
                "service": { "type": "string", "pattern": "^[a-z0-9][a-z0-9.-]*$", "maxLength": 253, "examples": ["app-x"] },
                "revision": { "type": ["string", "integer"], "description": "The release to return to; by default, the last healthy one" },
            },
            "required": ["service"],
            "additionalProperties": false,
        }),
        result_schema: Some(json!({
            "type": "object",
            "properties": { "jobId": text, "service": text, "fromRevision": text, "revision": text, "completedAt": { "type": "string", "format": "date-time" } },
            "required": ["jobId", "service", "fromRevision", "revision", "completedAt"],
        })),
        facts_schema: closed(
            json!({ "from": release, "to": release, "whyHealthy": text, "state": {} }),
        ),
    };
    Ok(Box::new(Rollback {
        offer,
        platform,
        ready_timeout: skill.ready_timeout.map_or(DEFAULT_READY_TIMEOUT, |it| it.0),
    }))
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(members) = value { members } else { Map::new() }
}

fn service(plan: &Plan) -> &str {
    plan.target.as_deref().unwrap_or_default()
}

/// Facts that cannot be read match no platform's state, so the plan is stale.
fn facts(plan: &Plan) -> Facts {
    Facts::deserialize(&plan.facts).unwrap_or_default()
}

#[async_trait]
impl Action for Rollback {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn target(&self, input: &Value) -> Option<String> {
        input["service"].as_str().map(Into::into)
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    async fn plan(&self, mcp: &Mcp, plan: &mut Plan, history: &History) -> Result<(), Ending> {
        let Survey { state, current: from, earlier, mut calls, under_way, warnings } =
            self.platform.survey(mcp, service(plan)).await?;
        let named = plan
            .input
            .get("revision")
            .map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
        let choice = choice::choose(&from, &earlier, &history.abandoned, named.as_deref())?;
        let to = choice.release.clone();
        if under_way.contains(&to.revision) {
            return Err(Ending::new(
                Reason::DuplicateRequest,
                format!(
                    "A rollback to revision {} is already under way on the platform",
                    to.revision
                ),
            ));
        }
        let index = earlier.iter().position(|(release, _)| *release == to).unwrap_or_default();
        plan.summary = format!(
            "Roll back {}: revision {} ({}) → revision {} ({})",
            service(plan),
            from.revision,
            from.image,
            to.revision,
            to.image
        );
        plan.warnings = [choice.warnings, warnings].concat();
        let follows_ours = earlier
            .first()
            .is_some_and(|(previous, _)| history.abandoned.last() == Some(&previous.identity));
        if follows_ours {
            plan.warnings.push(
                "The current release follows a rollback by the gate. This goes further back."
                    .into(),
            );
        }
        (plan.tool, plan.arguments) =
            (self.platform.tools()[0].into(), object(calls.swap_remove(index)));
        plan.facts = object(json::to_value(&Facts { from, to, why_healthy: choice.why, state }));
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
                Some(Progress::Live) => {
                    let (from, to) = (facts.from.revision, facts.to.revision);
                    return Ok(
                        json!({ "jobId": job, "service": service, "fromRevision": from, "revision": to, "completedAt": Timestamp::now() }),
                    );
                }
                Some(Progress::Ended(reason, text)) => {
                    return Err(Ending::after_call(reason, text));
                }
                Some(Progress::Queued) => {
                    (Reason::ReleaseQueued, "the rollback is queued, and may yet run".into())
                }
                Some(Progress::Rolling(detail)) => {
                    (Reason::ReleaseNotReady, format!("the release is not ready: {detail}"))
                }
                None => (
                    Reason::OutcomeUnknown,
                    "the platform does not show how the rollback is going".into(),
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
        match self.platform.find_job(mcp, service(plan), &facts(plan), None).await {
            Ok(None) => Ending {
                may_still_land: true,
                ..tool_error(&format!("{error}. The platform shows no rollback so far"))
            },
            Ok(Some(_)) => Ending::unknown(format!(
                "The tool reported an error, yet the platform shows the rollback: {error}"
            )),
            Err(_) => Ending::unknown(format!(
                "The tool reported an error, and the platform cannot be read: {error}"
            )),
        }
    }

    fn abandons(&self, plan: &Plan) -> Option<String> {
        Some(facts(plan).from.identity)
    }
}
