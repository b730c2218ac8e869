//! Checking, masking and redacting what a tool returns, before anyone sees it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_backend::Output;
use countersign_protocol::{Artifact, Content, Part};
use countersign_trust::Inspection;
use serde_json::{Value, json};

use crate::gate::Gate;
use crate::redact::Secrets;
use crate::skill::Skill;

/// The reason code of a task that has completed with a result that fails a check.
pub(super) const RESULT_WITHHELD: &str = "RESULT_WITHHELD";
pub(super) const UNREADABLE: &str = "is too large, too deeply nested or not valid JSON";

pub(super) struct Checked {
    pub result: Value,
    /// The images, sounds and other files among its content blocks.
    pub files: Vec<Part>,
    /// Whether it fits the skill's own schema.
    pub is_typed: bool,
}

/// What the requester is told of a result that fails a check.
pub(super) fn withheld(why: &str) -> String {
    format!("The call was made, and was answered. Its result is withheld, because it {why}.")
}

/// Checks a result's content blocks and schema, then masks and redacts it. The error completes the
/// sentence "the result …".
pub(super) async fn check(
    gate: &Gate,
    skill: &Skill,
    mut secrets: Secrets,
    mut result: Value,
) -> Result<Checked, String> {
    if result[Output::OVERSIZED_KEY] == true {
        return Err(UNREADABLE.into());
    }
    let mut files = check_blocks(gate, &result).await?;
    let has_answer = result[Output::RECONCILED_KEY] != true;
    if has_answer && skill.result_validator.is_some() && !is_typed(skill, &result) {
        return Err("does not fit the schema that the tool declares".into());
    }
    if has_answer && !skill.secret_results.is_empty() {
        // The content blocks may repeat a secret in any form, so only the masked data is kept.
        let mut data = Output::from_value(result).data().map_err(|_| UNREADABLE)?;
        if data.is_string() {
            return Err("is not JSON, so its secret members cannot be told apart".into());
        }
        secrets = secrets.and_fields(skill.secret_results.mask(&mut data));
        // Many MCP clients show a model only the content.
        let text = skill.keeps_answer.then(|| json!({ "type": "text", "text": data.to_string() }));
        result = json!({ "content": Vec::from_iter(text), "structuredContent": data });
        files.clear();
    }
    check_files(&mut files, &secrets)?;
    for member in result.as_object_mut().into_iter().flat_map(|members| members.values_mut()) {
        *member = secrets.scrub(member.take());
    }
    // Masking can change a member's type, so the schema is checked again.
    Ok(Checked { is_typed: has_answer && is_typed(skill, &result), result, files })
}

/// A tool's own error, checked and redacted. `None` if only its text may be passed on.
pub(super) async fn checked_error(gate: &Gate, skill: &Skill, answer: Value) -> Option<Value> {
    if skill.profile.has_secrets {
        return None;
    }
    check_files(&mut check_blocks(gate, &answer["result"]).await.ok()?, &gate.secrets).ok()?;
    let answer = gate.secrets.scrub(answer);
    inspect_json(gate, &answer).await.ok().map(|()| answer)
}

/// Applies the operator's checks on artifacts.
pub(super) async fn inspect(gate: &Gate, artifact: &Artifact) -> Result<(), String> {
    let mut inspection = Inspection::new(gate.artifacts.clone());
    inspection.chunk(artifact, false, true).await.map_err(|why| why.to_string())
}

pub(super) async fn inspect_json(gate: &Gate, value: &Value) -> Result<(), String> {
    inspect(gate, &Artifact::new("result", [Part::data(value.clone())])).await
}

/// Inspects the blocks of a tool's result, of a resource or of a prompt, and returns the files.
async fn check_blocks(gate: &Gate, result: &Value) -> Result<Vec<Part>, String> {
    let list = |name: &str| result[name].as_array().into_iter().flatten();
    let messages = list("messages").map(|message| &message["content"]);
    let parts = list("content").chain(list("contents")).chain(messages).map(parts_of);
    let parts = parts.collect::<Option<Vec<_>>>().ok_or("has content that cannot be decoded")?;
    let mut content = Artifact::new("content", parts.into_iter().flatten());
    inspect(gate, &content).await?;
    content.parts.retain(|part| matches!(part.content, Content::Raw(_)));
    Ok(content.parts)
}

/// A secret in a file cannot be redacted, and Base64 would hide it from the redaction of text.
fn check_files(files: &mut [Part], secrets: &Secrets) -> Result<(), String> {
    for file in files {
        if matches!(&file.content, Content::Raw(bytes) if secrets.is_in(bytes)) {
            return Err("has a file that holds a secret".into());
        }
        file.media_type = secrets.scrub_text(&file.media_type);
    }
    Ok(())
}

/// Whether a tool's structured content, or an action's own result, fits the skill's schema.
fn is_typed(skill: &Skill, result: &Value) -> bool {
    let data =
        if result["content"].is_array() { result.get("structuredContent") } else { Some(result) };
    skill.result_validator.as_ref().zip(data).is_some_and(|(schema, data)| schema.is_valid(data))
}

/// A content block as A2A parts, so that the checks on artifacts apply to it. Clients differ in
/// which of a block's members they read, so each member that can hold content becomes a part.
pub(crate) fn parts_of(block: &Value) -> Option<Vec<Part>> {
    let decode = |encoded: &str| BASE64_STANDARD.decode(encoded).ok().map(Part::raw);
    let kind = block["type"].as_str();
    let mut parts = Vec::new();
    for holder in [block].into_iter().chain(block.get("resource")) {
        let text = |name: &str| holder[name].as_str();
        // A block of a kind that MCP does not define may have any text as its `data`.
        let is_file = |data: &&str| {
            matches!(kind, Some("image" | "audio"))
                || text("mimeType").is_some() && decode(data).is_some()
        };
        let files = [text("blob"), text("data").filter(is_file)].into_iter().flatten();
        let mut held = files.map(decode).collect::<Option<Vec<_>>>()?;
        held.extend(text("text").map(Part::text));
        // Beside content, a URI is only its name.
        let link = text("uri").filter(|_| held.is_empty() || kind == Some("resource_link"));
        let typed =
            |part: Part, unstated| part.with_media_type(text("mimeType").unwrap_or(unstated));
        parts.extend(held.into_iter().map(|part| typed(part, "")));
        parts.extend(link.map(|link| typed(Part::url(link), "text/plain")));
    }
    if parts.is_empty() {
        let media_type = block["mimeType"].as_str().unwrap_or_default();
        parts.push(Part::data(block.clone()).with_media_type(media_type));
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extra_member_hides_no_file_and_no_link_from_the_checks() {
        let (link, file) = (Content::Url("https://a.example".into()), Part::raw("GIF").content);
        for (block, hidden) in [
            (json!({ "type": "resource_link", "uri": "https://a.example", "text": "" }), &link),
            (json!({ "type": "resource_link", "uri": "https://a.example", "resource": {} }), &link),
            (json!({ "type": "image", "data": "R0lG", "resource": { "text": "" } }), &file),
            (json!({ "type": "image", "data": "R0lG", "blob": "" }), &file),
        ] {
            assert!(
                parts_of(&block).unwrap().iter().any(|part| part.content == *hidden),
                "{block}"
            );
        }
        let named = json!({ "type": "resource", "resource": { "uri": "a:b", "text": "words" } });
        assert_eq!(parts_of(&named).unwrap(), [Part::text("words")]);
    }
}
