//! Keeping a release's contents from those who may not see them. No I/O.

use serde_json::Value;

use crate::model::Plan;
use crate::redact::HIDDEN;

/// What Helm's errors hold for each common cause, and the gate's own words for it.
const CAUSES: [(&str, &str); 5] = [
    ("cluster unreachable", "the cluster cannot be reached"),
    ("conflict", "another manager, such as kubectl or an autoscaler, owns a field that it sets"),
    ("denied the request", "an admission webhook denied an object"),
    ("is invalid", "the cluster takes an object for invalid, as when an immutable field changes"),
    ("hook", "a hook has failed"),
];

fn hide(fact: Option<&mut Value>) {
    fact.into_iter().for_each(|value| *value = HIDDEN.into());
}

/// An identity is a digest of a manifest, so it would confirm a guess at a Secret.
pub(super) fn hide_from_approvers(plan: &mut Plan) {
    for name in ["from", "to"] {
        hide(plan.facts.get_mut(name).and_then(|release| release.get_mut("identity")));
    }
}

/// Objects other than Secrets can hold secrets too, and the requester may have no right to read
/// any.
pub(super) fn hide_from_requester(plan: &mut Plan) {
    hide(plan.facts.get_mut("difference"));
}

/// Helm's errors quote objects, Secrets included, in too many forms to cut them out. So none of its
/// words are kept, but for the verb and the resource of a missing right.
pub(super) fn publishable_error(error: &str) -> String {
    let refusal = error.split_once("is forbidden: User ").and_then(|(_, rest)| {
        let right: Vec<_> = rest.split_once("\" cannot ")?.1.split_whitespace().take(3).collect();
        let right = right.join(" ").replace('\\', "");
        Some(format!("the gate's account cannot {right}, so its Role needs that right"))
    });
    let known = || CAUSES.iter().find(|(sign, _)| error.contains(sign)).map(|(_, why)| *why);
    let because = refusal.as_deref().or_else(known).map(|why| format!(", because {why}"));
    format!(
        "helm failed{}. Its own words are left out, since they can quote the manifest",
        because.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_gives_its_cause_and_never_quotes_an_object() {
        for (error, kept) in [
            (r#"Apply failed with 1 conflict: conflict with "kubectl": .data.marker"#, "manager"),
            (r#"cannot patch "a" with kind Secret: "" is invalid: patch: "marker""#, "invalid"),
            (
                r#""a" is forbidden: User "gate" cannot patch resource "secrets" in && marker"#,
                r#"cannot patch resource "secrets", so"#,
            ),
            (
                r#"is forbidden: User \"gate\" cannot get resource \"roles\" in marker"#,
                r#"cannot get resource "roles", so"#,
            ),
            (".stringData.key: expected string, got marker", "helm failed. "),
        ] {
            let published = publishable_error(error);
            assert!(published.contains(kept) && !published.contains("marker"), "{published}");
        }
    }
}
