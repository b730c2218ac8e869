//! From a tool's input schema to the one that the card publishes.

use countersign_backend::Tool;
use serde_json::{Map, Value, json};

use crate::model::{ConfigError, suggest};
use crate::redact::SecretFields;
use crate::settings::SkillSettings;

/// Keywords with which a schema admits members that its `properties` do not list.
const OPEN_KEYWORDS: [&str; 7] = [
    "additionalProperties",
    "unevaluatedProperties",
    "patternProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
];

/// Checks that a tool has this argument. A schema with no `properties` allows any.
pub(super) fn check_argument(schema: &Value, name: &str, path: &[&str]) -> Result<(), ConfigError> {
    match schema["properties"].as_object() {
        Some(known) if !known.contains_key(name) => Err(ConfigError::new(
            path,
            format!("the tool has no argument {name:?}"),
            suggest(name, known.keys()),
        )),
        _ => Ok(()),
    }
}

/// Checks that a call written in the config has only known arguments, and all the required ones.
pub(super) fn check_arguments(
    schema: &Value,
    arguments: &Map<String, Value>,
    path: &[&str],
) -> Result<(), ConfigError> {
    arguments.keys().try_for_each(|name| check_argument(schema, name, path))?;
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !arguments.contains_key(*name)) {
        Some(name) => Err(ConfigError::new(
            path,
            format!("the tool needs the argument {name:?}"),
            "add it to `arguments`",
        )),
        None => Ok(()),
    }
}

/// Checks the value of each fixed argument against the tool's schema. Errors about the input as a
/// whole, such as a missing member, are ignored, since the requester supplies the rest.
fn check_fixed(schema: &Value, fixed: &Map<String, Value>) -> Result<(), ConfigError> {
    let (Ok(validator), fixed) = (jsonschema::validator_for(schema), json!(fixed)) else {
        return Ok(());
    };
    let error = validator.iter_errors(&fixed).find_map(|error| {
        let name = error.instance_path().as_str().split('/').nth(1)?;
        Some(ConfigError::new(
            &["fixed", name],
            error.masked_with("the value").to_string(),
            "give a value that the tool's schema allows",
        ))
    });
    error.map_or(Ok(()), Err)
}

/// The skill's input schema: the tool's, with the operator's descriptions, with the target
/// required, and without the fixed arguments.
pub(crate) fn published(tool_schema: &Value, skill: &SkillSettings) -> Result<Value, ConfigError> {
    let tool_schema = &with_fixed_as_definitions(tool_schema, &skill.fixed);
    let mut schema = tool_schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    let mut required = tool_schema["required"].as_array().cloned().unwrap_or_default();
    let mut properties = tool_schema["properties"].as_object().cloned().unwrap_or_default();

    for (name, description) in &skill.describe {
        check_argument(tool_schema, name, &["describe", name])?;
        if let Some(Value::Object(property)) = properties.get_mut(name) {
            property.insert("description".into(), description.as_str().into());
        }
    }
    if let Some(target) = &skill.target {
        check_argument(tool_schema, target, &["target"])?;
        // A request that left the target out would slip past its lock and its policy.
        if !required.contains(&json!(target)) {
            required.push(json!(target));
        }
    }
    for name in skill.fixed.keys() {
        check_argument(tool_schema, name, &["fixed", name])?;
        properties.remove(name);
        required.retain(|member| member != name);
    }
    check_fixed(tool_schema, &skill.fixed)?;
    // Refuse unlisted arguments. Schemas often leave this keyword out, and a tool may accept
    // arguments that it does not advertise.
    if schema.contains_key("properties")
        && !OPEN_KEYWORDS.iter().any(|keyword| schema.contains_key(*keyword))
    {
        schema.insert("additionalProperties".into(), false.into());
    }
    if skill.description.is_some() {
        schema.retain(|keyword, _| keyword != "title" && keyword != "description");
    }
    // Examples of the whole input would show the fixed arguments.
    schema.retain(|keyword, _| {
        skill.fixed.is_empty() || keyword != "examples" && keyword != "default"
    });
    schema.insert("properties".into(), properties.into());
    schema.insert("required".into(), required.into());
    let mut schema = Value::Object(schema);
    while drop_unused_definition(&mut schema).is_some() {}
    Ok(schema)
}

