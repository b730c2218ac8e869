//! The deploy skills, apart from any platform.

mod bex;
mod change;
mod choice;
pub(crate) mod kubernetes;
mod logs;
mod release;
mod rollback;
mod status;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::change::Change;
use self::choice::{Health, Release};
use self::logs::Logs;
use super::schema::closed;
use super::{Action, Offer, find_tool};
use crate::Plan;
use crate::ending::{Ending, Reason};
use crate::mcp::{CallError, Mcp, Output, Tool};
use crate::settings::{self, Mistake, PlatformAction, Skill};

const DEFAULT_READY_TIMEOUT: Duration = Duration::from_secs(600);

/// What is particular to one platform.
#[async_trait]
trait Platform: Send + Sync {
    /// The tool that an action's plan calls, then those that it reads.
    fn tools(&self, action: PlatformAction) -> &'static [&'static str];

    fn namespace(&self) -> &str {
        ""
    }

    /// The schemas of the members of an action's input that only this platform has.
    fn more_input(&self, action: PlatformAction) -> Value;

    /// Masks what only approvers should see in the call's arguments.
    fn hide(&self, _arguments: &mut Map<String, Value>) {}

    /// Makes a read that needs the credential, and names no service.
    async fn try_reading(&self, mcp: &Mcp) -> Result<(), CallError>;

    /// The arguments of the read with which a survey begins.
    fn look(&self, service: &str) -> Value;

    /// Goes on from the answer to that read.
    async fn survey_from(
        &self,
        mcp: &Mcp,
        service: &str,
        seen: Output,
    ) -> Result<Survey, CallError>;

    async fn survey(&self, mcp: &Mcp, service: &str) -> Result<Survey, CallError> {
        let seen =
            mcp.read(self.tools(PlatformAction::Status)[0], object(self.look(service))).await?;
        self.survey_from(mcp, service, seen).await
    }

    /// The release that the input asks for, and the arguments of the call that makes it.
    fn release(&self, survey: &Survey, input: &Value) -> Result<(Release, Value), Ending>;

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

    /// The arguments of the call that reads the last `lines` lines.
    fn ask_for_logs(&self, input: &Value, lines: usize) -> Value;

    fn read_logs(&self, answer: &Value) -> Logs;
}

struct Survey {
    state: Value,
    current: Release,
    condition: (Condition, String),
    /// The platform's own record of the service.
    source: Value,
    /// Newest first.
    earlier: Vec<(Release, Health)>,
    /// Those that never became live, where `earlier` leaves them out.
    failed: Vec<Release>,
    /// For each of `earlier`, the arguments of the call that returns to it.
    calls: Vec<Value>,
    /// The revisions that a rollback is already on its way to.
    under_way: Vec<String>,
    /// What the approvers of any change should know.
    warnings: Vec<String>,
}

/// How the current release stands, by the platform's own checks.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Condition {
    Healthy,
    Deploying,
    Unhealthy,
}

enum Progress {
    Queued,
    Rolling(String),
    /// With the platform's name for the release.
    Live(String),
    Ended(Reason, String),
}

/// The facts of a rollback or a release. This is a stored format, and policies read it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Facts {
    from: Release,
    /// A new release has no revision yet.
    to: Release,
    /// Set for a rollback alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    why_healthy: Option<String>,
    /// The precondition.
    state: Value,
}

impl Facts {
    fn is_rollback(&self) -> bool {
        self.why_healthy.is_some()
    }

    fn noun(&self) -> &'static str {
        if self.is_rollback() { "rollback" } else { "deploy" }
    }

    fn schema(mut more: Value) -> Value {
        let text = json!({ "type": "string" });
        let release = closed(json!({ "revision": text, "identity": text, "image": text }));
        (more["from"], more["to"], more["state"]) = (release.clone(), release, json!({}));
        closed(more)
    }
}

pub(super) fn prepare(
    id: &str,
    skill: &Skill,
    platform: settings::Platform,
    catalog: &[Tool],
) -> Result<Box<dyn Action>, Mistake> {
    let named = || serde_json::from_value(id.strip_prefix("deploy.")?.into()).ok();
    let action = skill.action.or_else(named).ok_or_else(|| {
        Mistake::new(
            &[],
            "the skill does not say what it does on the platform",
            "set `action` to \"status\", \"logs\", \"release\" or \"rollback\"",
        )
    })?;
    let platform: Box<dyn Platform> = match (platform, &skill.namespace) {
        (settings::Platform::Kubernetes, namespace) => Box::new(kubernetes::Kubernetes {
            namespace: namespace.clone().unwrap_or("default".into()),
        }),
        (settings::Platform::Bex, None) => Box::new(bex::Bex),
        (settings::Platform::Bex, Some(_)) => {
            return Err(Mistake::new(&["namespace"], "bex has no namespaces", "remove it"));
        }
    };
    for tool in platform.tools(action) {
        find_tool(catalog, tool, &["platform"]).map_err(|it| Mistake {
            advice: "check that `mcp` names this platform's MCP server".into(),
            ..it
        })?;
    }
    let ready_timeout = skill.ready_timeout.map_or(DEFAULT_READY_TIMEOUT, |it| it.0);
    let within =
        skill.namespace.as_ref().map(|it| format!(", in the namespace {it}")).unwrap_or_default();
    let described = |offer: Offer| Offer {
        description: skill.description.clone().unwrap_or(offer.description + &within),
        ..offer
    };
    Ok(match action {
        PlatformAction::Rollback | PlatformAction::Release if skill.read_only => {
            return Err(Mistake::new(
                &["read_only"],
                "this skill changes a service",
                "remove `read_only`; a policy can let it run with no approval",
            ));
        }
        PlatformAction::Status | PlatformAction::Logs if skill.ready_timeout.is_some() => {
            return Err(Mistake::new(
                &["ready_timeout"],
                "this skill waits for no release",
                "remove it",
            ));
        }
        PlatformAction::Rollback => Box::new(Change {
            offer: described(rollback::offer()),
            action,
            platform,
            ready_timeout,
        }),
        PlatformAction::Release => Box::new(Change {
            offer: described(release::offer(&*platform)),
            action,
            platform,
            ready_timeout,
        }),
        PlatformAction::Status => {
            Box::new(status::Status { offer: described(status::offer()), platform })
        }
        PlatformAction::Logs => {
            Box::new(logs::ReadLogs { offer: described(logs::offer(&*platform)), platform })
        }
    })
}

/// The schema of an input that names a service, and may have the members in `more`.
fn input_schema(more: impl IntoIterator<Item = Value>) -> Value {
    let service = json!({ "type": "string", "pattern": "^[a-z0-9][a-z0-9.-]*$", "maxLength": 253, "examples": ["app-x"] });
    let properties: Map<_, _> =
        [json!({ "service": service })].into_iter().chain(more).flat_map(object).collect();
    json!({ "type": "object", "properties": properties, "required": ["service"], "additionalProperties": false })
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(members) = value { members } else { Map::new() }
}

fn target(input: &Value) -> Option<String> {
    input["service"].as_str().map(Into::into)
}

fn service(plan: &Plan) -> &str {
    plan.target.as_deref().unwrap_or_default()
}
