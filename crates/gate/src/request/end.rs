//! Step 9: the task's outcome: a checked and redacted result, or the reason that there is none.
//!
//! The engine commits the outcome, and `commit_hook` adds the receipt to that same commit.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_backend::Output;
use countersign_engine::gate_api::{Outcome, with_records};
use countersign_protocol::{Artifact, Message, Part, json};
use countersign_trust::Inspection;
use serde_json::{Value, json};

use super::context::Context;
use super::follow::Followed;
use crate::model::artifacts::{NO_RESULT_TYPE, RAW_RESULT_TYPE, RESULT};
use crate::model::{Ending, Ran};
use crate::redact::Secrets;
use crate::rules::Case;
use crate::skill::Skill;

/// Bounds what a tool's error adds to a status message.
const MAX_TEXT_CHARS: usize = 2200;
const TOO_LARGE: &str = "is too large or too deeply nested to keep";

/// The outcome of a task whose intent was committed. A result that fails its checks is withheld,
/// and the task still completes, because the call did run.
pub(super) async fn after_call(context: Context<'_>, case: &Case, followed: Followed) -> Outcome {
    let secrets = context.skill.secrets_of(context.plan, &context.gate.secrets);
    let outcome = match followed.result {
        Ok(result) => match result_artifact(context, case, secrets, result).await {
            Ok(artifact) => {
                tracing::info!("the request completed");
                Outcome::complete(artifact)
            }
            Err(why) => {
                tracing::warn!(why, "the call ran, and its result is withheld");
                let detail = format!(
                    "The call was made, and the tool answered. \
                     Its result is withheld, because it {why}."
                );
                complete_with_marker(case, "RESULT_WITHHELD", "yes", &detail)
            }
        },
        Err(ending) => without_result(&ending, &secrets),
    };
    with_records(outcome, followed.unlock)
}

/// The outcome of a dry run that would have made its call now.
pub(super) fn in_shadow(case: &Case) -> Outcome {
    tracing::info!(digest = case.digest, "shadow mode: the call would be made now");
    let detail = "The gate is in shadow mode. It would have made the call now; nothing ran.";
    complete_with_marker(case, "SHADOW", "no", detail)
}

/// The outcome of a task that is rejected or has failed, at whichever step.
pub(super) fn without_result(ending: &Ending, secrets: &Secrets) -> Outcome {
    let message = status_message(ending, secrets);
    let Ending { reason, ran, .. } = ending;
    tracing::info!(?reason, ?ran, "the request ended without a result");
    if reason.is_rejection() { Outcome::reject(message) } else { Outcome::fail(message) }
}

/// An ending in words and in metadata. Both always say whether the call ran.
pub(crate) fn status_message(ending: &Ending, secrets: &Secrets) -> Message {
    let whether_it_ran = match ending.ran {
        Ran::No => "Nothing ran.",
        Ran::Yes => "The call was made.",
        Ran::Unknown => {
            "The call may have run, or may still arrive. Check the target before you ask again."
        }
    };
    // Secrets are redacted before the text is cut, or a cut could leave half of one.
    let text: String = secrets.scrub_text(&ending.text).chars().take(MAX_TEXT_CHARS).collect();
    let text = text.trim_end().trim_end_matches('.');
    let message = Message::from(format!("{text}. {whether_it_ran}"))
        .with_metadata("reason", ending.reason.code())
        .with_metadata("ran", json::to_value(&ending.ran));
    match &ending.duplicate_of {
        Some(task_id) => message.with_metadata("duplicateOf", task_id.as_str()),
        None => message,
    }
}

fn complete_with_marker(case: &Case, reason: &str, ran: &str, detail: &str) -> Outcome {
    let marker = json!({ "reason": reason, "ran": ran, "detail": detail });
    Outcome::complete(case.artifact(RESULT, marker, NO_RESULT_TYPE))
        .with_message(Message::from(detail).with_metadata("ran", ran))
        .with_reason(reason)
}

/// Checks a result, masks and redacts it, and gives it a media type. The error completes the
/// sentence "the result …".
async fn result_artifact(
    Context { gate, skill, .. }: Context<'_>,
    case: &Case,
    mut secrets: Secrets,
    mut result: Value,
) -> Result<Artifact, String> {
    if result[Output::OVERSIZED_KEY] == true {
        return Err(TOO_LARGE.into());
    }
    let mut inspection = Inspection::new(gate.artifacts.clone());
    let blocks = result["content"].as_array().into_iter().flatten();
    let parts = blocks.map(part_of).collect::<Option<Vec<_>>>();
    let content = Artifact::new("content", parts.ok_or("has content that cannot be decoded")?);
    inspection.chunk(&content, false, true).await.map_err(|why| why.to_string())?;

    let has_answer = result[Output::RECONCILED_KEY] != true;
    if has_answer && skill.result_validator.is_some() && typed(skill, &result).is_none() {
        return Err("does not fit the schema that the tool declares".into());
    }
    if has_answer && !skill.secret_results.is_empty() {
        // The content blocks may repeat a secret in any form, so only the masked data is kept.
        let mut data = Output::from_value(result).data().map_err(|_| TOO_LARGE)?;
        if data.is_string() {
            return Err("is not JSON, so its secret members cannot be told apart".into());
        }
        secrets = secrets.and_fields(skill.secret_results.mask(&mut data));
        result = json!({ "content": [], "structuredContent": data });
    }
    for member in result.as_object_mut().into_iter().flat_map(|members| members.values_mut()) {
        *member = secrets.scrub(member.take());
    }
    // Masking can change a member's type, so the schema is checked again before it names the
    // result.
    let artifact = match typed(skill, &result).filter(|_| has_answer) {
        Some(data) => case.artifact(RESULT, data.clone(), &skill.result_type()),
        None if result["content"].is_array() && skill.result_validator.is_none() => {
            case.artifact(RESULT, result, &skill.result_type())
        }
        None if result["content"].is_array() => case.artifact(RESULT, result, RAW_RESULT_TYPE),
        None => return Err("does not fit its schema once it is masked".into()),
    };
    inspection.chunk(&artifact, false, true).await.map_err(|why| why.to_string())?;
    Ok(artifact)
}

/// A tool's structured content, or an action's own result, if it fits the skill's schema.
fn typed<'a>(skill: &Skill, result: &'a Value) -> Option<&'a Value> {
    let data = if result["content"].is_array() { result.get("structuredContent")? } else { result };
    skill.result_validator.as_ref()?.is_valid(data).then_some(data)
}

/// A content block as an A2A part, so that the checks on artifacts apply to it.
pub(crate) fn part_of(block: &Value) -> Option<Part> {
    let inner = block.get("resource").unwrap_or(block);
    let text = |name: &str| inner[name].as_str();
    let (part, unstated) = match (text("data").or(text("blob")), text("text"), text("uri")) {
        (Some(encoded), ..) => (Part::raw(BASE64_STANDARD.decode(encoded).ok()?), ""),
        (_, Some(words), _) => (Part::text(words), ""),
        (.., Some(link)) => (Part::url(link), "text/plain"),
        _ => (Part::data(block.clone()), ""),
    };
    Some(part.with_media_type(text("mimeType").unwrap_or(unstated)))
}
