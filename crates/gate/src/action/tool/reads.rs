//! The reads that an operator writes for a skill: its facts, and `reconcile`.

use std::sync::Arc;

use countersign_backend::declared::Declaration;
use countersign_backend::{CallError, Output, PickError, ReadTool, Tool};
use countersign_protocol::json;
use serde_json::{Map, Value};

use crate::action::catalog::Catalog;
use crate::action::{AnyBackend, schema};
use crate::model::{ConfigError, Ending, Plan, Reason};
use crate::settings::Fact;

/// Facts are limited in size because approvers have to read them.
const MAX_FACT_BYTES: usize = 256 << 10;

pub(super) struct Read {
    tool: ReadTool,
    declaration: Option<Arc<Declaration>>,
    /// Each is a template for [`fill`].
    arguments: Map<String, Value>,
}

impl Read {
    /// Checks the read that the operator wrote at `path`.
    pub fn new(
        catalog: &Catalog,
        path: &[&str],
        name: &str,
        arguments: &Map<String, Value>,
        pointer: &str,
    ) -> Result<Self, ConfigError> {
        let listed = catalog.find(name, &["tool"]).map_err(|error| error.under(path))?;
        let tool = catalog.configured_read(name, path)?;
        check_pointer(pointer, path)?;
        refuse_secret_references(catalog, arguments, path)?;
        schema::check_arguments(&listed.input_schema, arguments, path)?;
        Ok(Self { tool, declaration: listed.declaration.clone(), arguments: arguments.clone() })
    }

    fn arguments_for(&self, gated: &Map<String, Value>) -> Map<String, Value> {
        let templates = self.arguments.iter();
        templates.filter_map(|(name, one)| Some((name.clone(), filled(one, gated)?))).collect()
    }

    /// Says why its tool would refuse it, beside a gated call with these arguments.
    pub fn check(&self, gated: &Map<String, Value>) -> Result<(), String> {
        let Some(tool) = &self.declaration else { return Ok(()) };
        let explain = |fault| format!("for the gate's read with {}: {fault}", self.tool.name());
        tool.complete(self.arguments_for(gated)).map(drop).map_err(explain)
    }

    pub async fn run(&self, backend: &AnyBackend, plan: &Plan) -> Result<Output, CallError> {
        backend.read(&self.tool, self.arguments_for(&plan.arguments)).await
    }
}

pub(super) fn check_pointer(pointer: &str, path: &[&str]) -> Result<(), ConfigError> {
    if pointer.is_empty() || pointer.starts_with('/') {
        return Ok(());
    }
    let advice = format!("write \"/{pointer}\"");
    Err(ConfigError::new(&["pointer"], "a JSON Pointer starts with `/`", advice).under(path))
}

/// The arguments of the gated call that these templates refer to. Each must exist.
pub(super) fn arguments_used<'a>(
    gated: &Tool,
    path: &[&str],
    templates: impl Iterator<Item = &'a Value>,
) -> Result<Vec<String>, ConfigError> {
    let mut used = Vec::new();
    for template in templates {
        fill(template, &mut |name| {
            used.push(name.to_owned());
            None
        });
    }
    used.iter().try_for_each(|name| schema::check_argument(&gated.input_schema, name, path))?;
    Ok(used)
}

/// Refuses an argument written as `{ env = "NAME" }` or `{ file = "PATH" }`. Elsewhere in the
/// config those stand for a secret, but here they would be sent to the tool literally.
pub(super) fn refuse_secret_references(
    catalog: &Catalog,
    arguments: &Map<String, Value>,
    path: &[&str],
) -> Result<(), ConfigError> {
    let is_reference = |value: &Value| {
        value.as_object().is_some_and(|members| members.len() == 1)
            && (value["env"].is_string() || value["file"].is_string())
    };
    match arguments.iter().find(|(_, value)| is_reference(value)) {
        Some((name, _)) => Err(ConfigError::new(
            path,
            format!("the argument `{name}` cannot be read from a variable or a file"),
            format!("give the {} its credential in its own table", catalog.noun),
        )),
        None => Ok(()),
    }
}

/// Replaces each `{ argument = "NAME" }` in an operator's template with that argument's value. If
/// the argument is unset, the member or item is left out.
pub(crate) fn fill(
    template: &Value,
    argument: &mut dyn FnMut(&str) -> Option<Value>,
) -> Option<Value> {
    match template {
        Value::Object(members) => match members.get("argument").and_then(Value::as_str) {
            Some(name) if members.len() == 1 => argument(name),
            _ => Some(
                members
                    .iter()
                    .filter_map(|(key, member)| Some((key.clone(), fill(member, argument)?)))
                    .collect(),
            ),
        },
        Value::Array(items) => Some(items.iter().filter_map(|item| fill(item, argument)).collect()),
        constant => Some(constant.clone()),
    }
}

pub(super) fn filled(template: &Value, gated: &Map<String, Value>) -> Option<Value> {
    fill(template, &mut |name| gated.get(name).cloned())
}

/// Reads a fact. If a private or secret one cannot be read, the error does not say why.
pub(super) async fn read_fact(
    backend: &AnyBackend,
    plan: &Plan,
    name: &str,
    (reader, fact): &(Read, Fact),
) -> Result<Value, Ending> {
    let read = read_fact_unmasked(backend, plan, name, reader, fact).await;
    read.map_err(|ending| match ending.reason {
        // The tool's error, and the fact's size or shape, are as private as the fact itself.
        Reason::FactsUnavailable if fact.private || fact.secret => {
            let cause = (!fact.secret).then(|| backend.info().loggable(&ending.text)).flatten();
            tracing::warn!(fact = name, ?cause, "a private fact could not be read");
            Ending::new(ending.reason, format!("The gate could not read the private fact {name:?}"))
        }
        _ => ending,
    })
}

async fn read_fact_unmasked(
    backend: &AnyBackend,
    plan: &Plan,
    name: &str,
    reader: &Read,
    fact: &Fact,
) -> Result<Value, Ending> {
    let Fact { tool, pointer, .. } = fact;
    let output = match reader.run(backend, plan).await {
        Err(CallError::Failed(_)) if fact.optional => return Ok(Value::Null),
        output => output?,
    };
    match output.pick(pointer, MAX_FACT_BYTES) {
        Ok(value) if json::check_value_depth(&value, json::DEFAULT_MAX_DEPTH / 2).is_ok() => {
            Ok(value)
        }
        // This is an error even for an optional fact: a wrong pointer would make the fact always
        // null, and then it would guard nothing.
        Err(PickError::Absent) => {
            Err(CallError::failed(format!("the result of {tool} has nothing at {pointer}")).into())
        }
        _ => {
            let problem = format!(
                "The fact {name:?} is past the limit of {MAX_FACT_BYTES} bytes or 32 levels; the \
                 operator can narrow it with `pointer`"
            );
            Err(Ending::new(Reason::FactsUnavailable, problem))
        }
    }
}
