//! From a tool's input schema to the one that the card publishes.

use serde_json::{Map, Value, json};

use crate::redact::SecretFields;
use countersign_backend::Tool;

use crate::settings::{ConfigError, SkillSettings, suggest};

/// Keywords with which a schema admits members that its `properties` do not list.
const OPENERS: [&str; 7] = [
    "additionalProperties",
    "unevaluatedProperties",
    "patternProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
];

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

/// Checks the names in a call that the operator wrote out.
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

/// Faults of the whole, such as missing members, are the requester's to avoid.
fn check_fixed(schema: &Value, fixed: &Map<String, Value>) -> Result<(), ConfigError> {
    let (Ok(validator), fixed) = (jsonschema::validator_for(schema), json!(fixed)) else {
        return Ok(());
    };
    let fault = validator.iter_errors(&fixed).find_map(|fault| {
        let name = fault.instance_path().as_str().split('/').nth(1)?;
        Some(ConfigError::new(
            &["fixed", name],
            fault.masked_with("the value").to_string(),
            "give a value that the tool's schema allows",
        ))
    });
    fault.map_or(Ok(()), Err)
}

pub(crate) fn published(tool_schema: &Value, skill: &SkillSettings) -> Result<Value, ConfigError> {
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
        required.retain(|it| it != name);
    }
    check_fixed(tool_schema, &skill.fixed)?;
    // Schemas often leave this out, and a tool may have arguments that it does not advertise.
    if schema.contains_key("properties")
        && !OPENERS.iter().any(|keyword| schema.contains_key(*keyword))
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

/// A fixed argument's type may be spelled out among the definitions.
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
    json!({ "type": "object", "required": required, "properties": properties, "additionalProperties": false })
}

/// A misspelt name would leave a secret in the open.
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
    let known = tool.output_schema.as_ref().and_then(|it| it["properties"].as_object());
    for name in SecretFields::new(&skill.secret_results).roots() {
        if let Some(known) = known.filter(|it| !it.contains_key(name)) {
            return Err(ConfigError::new(
                &["secret_results"],
                format!("the tool's result has no member {name:?}"),
                suggest(name, known.keys()),
            ));
        }
    }
    Ok(())
}
