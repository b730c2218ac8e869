//! Planning a release of an image or a commit.

use serde_json::{Value, json};

use super::choice::{PastHealth, Release};
use super::draft::{self, ChangeDraft};
use super::facts;
use super::input::{input_schema, service_name};
use super::planned::Facts;
use super::platform::{ServiceState, Workloads};
use crate::action::Offer;
use crate::model::{Ending, Plan};
use crate::settings::PlatformAction;

pub(super) fn offer(platform: &dyn Workloads) -> Offer {
    let image = json!({
        "type": "string",
        "pattern": "^[A-Za-z0-9][A-Za-z0-9._:/@-]*$",
        "maxLength": 512,
        "description": "The whole name of the image, with its tag or digest",
        "examples": ["registry.example.com/app-x:1.4"],
    });
    let mut schema =
        input_schema([json!({ "image": image }), platform.extra_input(PlatformAction::Release)]);
    // Where a commit can replace the image, `check_input` requires one of the two. The schema
    // cannot, since some chat clients refuse a top-level `oneOf`.
    if schema["properties"].get("commit").is_none() {
        schema["required"] = json!(["service", "image"]);
    }
    schema["examples"] = json!([{ "service": "app-x", "image": image["examples"][0] }]);
    Offer {
        description: "Releases a new version of a service, and waits until that is live".into(),
        input_schema: schema,
        result_schema: Some(draft::result_schema()),
        facts_schema: facts::schema_of_change(platform, json!({})),
        may_give_text: false,
    }
}

pub(super) fn check_input(input: &Value) -> Result<(), String> {
    if input.get("image").is_some() == input.get("commit").is_some() {
        return Err("a release names either an `image` or a `commit`".into());
    }
    Ok(())
}

/// A warning, if the same image has run before and failed or was rolled back from.
fn earlier_failure_warning(
    state: &ServiceState,
    input: &Value,
    to: &Release,
    abandoned: &[String],
) -> Option<String> {
    // A commit may be named by the start of its hash.
    let is_same = |release: &Release| {
        release.image == to.image
            || input.get("commit").is_some() && release.identity.starts_with(&to.identity)
    };
    let mut same = state.earlier.iter().filter(|(release, _)| is_same(release));
    let went_bad = same.find_map(|(release, health)| match health {
        PastHealth::Bad(why) => Some((release, why.as_str())),
        _ => release.is_among(abandoned).then_some((release, "the gate rolled back from it")),
    });
    let (release, why) = match went_bad {
        Some(found) => found,
        None => (state.failed.iter().find(|release| is_same(release))?, "it never became live"),
    };
    Some(format!("Revision {} ran the same image, and {why}.", release.revision))
}

pub(super) fn plan(
    platform: &dyn Workloads,
    plan: &Plan,
    state: &ServiceState,
    abandoned: &[String],
) -> Result<ChangeDraft, Ending> {
    let (to, call) = platform.release(state, &plan.input)?;
    let from = &state.current;
    let warning = earlier_failure_warning(state, &plan.input, &to, abandoned);
    Ok(ChangeDraft {
        summary: format!(
            "Release {}: revision {} ({}) → {}",
            service_name(plan),
            from.revision,
            from.image,
            to.image
        ),
        warnings: warning.into_iter().collect(),
        facts: Facts { from: from.clone(), to, ..Facts::default() },
        call,
    })
}
