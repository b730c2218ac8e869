//! What a policy makes of a request, as text.

use countersign_gate::admin::trial::{Explanation, Replay, TrialRuling};

use super::Fields;

pub fn outcome(ruling: &TrialRuling) -> String {
    match ruling.outcome {
        "run" => "runs at once".into(),
        "wait" => format!("waits for {}", ruling.detail),
        _ => format!("is rejected with {}", ruling.detail),
    }
}

pub fn explanation(explained: &Explanation) -> Fields {
    let mut fields = Fields::default();
    fields.field("Plan", &explained.summary).field("Outcome", outcome(&explained.ruling));
    fields.field("Because", explained.why.as_deref().unwrap_or_default());
    fields.field("Local time", explained.local_time.as_deref().unwrap_or_default());
    for rule in &explained.ruling.rules {
        fields.field("Rule", rule);
    }
    for hold in &explained.holds {
        fields.field("Guard", &hold.why);
    }
    if let Some(grant) = &explained.grant {
        fields.field("Under", grant);
    }
    if let Some(limit) = explained.grant_limit {
        fields.field("Approvers may grant", format!("up to {limit}"));
    }
    fields.field("Shadow mode", if explained.shadow { "no call would be made" } else { "" });
    fields
}

pub fn differences(replay: &Replay) -> Fields {
    let mut fields = Fields::default();
    fields
        .field("Requests", replay.requests)
        .field("Skipped", replay.skipped)
        .field("Decided differently", replay.differences.len());
    for difference in &replay.differences {
        fields
            .gap()
            .field("Task", format!("{} at {}", difference.task_id, difference.at))
            .field("Plan", &difference.summary)
            .field("Asked by", &difference.requester);
        fields
            .field("Then", outcome(&difference.was))
            .field("Now", outcome(&difference.now))
            .field("Rules", difference.now.rules.join(", "));
    }
    fields
}
