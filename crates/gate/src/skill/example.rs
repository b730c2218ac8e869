//! Making up an input to show in the card, and in the answer to a malformed request.

use serde_json::{Value, json};

/// A value that shows a schema's shape: its required members, with placeholders.
pub(crate) fn sample(schema: &Value, name: &str) -> Value {
    let given = [&schema["examples"][0], &schema["default"], &schema["const"], &schema["enum"][0]];
    if let Some(given) = given.into_iter().find(|value| !value.is_null()) {
        return given.clone();
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => json!(false),
        Some("array") => json!([sample(&schema["items"], name)]),
        Some("object") => {
            let required =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            required
                .map(|member| (member.to_owned(), sample(&schema["properties"][member], member)))
                .collect()
        }
        _ => name.to_uppercase().into(),
    }
}
