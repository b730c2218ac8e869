//! A declared tool's arguments. The input is closed, and each is needed unless it has a default.

use jsonschema::Validator;
use serde_json::{Map, Value, json};

use super::mistake::Mistake;

/// JSON Schema ignores a keyword that it does not know, so a misspelt one would check nothing.
const KEYWORDS: &str = "type enum const default description title examples deprecated $comment \
    pattern format minLength maxLength contentEncoding contentMediaType \
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    items prefixItems minItems maxItems uniqueItems contains minContains maxContains \
    unevaluatedItems properties required additionalProperties patternProperties propertyNames \
    minProperties maxProperties dependentRequired dependentSchemas unevaluatedProperties \
    allOf anyOf oneOf not if then else readOnly writeOnly $ref $defs";
/// The keywords that hold a schema, or a list of them.
const NESTING: [&str; 8] =
    ["items", "prefixItems", "contains", "additionalProperties", "allOf", "anyOf", "oneOf", "not"];

pub(crate) struct Input {
    schema: Value,
    validator: Validator,
    defaults: Map<String, Value>,
}

fn compile(schema: &Value) -> Result<Validator, String> {
    let options = jsonschema::options().should_validate_formats(true);
    options.should_ignore_unknown_formats(false).build(schema).map_err(|error| error.to_string())
}

fn unknown_keyword(schema: &Value) -> Option<&str> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().find_map(unknown_keyword);
    }
    let is_known =
        |name: &str| name.starts_with("x-") || KEYWORDS.split_whitespace().any(|word| word == name);
    let members = schema["properties"].as_object().into_iter().flat_map(Map::values);
    let mut nested = NESTING.iter().filter_map(|keyword| schema.get(keyword)).chain(members);
    let own = schema.as_object()?.keys().map(String::as_str).find(|name| !is_known(name));
    own.or_else(|| nested.find_map(unknown_keyword))
}

fn check_schema(name: &str, schema: &Value) -> Result<(), Mistake> {
    let mistake = |problem: String, advice| Err(Mistake::new(&["input", name], problem, advice));
    if !schema.is_object() {
        return mistake("this is not a JSON Schema".into(), "write it as { type = \"string\" }");
    }
    if let Some(keyword) = unknown_keyword(schema) {
        let problem = format!("JSON Schema has no keyword `{keyword}`, so it would check nothing");
        return mistake(problem, "correct it, as in `maxLength`, or remove it");
    }
    if schema["required"].is_boolean() {
        let advice = "remove it: an argument is needed unless it has a `default`";
        return mistake("`required` cannot be true or false".into(), advice);
    }
    match compile(schema) {
        Err(error) => mistake(format!("this is not a valid JSON Schema: {error}"), "correct it"),
        Ok(validator) if schema.get("default").is_some_and(|value| !validator.is_valid(value)) => {
            mistake("the default does not fit this schema".into(), "change one of them")
        }
        Ok(_) => Ok(()),
    }
}

impl Input {
    /// `schemas` has each argument's JSON Schema, by name.
    pub fn new(schemas: &Map<String, Value>) -> Result<Self, Mistake> {
        schemas.iter().try_for_each(|(name, schema)| check_schema(name, schema))?;
        let default = |(name, schema): (&String, &Value)| {
            Some((name.clone(), schema.get("default")?.clone()))
        };
        let defaults: Map<_, _> = schemas.iter().filter_map(default).collect();
        let required: Vec<_> =
            schemas.keys().filter(|name| !defaults.contains_key(*name)).collect();
        let schema = json!({
            "type": "object",
            "properties": schemas,
            "required": required,
            "additionalProperties": false,
        });
        let validator = compile(&schema)
            .map_err(|error| Mistake::new(&["input"], error, "write each schema without `$ref`"))?;
        Ok(Self { schema, validator, defaults })
    }

    pub fn schema(&self) -> &Value {
        &self.schema
    }

    pub fn defaults(&self) -> &Map<String, Value> {
        &self.defaults
    }

    /// Checks that each argument which the template at `key` names is declared, and returns the
    /// names of the others.
    pub fn besides(&self, named: &[&str], key: &str) -> Result<Vec<String>, Mistake> {
        let declared = &self.schema["properties"];
        if let Some(name) = named.iter().find(|name| declared.get(name).is_none()) {
            let advice = format!("add input.{name} = {{ type = \"string\" }}");
            return Err(Mistake::new(&[key], format!("the tool has no argument {name:?}"), advice));
        }
        let names = declared.as_object().into_iter().flat_map(Map::keys);
        Ok(names.filter(|name| !named.contains(&name.as_str())).cloned().collect())
    }

    /// Whether the operator wrote this very value, in the argument's `enum`, `const` or `default`.
    pub fn lists(&self, name: &str, value: &Value) -> bool {
        let schema = &self.schema["properties"][name];
        let single = ["const", "default"].into_iter().filter_map(|keyword| schema.get(keyword));
        schema["enum"].as_array().into_iter().flatten().chain(single).any(|listed| listed == value)
    }

    /// Adds the defaults, and checks each argument against its schema.
    pub fn complete(&self, given: Map<String, Value>) -> Result<Map<String, Value>, String> {
        let mut arguments = Value::from_iter(self.defaults.clone().into_iter().chain(given));
        if let Err(fault) = self.validator.validate(&arguments) {
            let (place, problem) = (fault.instance_path(), fault.masked_with("the value"));
            return Err(format!("at input{place}, {problem}"));
        }
        Ok(arguments.as_object_mut().map(std::mem::take).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input(schemas: Value) -> Result<Input, Mistake> {
        Input::new(schemas.as_object().unwrap())
    }

    #[test]
    fn a_schema_that_would_check_less_than_it_seems_to_is_a_mistake() {
        for (schema, problem) in [
            (json!("string"), "not a JSON Schema"),
            (json!({ "type": "text" }), "not a valid"),
            (json!({ "pattern": "(" }), "not a valid"),
            (json!({ "format": "e-mail" }), "not a valid"),
            (json!({ "max_length": 3 }), "`max_length`"),
            (json!({ "items": { "properties": { "b": { "patern": "x" } } } }), "`patern`"),
            (json!({ "required": true }), "`required`"),
            (json!({ "type": "integer", "default": "1" }), "the default"),
        ] {
            let mistake = input(json!({ "a": schema })).err().unwrap();
            assert!(mistake.problem.contains(problem), "{mistake:?}");
            assert_eq!(mistake.key, ["input", "a"]);
        }
    }

    #[test]
    fn the_input_is_closed_and_only_an_argument_with_a_default_may_be_left_out() {
        let input = input(json!({ "to": { "format": "email" }, "n": { "default": 1 } })).unwrap();
        let complete = |given: Value| input.complete(given.as_object().unwrap().clone());
        assert_eq!(
            json!(complete(json!({ "to": "a@b.c" })).unwrap()),
            json!({ "to": "a@b.c", "n": 1 })
        );
        for refused in [json!({}), json!({ "to": "marker" }), json!({ "to": "a@b.c", "more": 1 })] {
            assert!(!complete(refused).unwrap_err().contains("marker"));
        }
    }
}
