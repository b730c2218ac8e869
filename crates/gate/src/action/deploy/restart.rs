//! Planning a restart: new instances of the current release.

use serde_json::json;

use super::change::{self, Draft};
use super::facts::{self, Facts};
use super::platform::{Platform, Survey};
use super::{input_schema, service};
use crate::Plan;
use crate::action::Offer;

pub(super) fn offer(platform: &dyn Platform) -> Offer {
    Offer {
        description: "Replaces a service's instances with new ones of the same release, and waits until those are live".into(),
        input_schema: input_schema([]),
        result_schema: Some(change::result_schema()),
        facts_schema: facts::schema_of_change(platform, json!({})),
    }
}

pub(super) fn plan(platform: &dyn Platform, plan: &Plan, survey: &Survey) -> Draft {
    let current = &survey.current;
    Draft {
        summary: format!(
            "Restart {}: revision {} ({})",
            service(plan),
            current.revision,
            current.image
        ),
        warnings: Vec::new(),
        facts: Facts { from: current.clone(), to: current.clone(), ..Facts::default() },
        call: platform.restart(survey),
    }
}
