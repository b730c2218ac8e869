//! The artifacts of a case, which name the input and the plan that they came from.

use countersign_protocol::{Artifact, Part, json};
use serde_json::Value;

use crate::card::PLAN_TYPE;
use crate::case::Case;

pub(crate) fn plan_artifact(case: &Case) -> Artifact {
    artifact("plan", json::to_value(&case.plan), PLAN_TYPE, case).with_metadata("provisional", true)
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
