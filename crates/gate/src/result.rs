//! From what a tool returned to the task's `result`: checked, masked and typed, or withheld.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_engine::Outcome;
use countersign_protocol::{Artifact, Message, Part};
use countersign_trust::Inspection;
use serde_json::{Value, json};

use crate::card::{NO_RESULT_TYPE, RAW_RESULT_TYPE};
use crate::case::Case;
use crate::mcp::Output;
use crate::secrets::Secrets;
use crate::skill::Skill;
use crate::{Gate, artifacts};

const TOO_LARGE: &str = "is too large or too deeply nested to keep";

pub(crate) async fn publish(
    gate: &Gate,
    skill: &Skill,
    case: &Case,
    secrets: &Secrets,
    result: Value,
) -> Outcome {
    match check(gate, skill, case, secrets, result).await {
        Ok(artifact) => {
            tracing::info!("the request completed");
            Outcome::complete(artifact)
        }
        Err(why) => {
            tracing::warn!(why, "the call ran, and its result is withheld");
            no_result(
                case,
                "RESULT_WITHHELD",
                "yes",
                format!(
                    "The call was made, and the tool answered. Its result is withheld, because it {why}."
                ),
            )
        }
    }
}

pub(crate) fn shadow(case: &Case) -> Outcome {
    tracing::info!(digest = case.digest, "shadow mode: the call would be made now");
    no_result(
        case,
        "SHADOW",
        "no",
        "The gate is in shadow mode. It would have made the call now; nothing ran.".into(),
    )
}

fn no_result(case: &Case, reason: &str, ran: &str, detail: String) -> Outcome {
    let marker = json!({ "reason": reason, "ran": ran, "detail": detail });
    Outcome::complete(artifacts::artifact("result", marker, NO_RESULT_TYPE, case))
        .with_message(Message::from(detail).with_metadata("ran", ran))
        .with_reason(reason)
}

/// The error completes the sentence "the result …".
async fn check(
    gate: &Gate,
    skill: &Skill,
    case: &Case,
    secrets: &Secrets,
    mut result: Value,
) -> Result<Artifact, String> {
    if result["oversized"] == true {
        return Err(TOO_LARGE.into());
    }
    let mut inspection = Inspection::new(gate.artifacts.clone());
    let blocks =
        result["content"].as_array().into_iter().flatten().map(part_of).collect::<Option<Vec<_>>>();
    let blocks = Artifact::new("content", blocks.ok_or("has content that cannot be decoded")?);
    inspection.chunk(&blocks, false, true).await.map_err(|why| why.to_string())?;

    let has_answer = result["reconciled"] != true;
    if has_answer && skill.result.is_some() && typed(skill, &result).is_none() {
        return Err("does not fit the schema that the tool declares".into());
    }
    let mut secrets = secrets.clone();
    if has_answer && !skill.secret_results.is_empty() {
        // The content may repeat a secret in any form, so only the masked data goes on.
        let mut data = Output::from_value(result).data().map_err(|_| TOO_LARGE)?;
        if data.is_string() {
            return Err("is not JSON, so its secret members cannot be told apart".into());
        }
        secrets = secrets.and_fields(skill.secret_results.mask(&mut data));
        result = json!({ "content": [], "structuredContent": data });
    }
    for member in result.as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
        *member = secrets.scrub(member.take());
    }
    // Masking can change a member's type, and a result is labelled only with a type that it fits.
    let artifact = match typed(skill, &result).filter(|_| has_answer) {
        Some(data) => artifacts::artifact("result", data.clone(), &skill.result_type(), case),
        None if result["content"].is_array() && skill.result.is_none() => {
            artifacts::artifact("result", result, &skill.result_type(), case)
        }
        None if result["content"].is_array() => {
            artifacts::artifact("result", result, RAW_RESULT_TYPE, case)
        }
        None => return Err("does not fit its schema once it is masked".into()),
    };
    inspection.chunk(&artifact, false, true).await.map_err(|why| why.to_string())?;
    Ok(artifact)
}

/// A tool's structured content, or an action's own result, if it fits the skill's schema.
fn typed<'a>(skill: &Skill, result: &'a Value) -> Option<&'a Value> {
    let data = if result["content"].is_array() { result.get("structuredContent")? } else { result };
    skill.result.as_ref()?.is_valid(data).then_some(data)
}

/// An MCP content block as the A2A part that it amounts to, so that the same checks apply.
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
