//! Planning a rollback: from "the last healthy release" to an exact from → to.

use countersign_backend::declared::as_text;
use serde_json::json;

use super::choice::{self, PastHealth};
use super::draft::{self, ChangeDraft};
use super::facts;
use super::input::{input_schema, service_name};
use super::planned::Facts;
use super::platform::{Platform, ServiceState};
use crate::action::Offer;
use crate::model::{Ending, Plan, Reason};

pub(super) fn offer(platform: &dyn Platform) -> Offer {
    let revision = json!({
        "type": ["string", "integer"],
        "description": "The release to return to; by default, the last healthy one",
    });
    Offer {
        description: "Returns a service to its last healthy release, and waits until that is live"
            .into(),
        input_schema: input_schema([json!({ "revision": revision })]),
        result_schema: Some(draft::result_schema()),
        facts_schema: facts::schema_of_change(
            platform,
            json!({ "whyHealthy": { "type": "string" } }),
        ),
        may_give_text: false,
    }
}

pub(super) fn plan(
    platform: &dyn Platform,
    plan: &Plan,
    state: &ServiceState,
    abandoned: &[String],
) -> Result<ChangeDraft, Ending> {
    let mut earlier = state.earlier.clone();
    // During a rollout, roll back from the incoming release. The one that still serves is then the
    // first candidate.
    let from = state.incoming.as_ref().unwrap_or(&state.current);
    if state.incoming.is_some() {
        earlier.insert(0, (state.current.clone(), PastHealth::Shown("it is still live".into())));
    }
    let named = plan.input.get("revision").map(as_text);
    let choice = choice::choose(from, &earlier, abandoned, named.as_deref())?;
    let to = choice.release;
    let mut warnings = choice.warnings;
    if state.rollbacks_under_way.contains(&to.revision) {
        return Err(Ending::new(
            Reason::DuplicateRequest,
            format!("A rollback to revision {} is already under way on the platform", to.revision),
        ));
    }
    let last_abandoned = abandoned.last().map_or(&[][..], std::slice::from_ref);
    if earlier.first().is_some_and(|(previous, _)| previous.is_among(last_abandoned)) {
        warnings.push(
            "The current release follows a rollback by the gate. This goes further back.".into(),
        );
    }
    Ok(ChangeDraft {
        summary: format!(
            "Roll back {}: revision {} ({}) → revision {} ({})",
            service_name(plan),
            from.revision,
            from.image,
            to.revision,
            to.image
        ),
        warnings,
        call: platform.roll_back(state, to),
        facts: Facts {
            from: from.clone(),
            to: to.clone(),
            why_healthy: Some(choice.why),
            ..Facts::default()
        },
    })
}
