//! The JSON Schemas in a card, by A2A's draft extension for media type schemas.

use serde_json::{Value, json};

use crate::{AgentCard, AgentExtension, AgentSkill};

const URI: &str = "https://a2a-protocol.org/extensions/media-type-schemas/v1";

/// Publishes the schema of a media type.
pub fn add(card: &mut AgentCard, media_type: String, schema: Value) {
    push(card, "schemas", json!({ "mediaType": media_type, "schema": schema }));
}

/// Says which media types a skill takes and returns.
pub fn add_skill_types(card: &mut AgentCard, skill_id: &str, input: &str, output: &str) {
    let entry =
        json!({ "skillId": skill_id, "canonicalInputMode": input, "canonicalOutputMode": output });
    push(card, "skills", entry);
}

fn push(card: &mut AgentCard, list: &str, entry: Value) {
    let extensions = &mut card.capabilities.extensions;
    let at = extensions.iter().position(|extension| extension.uri == URI).unwrap_or_else(|| {
        extensions.push(AgentExtension::new(URI, "JSON Schemas of this agent's media types"));
        extensions.len() - 1
    });
    let params = extensions[at].params.get_or_insert_default();
    if let Value::Array(entries) = params.entry(list).or_insert(json!([])) {
        entries.push(entry);
    }
}

/// Each media type that has a schema in the card itself, with that schema.
pub fn of(card: &AgentCard) -> impl Iterator<Item = (&str, &Value)> {
    let extension = card.capabilities.extensions.iter().find(|extension| extension.uri == URI);
    let entries =
        extension.and_then(|extension| extension.params.as_ref()?.get("schemas")?.as_array());
    entries
        .into_iter()
        .flatten()
        .filter_map(|entry| Some((entry["mediaType"].as_str()?, entry.get("schema")?)))
}

/// Removes the skills that `keep` refuses, and the schemas that only they use.
pub fn retain_skills(card: &mut AgentCard, keep: impl Fn(&str) -> bool) {
    let (kept, dropped): (Vec<_>, Vec<_>) =
        card.skills.drain(..).partition(|skill| keep(&skill.id));
    let uses = |skills: &[AgentSkill], media_type: &Value| {
        let mut modes =
            skills.iter().flat_map(|skill| skill.input_modes.iter().chain(&skill.output_modes));
        modes.any(|mode| media_type == mode)
    };
    let extension = card.capabilities.extensions.iter_mut().find(|extension| extension.uri == URI);
    let lists = extension
        .and_then(|extension| extension.params.as_mut())
        .into_iter()
        .flat_map(|params| params.values_mut());
    for entries in lists.filter_map(Value::as_array_mut) {
        entries.retain(|entry| match entry["skillId"].as_str() {
            Some(id) => keep(id),
            None => uses(&kept, &entry["mediaType"]) || !uses(&dropped, &entry["mediaType"]),
        });
    }
    card.skills = kept;
}