/// Copies to `$defs` the schema of each fixed argument that another refers to, since that argument
/// is about to be removed. Schema generators write a type once, and refer to its first use.
fn with_fixed_as_definitions(schema: &Value, fixed: &Map<String, Value>) -> Value {
    let mut schema = schema.clone();
    for (name, number) in fixed.keys().zip(1..) {
        let step = name.replace('~', "~0").replace('/', "~1");
        let definition = format!("fixed_{number}");
        let (from, to) = (format!("#/properties/{step}"), format!("#/$defs/{definition}"));
        let can_define = schema["$defs"].is_null() || schema["$defs"].is_object();
        if can_define && redirect(&mut schema, &from, &to) {
            let mut moved = schema["properties"][name].clone();
            // These are about the fixed argument, and could show its value.
            if let Value::Object(keywords) = &mut moved {
                keywords
                    .retain(|name, _| !["description", "default", "examples"].contains(&&**name));
            }
            schema["$defs"][definition] = moved;
        }
    }
    schema
}

/// Has every reference to `from`, or into it, point to `to`. False if there was none.
fn redirect(schema: &mut Value, from: &str, to: &str) -> bool {
    let mut has_any = false;
    if let Some(Value::String(target)) = schema.get_mut("$ref")
        && let Some(rest) = target.strip_prefix(from)
        && (rest.is_empty() || rest.starts_with('/'))
    {
        (*target, has_any) = (format!("{to}{rest}"), true);
    }
    let visit = |part| has_any |= redirect(part, from, to);
    match schema {
        Value::Object(members) => members.values_mut().for_each(visit),
        Value::Array(items) => items.iter_mut().for_each(visit),
        _ => {}
    }
    has_any
}

/// Removes one definition that nothing refers to, such as the type of a fixed argument.
fn drop_unused_definition(schema: &mut Value) -> Option<Value> {
    let text = schema.to_string();
    ["$defs", "definitions"].into_iter().find_map(|section| {
        let definitions = schema.get_mut(section)?.as_object_mut()?;
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let unused = definitions
            .keys()
            .find(|name| is_plain(name) && !text.contains(&format!("#/{section}/{name}")))?
            .clone();
        definitions.remove(&unused)
    })
}

/// The schema of an object that has these members and no others.
pub(super) fn closed(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).collect();
    json!({
        "type": "object",
        "required": required,
        "properties": properties,
        "additionalProperties": false,
    })
}

/// Checks that each secret argument and result exists, since a misspelt name would leave a secret
/// unmasked, and that the target is not secret.
pub(super) fn check_secrets(tool: &Tool, skill: &SkillSettings) -> Result<(), ConfigError> {
    for name in SecretFields::new(&skill.secret_arguments).roots() {
        check_argument(&tool.input_schema, name, &["secret_arguments"])?;
        if skill.target.as_deref() == Some(name) {
            return Err(ConfigError::new(
                &["secret_arguments"],
                "a target cannot be secret: approvers, policies and locks all go by it",
                "remove it from `secret_arguments`, or choose another `target`",
            ));
        }
    }
    let known = tool.output_schema.as_ref().and_then(|schema| schema["properties"].as_object());
    for name in SecretFields::new(&skill.secret_results).roots() {
        if let Some(known) = known.filter(|known| !known.contains_key(name)) {
            return Err(ConfigError::new(
                &["secret_results"],
                format!("the tool's result has no member {name:?}"),
                suggest(name, known.keys()),
            ));
        }
    }
    Ok(())
}
