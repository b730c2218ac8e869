//! Planning a rollback: from "the last healthy release" to an exact from → to.

use serde_json::json;

use super::{Facts, Survey, change, choice, input_schema, object, service};
use crate::Plan;
use crate::action::Offer;
use crate::ending::{Ending, Reason};
use crate::target::History;

pub(super) fn offer() -> Offer {
    let revision = json!({ "type": ["string", "integer"], "description": "The release to return to; by default, the last healthy one" });
    Offer {
        description: "Returns a service to its last healthy release, and waits until that is live"
            .into(),
        input_schema: input_schema([json!({ "revision": revision })]),
        result_schema: Some(change::result_schema()),
        facts_schema: Facts::schema(json!({ "whyHealthy": { "type": "string" } })),
    }
}

pub(super) fn plan(plan: &mut Plan, survey: Survey, history: &History) -> Result<Facts, Ending> {
    let Survey { state, current: from, earlier, mut calls, under_way, warnings, .. } = survey;
    let named =
        plan.input.get("revision").map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
    let choice = choice::choose(&from, &earlier, &history.abandoned, named.as_deref())?;
    let to = choice.release.clone();
    if under_way.contains(&to.revision) {
        return Err(Ending::new(
            Reason::DuplicateRequest,
            format!("A rollback to revision {} is already under way on the platform", to.revision),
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
    if earlier
        .first()
        .is_some_and(|(previous, _)| history.abandoned.last() == Some(&previous.identity))
    {
        plan.warnings.push(
            "The current release follows a rollback by the gate. This goes further back.".into(),
        );
    }
    plan.arguments = object(calls.swap_remove(index));
    Ok(Facts { from, to, why_healthy: Some(choice.why), state })
}
