//! The parts of a request that every channel shows first, in the same words.

use countersign_backend::agent;
use countersign_protocol::Timestamp;
use serde_json::Value;

use super::visible::line;
pub use super::visible::pretty;
use crate::model::{Plan, Reason};

/// The release before or after a change.
pub struct Release {
    pub revision: String,
    pub image: String,
}

/// The releases before and after, if the plan changes a service's release. A restart or a scale
/// does not.
pub fn change(plan: &Plan) -> Option<(Release, Release)> {
    if plan.facts.get("from") == plan.facts.get("to") {
        return None;
    }
    let release = |name| {
        let fact = plan.facts.get(name)?;
        let image = fact["image"].as_str().unwrap_or_default().into();
        let revision = fact["revision"].as_str()?;
        Some(Release { revision: if revision.is_empty() { "new" } else { revision }.into(), image })
    };
    release("from").zip(release("to"))
}

/// The call, as approvers are shown it.
pub struct ExactCall {
    /// The tool, and its backend.
    pub title: String,
    /// Its arguments; or its command line or URL, and then its stdin or body. Only the gate's own
    /// line breaks are in it, and it still has to be escaped.
    pub details: String,
}

pub fn exact_call(plan: &Plan) -> ExactCall {
    let Plan { tool, server, .. } = plan;
    if *tool == agent::TOOL && plan.skill == *server {
        let details = format!("{}\nsent as: {}", pretty(&plan.input), pretty(&plan.arguments));
        return ExactCall { title: format!("A message to the agent {server}"), details };
    }
    let Some(call) = &plan.call else {
        let title = format!("{tool} on the MCP server {server}");
        return ExactCall { title, details: pretty(&plan.arguments) };
    };
    let payload = call.payload().map(|(name, json)| format!("\n{name}: {}", pretty(json)));
    ExactCall {
        title: format!("{tool} on {server}"),
        details: call.line() + &payload.unwrap_or_default(),
    }
}

/// What a plan changes in a pod template or a manifest, as the lines of a diff. Each value is JSON
/// on one line, so that a value with a newline cannot forge a line of the diff.
pub fn difference(plan: &Plan) -> Vec<String> {
    let edits = plan.facts.get("difference").and_then(Value::as_array).into_iter().flatten();
    let lines = edits.filter_map(|edit| {
        let side = |sign, name| Some(format!("{sign} {}", edit.get(name)?));
        Some([Some(line(edit["path"].as_str()?)), side("  -", "from"), side("  +", "to")])
    });
    lines.flatten().flatten().collect()
}

/// Why the policy has rejected a request, given the reason code and the rules that decided. `None`
/// if the code is not the policy's.
pub(crate) fn denial(code: &str, rules: &[String]) -> Option<String> {
    let names = rules.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" and ");
    let (is_denial, is_error) = (Reason::PolicyDenied.code(), Reason::PolicyError.code());
    Some(match rules {
        [] if code == is_denial => "no rule permits it".into(),
        [_] if code == is_denial => format!("the rule {names} forbids it"),
        _ if code == is_denial => format!("the rules {names} forbid it"),
        [_, ..] if code == is_error => format!("the rule {names} could not be evaluated"),
        _ => return None,
    })
}

pub fn time_left(until: &Timestamp) -> String {
    match until.since(Timestamp::now()).as_secs() {
        0 => "expired".into(),
        seconds @ ..120 => format!("{seconds} s left"),
        seconds @ ..7200 => format!("{} min left", seconds / 60),
        seconds => format!("{} h left", seconds / 3600),
    }
}

/// A time to the second, as people read it.
pub fn clock(at: &Timestamp) -> String {
    let text = at.to_string();
    format!("{} UTC", text.get(..19).unwrap_or(&text).replace('T', " "))
}
