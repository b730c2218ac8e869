//! Planning a release of an image or a commit.

use serde_json::{Value, json};

use super::choice::{Health, Release};
use super::draft::{self, ChangeDraft};
use super::facts;
use super::input::{input_schema, service};
use super::planned::Facts;
use super::platform::{Platform, ServiceState};
use crate::action::Offer;
use crate::model::Ending;
use crate::model::Plan;
use crate::settings::PlatformAction;

pub(super) fn offer(platform: &dyn Platform) -> Offer {
    let image = json!({
        "type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._:/@-]*$", "maxLength": 512,
        "description": "The whole name of the image, with its tag or digest", "examples": ["registry.example.com/app-x:1.4"],
    });
    let mut schema =
        input_schema([json!({ "image": image }), platform.more_input(PlatformAction::Release)]);
    // Some chat clients refuse a schema with `oneOf` at its top, so `check_input` says the rest.
    if schema["properties"].get("commit").is_none() {
        schema["required"] = json!(["service", "image"]);
    }
    schema["examples"] = json!([{ "service": "app-x", "image": image["examples"][0] }]);
    Offer {
        description: "Releases a new version of a service, and waits until that is live".into(),
        input_schema: schema,
        result_schema: Some(draft::result_schema()),
        facts_schema: facts::schema_of_change(platform, json!({})),
    }
}

pub(super) fn check_input(input: &Value) -> Result<(), String> {
    if input.get("image").is_some() == input.get("commit").is_some() {
        return Err("a release names either an `image` or a `commit`".into());
    }
    Ok(())
}

pub(super) fn plan(
    platform: &dyn Platform,
    plan: &Plan,
    survey: &ServiceState,
    abandoned: &[String],
) -> Result<ChangeDraft, Ending> {
    let (to, call) = platform.release(survey, &plan.input)?;
    let ServiceState { current: from, earlier, failed, .. } = survey;
    // A commit may be named by the start of its hash.
    let is_same = |release: &Release| {
        release.image == to.image
            || plan.input.get("commit").is_some() && release.identity.starts_with(&to.identity)
    };
    let doubt =
        earlier.iter().filter(|(release, _)| is_same(release)).find_map(|(release, health)| {
            match health {
                Health::Bad(why) => Some((release, why.as_str())),
                _ => {
                    release.is_among(abandoned).then_some((release, "the gate rolled back from it"))
                }
            }
        });
    let doubt =
        doubt.or_else(|| Some((failed.iter().find(|it| is_same(it))?, "it never became live")));
    let doubt = doubt.map(|(release, why)| {
        format!("Revision {} ran the same image, and {why}.", release.revision)
    });
    Ok(ChangeDraft {
        summary: format!(
            "Release {}: revision {} ({}) → {}",
            service(plan),
            from.revision,
            from.image,
            to.image
        ),
        warnings: doubt.into_iter().collect(),
        facts: Facts { from: from.clone(), to, ..Facts::default() },
        call,
    })
}
