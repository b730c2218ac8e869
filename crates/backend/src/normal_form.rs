//! One form for the many ways to write a JSON Schema, so that two can be compared. No I/O.
//!
//! A server that is upgraded or restarted often lists the same schema with other titles, in another
//! order, or with a definition moved. Schemas with equal normal forms accept the same values. The
//! converse need not hold, and then a plan is only stale without need.

use serde_json::{Map, Value, json};

/// Keywords that accept or refuse nothing. `default` is not one, since it changes what a call
/// means.
const ANNOTATIONS: [&str; 8] = [
    "title",
    "description",
    "examples",
    "deprecated",
    "$comment",
    "$schema",
    "$defs",
    "definitions",
];
/// Keywords that change what a reference points to.
const SCOPING: [&str; 4] = ["$id", "$anchor", "$dynamicRef", "$recursiveRef"];
/// References can make a small schema stand for a huge or a deep one.
const MAX_SUBSCHEMAS: usize = 10_000;
const MAX_REFERENCE_DEPTH: usize = 16;

/// A schema that has no normal form is its own.
pub(crate) fn normal_form(schema: &Value) -> Value {
    let mut walk = Walk { root: schema, followed: vec!["#"], visited: 0 };
    walk.schema(schema).unwrap_or_else(|| schema.clone())
}

struct Walk<'a> {
    root: &'a Value,
    /// The references that led here.
    followed: Vec<&'a str>,
    visited: usize,
}

impl<'a> Walk<'a> {
    fn schema(&mut self, schema: &'a Value) -> Option<Value> {
        self.visited += 1;
        let keywords = match schema {
            _ if self.visited > MAX_SUBSCHEMAS => return None,
            Value::Object(keywords) => keywords,
            Value::Bool(true) => return Some(json!({})),
            other => return Some(other.clone()),
        };
        let mut normal = Map::new();
        for (keyword, value) in keywords {
            let (keyword, value) = match keyword.as_str() {
                keyword if ANNOTATIONS.contains(&keyword) => continue,
                keyword if SCOPING.contains(&keyword) => return None,
                "const" if !keywords.contains_key("enum") => ("enum", json!([value])),
                keyword => (keyword, self.keyword(keyword, value)?),
            };
            normal.insert(keyword.into(), value);
        }
        Some(simplified(normal))
    }

    fn keyword(&mut self, keyword: &str, value: &'a Value) -> Option<Value> {
        Some(match (keyword, value) {
            ("$ref", _) => self.reference(value.as_str()?)?,
            ("type", Value::String(_)) => json!([value]),
            ("type" | "required" | "enum", Value::Array(items)) => sorted(items.clone()),
            ("allOf" | "anyOf" | "oneOf", Value::Array(items)) => sorted(self.each(items)?),
            ("items" | "prefixItems", Value::Array(items)) => self.each(items)?.into(),
            ("properties" | "patternProperties" | "dependentSchemas", Value::Object(members)) => {
                let members = members.iter();
                members.map(|(name, one)| Some((name, self.schema(one)?))).collect::<Option<_>>()?
            }
            (
                "items"
                | "contains"
                | "not"
                | "if"
                | "then"
                | "else"
                | "propertyNames"
                | "additionalProperties"
                | "additionalItems"
                | "unevaluatedProperties"
                | "unevaluatedItems",
                _,
            ) => self.schema(value)?,
            _ if value.to_string().contains("\"$ref\"") => return None,
            _ => value.clone(),
        })
    }

    fn each(&mut self, schemas: &'a [Value]) -> Option<Vec<Value>> {
        schemas.iter().map(|schema| self.schema(schema)).collect()
    }

    fn reference(&mut self, target: &'a str) -> Option<Value> {
        if let Some(place) = self.followed.iter().position(|followed| *followed == target) {
            return Some(json!({ "$recurs": place }));
        }
        let schema = self.root.pointer(target.strip_prefix('#')?);
        let schema = schema.filter(|_| self.followed.len() < MAX_REFERENCE_DEPTH)?;
        self.followed.push(target);
        let normal = self.schema(schema);
        self.followed.pop();
        normal
    }
}

