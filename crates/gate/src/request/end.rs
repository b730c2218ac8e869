//! Step 9: the task's outcome: a checked and redacted result, or the reason that there is none.
//!
//! The engine commits the outcome, and `commit_hook` adds the receipt to that same commit.

use countersign_backend::Output;
use countersign_engine::gate_api::{Outcome, REPEATS_ARTIFACTS, with_records};
use countersign_protocol::{Artifact, Message, Part, json};
use serde_json::{Value, json};

use super::context::Context;
use super::follow::Followed;
use super::result::{self, Checked};
use crate::model::artifacts::{ANSWER_TYPE, NO_RESULT_TYPE, RAW_RESULT_TYPE, RESULT, TEXT_TYPE};
use crate::model::{Ending, Ran};
use crate::redact::Secrets;
use crate::rules::Case;

/// Bounds what a tool's error adds to a status message.
const MAX_TEXT_CHARS: usize = 2200;
/// The same for its result.
const MAX_RESULT_CHARS: usize = 4000;

/// The outcome of a task whose intent was committed. A result that fails its checks is withheld,
/// and the task still completes, because the call did run.
pub(super) async fn after_call(context: Context<'_>, case: &Case, followed: Followed) -> Outcome {
    let secrets = context.skill.secrets_of(context.plan, &context.gate.secrets);
    let outcome = match followed.result {
        Ok(result) => match result_artifact(context, case, secrets, result).await {
            Ok(artifact) => {
                tracing::info!("the request completed");
                let message = result_in_words(&case.outline.summary, &artifact);
                Outcome::complete(artifact).with_message(message)
            }
            Err(why) => {
                tracing::warn!(why, "the call ran, and its result is withheld");
                complete_with_marker(case, result::RESULT_WITHHELD, "yes", &result::withheld(&why))
            }
        },
        Err(ending) => without_result(&ending, &secrets),
    };
    with_records(outcome, followed.unlock)
}

/// The outcome of a dry run that would have made its call now.
pub(super) fn in_shadow(case: &Case) -> Outcome {
    tracing::info!(digest = case.digest, "shadow mode: the call would be made now");
    let detail = "The gate is in shadow mode. It would have made the call now";
    match case.agent_task {
        None => complete_with_marker(case, "SHADOW", "no", &format!("{detail}; nothing ran.")),
        Some(_) => {
            let detail = format!("{detail}. {}", Ran::Earlier.in_words());
            complete_with_marker(case, "SHADOW", "yes", &detail)
        }
    }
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
    let whether_it_ran = ending.ran.in_words();
    // Secrets are redacted before the text is cut, or a cut could leave half of one.
    let text: String = secrets.scrub_text(&ending.text).chars().take(MAX_TEXT_CHARS).collect();
    let text = text.trim_end().trim_end_matches('.');
    let mut message = Message::from(format!("{text}. {whether_it_ran}"))
        .with_metadata("reason", ending.reason.code())
        .with_metadata("ran", json::to_value(&ending.ran));
    let answer = ending.answer.as_deref().cloned();
    message.parts.extend(answer.map(|answer| Part::data(answer).with_media_type(ANSWER_TYPE)));
    match &ending.duplicate_of {
        Some(task_id) => message.with_metadata("duplicateOf", task_id.as_str()),
        None => message,
    }
}

/// A completed task's status message. Many frameworks show their model only that text.
fn result_in_words(summary: &str, result: &Artifact) -> Message {
    let data = result.data().unwrap_or(&Value::Null);
    let blocks = data["content"].as_array().filter(|_| data.get("structuredContent").is_none());
    let texts: Vec<_> =
        blocks.into_iter().flatten().filter_map(|block| block["text"].as_str()).collect();
    let said = match result.parts.first().and_then(Part::as_text) {
        Some(text) => text.into(),
        None if data[Output::RECONCILED_KEY] == true => {
            "its answer was lost, and a read has shown its effect".into()
        }
        None if texts.is_empty() => data.get("structuredContent").unwrap_or(data).to_string(),
        None => texts.join("\n"),
    };
    let said = excerpt(
        Some(said.trim()).filter(|said| !said.is_empty()).unwrap_or("empty"),
        MAX_RESULT_CHARS,
    );
    let text =
        format!("Done: {}. The call was made. Result: {said}", summary.trim_end_matches('.'));
    Message::from(text).with_metadata(REPEATS_ARTIFACTS, true)
}

/// The start of a text that the task has whole elsewhere, saying so if there is more.
pub(super) fn excerpt(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => {
            format!("{}… (cut short; the task has all of it)", &text[..end])
        }
        None => text.into(),
    }
}

/// What stands in for a result that was withheld, or that a dry run never got.
pub(super) fn marker(reason: &str, ran: &str, detail: &str) -> Part {
    Part::data(json!({ "reason": reason, "ran": ran, "detail": detail }))
        .with_media_type(NO_RESULT_TYPE)
}

fn complete_with_marker(case: &Case, reason: &str, ran: &str, detail: &str) -> Outcome {
    let mut artifact = case.artifact(RESULT, Value::Null, NO_RESULT_TYPE);
    artifact.parts = vec![marker(reason, ran, detail)];
    Outcome::complete(artifact)
        .with_message(Message::from(detail).with_metadata("ran", ran))
        .with_reason(reason)
}

/// The result's artifact. Its first part is the result under its media type, and each file among
/// the content blocks follows as a part of its own. The error is as for [`result::check`].
async fn result_artifact(
    Context { gate, skill, .. }: Context<'_>,
    case: &Case,
    secrets: Secrets,
    result: Value,
) -> Result<Artifact, String> {
    let Checked { mut result, files, is_typed } =
        result::check(gate, skill, secrets, result).await?;
    let is_tools = result["content"].is_array();
    let (data, media_type, answer) = if is_typed && is_tools {
        let data = result.as_object_mut().and_then(|members| members.remove("structuredContent"));
        let answer = skill.keeps_answer.then(|| json!({ "result": result }));
        (data.unwrap_or_default(), skill.result_type(), answer)
    } else if is_typed || is_tools && skill.result_validator.is_none() {
        (result, skill.result_type(), None)
    } else if is_tools {
        (result, RAW_RESULT_TYPE.into(), None)
    } else {
        return Err("does not fit its schema once it is masked".into());
    };
    let text = data.as_str().filter(|_| skill.action.offer().may_give_text).map(Part::text);
    let mut artifact = case.artifact(RESULT, data, &media_type);
    if let Some(text) = text {
        artifact.parts = vec![text.with_media_type(TEXT_TYPE)];
    }
    if let Some(answer) = answer {
        artifact.parts.push(Part::data(answer).with_media_type(ANSWER_TYPE));
    }
    result::inspect(gate, &artifact).await?;
    artifact.parts.extend(files);
    Ok(artifact)
}
