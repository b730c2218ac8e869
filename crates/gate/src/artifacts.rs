//! The artifacts of a case, which name the input and the plan that they came from.

use countersign_protocol::{Artifact, Part, json};
use serde_json::Value;

use crate::Plan;
use crate::card::PLAN_TYPE;
use crate::case::Case;

const PLAN: &str = "plan";

pub(crate) fn plan_artifact(case: &Case, plan: &Plan) -> Artifact {
    artifact(PLAN, json::to_value(plan), PLAN_TYPE, case).with_metadata("provisional", true)
}

/// The plan with this digest, if that is what the artifact holds.
pub(crate) fn plan_in<'a>(artifact: &'a Artifact, digest: &str) -> Option<&'a Value> {
    let is_it = artifact.artifact_id == PLAN && *artifact.metadata.get("planDigest")? == *digest;
    artifact.data().filter(|_| is_it)
}

pub(crate) fn artifact(name: &str, data: Value, media_type: &str, case: &Case) -> Artifact {
    Artifact::new(name, [Part::data(data).with_media_type(media_type)])
        .with_metadata("inputDigest", case.input_digest.as_str())
        .with_metadata("planDigest", case.digest.as_str())
}

/// What stands in for an erased artifact.
pub(crate) fn stand_in(artifact_id: &str) -> Artifact {
    Artifact::new(artifact_id, [Part::text("[erased]")])
}
