//! What a caller can expect of a skill before it has asked, so that it is shown only what it may
//! use.

use countersign_protocol::Timestamp;
use countersign_trust::Identity;
use serde_json::json;

use super::policy::{Forecast, Question};
use super::profile::SkillProfile;
use super::rulebook::Rulebook;
use crate::model::Plan;

/// How often the rules permit a caller's requests, at once or with approval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Prospect {
    Never,
    /// It depends on the input, the target, the facts or the time.
    Sometimes,
    Always,
}

/// For all requests for this skill, or for those with this target.
pub(crate) fn prospect(
    rules: &Rulebook,
    skill: &SkillProfile,
    requester: &Identity,
    target: Option<&str>,
) -> Prospect {
    if !skill.is_open_to(requester) {
        return Prospect::Never;
    }
    let target = target.map(Into::into);
    let plan = &Plan { skill: skill.id.clone(), target, input: json!({}), ..Plan::default() };
    let question =
        Question { skill, requester, plan, target_names: None, now: Timestamp::default() };
    match question.forecast_for_any_input(rules.policy.as_deref()) {
        Forecast::Rejects(_) => Prospect::Never,
        Forecast::Depends => Prospect::Sometimes,
        Forecast::Permits => Prospect::Always,
    }
}
