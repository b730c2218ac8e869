//! What a skill's schemas say of a path below `context`.

use serde_json::{Value, json};

use super::syntax::parts;
use crate::model::suggest;
use crate::rules::profile::SkillProfile;

pub(super) enum Lookup {
    Present {
        /// Null if the schemas allow the path without describing it.
        schema: Value,
        /// The length of the path up to its first optional member, if it has one.
        optional_at: Option<usize>,
    },
    Missing {
        /// The length of the path up to the member that does not exist.
        at: usize,
        advice: String,
    },
}

fn closed(properties: Value) -> Value {
    let required =
        Vec::from_iter(properties.as_object().into_iter().flatten().map(|(name, _)| name));
    json!({
        "type": "object",
        "required": required,
        "properties": properties,
        "additionalProperties": false,
    })
}

fn context_schema(skill: &SkillProfile) -> Value {
    let mut input = skill.input_schema.clone();
    // The policy gets a member that has a default even if the request leaves it out.
    if let Some(Value::Array(required)) = input.get_mut("required") {
        required.extend(skill.defaults.keys().cloned().map(Value::from));
    }
    let [text, integer, boolean, datetime] =
        ["string", "integer", "boolean", "datetime"].map(|kind| json!({ "type": kind }));
    closed(json!({
        "input": input,
        "decimals": input,
        "facts": skill.facts_schema,
        "read_only": boolean,
        "target": text,
        "token": { "type": "object" },
        "now": datetime,
        "local": closed(json!({
            "date": text, "weekday": text, "hour": integer, "minute": integer,
        })),
    }))
}

pub(super) fn look_up(skill: &SkillProfile, path: &[String]) -> Lookup {
    if path.first().is_some_and(|name| name == "target") && !skill.has_target {
        let advice = "give the skill a `target`, or test a member of `context.input`".into();
        return Lookup::Missing { at: 1, advice };
    }
    // Any caller may lack any claim.
    if matches!(path, [first, _, ..] if first == "token") {
        return Lookup::Present { schema: Value::Null, optional_at: Some(2) };
    }
    let context = context_schema(skill);
    let mut schema = &context;
    let mut optional_at = None;
    for (name, length) in path.iter().zip(1..) {
        let Some(member) = schema["properties"].get(name) else {
            let is_closed = schema["additionalProperties"] == false
                || schema["type"].as_str().is_some_and(|kind| kind != "object");
            let known =
                schema["properties"].as_object().into_iter().flat_map(|members| members.keys());
            return if is_closed {
                Lookup::Missing { at: length, advice: suggest(name, known) }
            } else {
                Lookup::Present { schema: Value::Null, optional_at }
            };
        };
        if !schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))) {
            optional_at.get_or_insert(length);
        }
        schema = member;
    }
    Lookup::Present { schema: schema.clone(), optional_at }
}

/// The one type that a schema allows beside null, which a policy never sees. A number may be an
/// integer.
pub(super) fn type_of(schema: &Value) -> Option<&str> {
    let branches = parts(&schema["anyOf"]).chain(parts(&schema["oneOf"])).map(type_of);
    let own = parts(&schema["type"]).chain(schema.get("type").filter(|kind| kind.is_string()));
    let kinds = own.map(Value::as_str).chain(branches);
    let kinds: Vec<_> = kinds.collect::<Option<_>>()?;
    let mut kinds: Vec<_> = kinds.iter().copied().filter(|kind| *kind != "null").collect();
    kinds.sort_unstable();
    match kinds[..] {
        [] if schema["type"] == "null" => Some("null"),
        [only] => Some(only),
        ["integer", "number"] => Some("number"),
        _ => None,
    }
}