fn sorted(mut items: Vec<Value>) -> Value {
    items.sort_by_cached_key(Value::to_string);
    items.into()
}

/// Drops keywords that say nothing, and unwraps those that only wrap another schema.
fn simplified(mut schema: Map<String, Value>) -> Value {
    schema.retain(|keyword, value| match keyword.as_str() {
        "required" => *value != json!([]),
        "properties" | "additionalProperties" | "items" => *value != json!({}),
        _ => true,
    });
    if let Some(types) = schema.get("anyOf").and_then(bare_types)
        && !schema.contains_key("type")
    {
        schema.remove("anyOf");
        schema.insert("type".into(), types);
    }
    for wrapper in ["$ref", "allOf", "anyOf", "oneOf"] {
        let inner = match schema.get(wrapper) {
            Some(Value::Array(only)) if only.len() == 1 => only[0].as_object(),
            inner => inner.and_then(Value::as_object),
        };
        let is_alone = schema.keys().all(|keyword| keyword == wrapper || keyword == "default");
        if let Some(mut inner) = inner.filter(|_| is_alone).cloned() {
            inner.extend(schema.remove_entry("default"));
            return inner.into();
        }
    }
    schema.into()
}

/// The types of these alternatives, if each has a type and nothing else.
fn bare_types(alternatives: &Value) -> Option<Value> {
    let mut types = Vec::new();
    for alternative in alternatives.as_array()? {
        let only = alternative.as_object().filter(|keywords| keywords.len() == 1)?;
        types.extend(only.get("type")?.as_array()?.iter().cloned());
    }
    Some(sorted(types))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(member: Value) -> Value {
        json!({ "type": "object", "properties": { "title": member } })
    }

    #[test]
    fn ways_to_write_the_same_schema_have_one_form() {
        let by_reference = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": ["object"],
            "properties": { "title": { "allOf": [{ "$ref": "#/$defs/T" }], "title": "T" } },
            "$defs": { "T": { "const": "a" } },
            "required": [],
            "additionalProperties": true,
        });
        for (one, other) in [
            (with(json!({ "enum": ["a"] })), by_reference),
            (json!({ "required": ["a", "b"] }), json!({ "required": ["b", "a"] })),
            (
                with(json!({ "type": ["string", "null"] })),
                with(json!({ "anyOf": [{ "type": "null" }, { "type": "string" }] })),
            ),
        ] {
            assert_eq!(normal_form(&one), normal_form(&other));
        }
    }

    #[test]
    fn schemas_that_accept_or_mean_something_else_differ() {
        let tree = |leaf| {
            let node = json!({ "type": leaf, "items": { "$ref": "#/$defs/N" } });
            json!({ "$ref": "#/$defs/N", "$defs": { "N": node } })
        };
        let anchored =
            |kind| json!({ "$ref": "#a", "$defs": { "A": { "$anchor": "a", "type": kind } } });
        for (one, other) in [
            (with(json!({})), json!({ "type": "object" })),
            (with(json!({ "default": false })), with(json!({ "default": true }))),
            (with(json!({ "const": { "title": 1 } })), with(json!({ "const": { "title": 2 } }))),
            (json!({ "prefixItems": [true, false] }), json!({ "prefixItems": [false, true] })),
            (json!({ "additionalProperties": false }), json!({})),
            (tree("array"), tree("string")),
            (anchored("array"), anchored("string")),
        ] {
            assert_ne!(normal_form(&one), normal_form(&other), "{one}");
        }
    }

    #[test]
    fn references_that_multiply_are_not_expanded() {
        let level = |n: usize| {
            let next = json!({ "$ref": format!("#/$defs/{}", n + 1) });
            (n.to_string(), json!({ "allOf": vec![next; 10] }))
        };
        let mut definitions: Value = (0..12).map(level).collect();
        definitions["12"] = json!({});
        let schema = json!({ "$ref": "#/$defs/0", "$defs": definitions });
        assert_eq!(normal_form(&schema), schema);
    }
}
