//! Any of a backend's tools, as a skill.

use std::collections::BTreeMap;

use async_trait::async_trait;
use countersign_backend::{CallError, Output, PickError, ReadTool, Tool};
use countersign_protocol::json;
use serde_json::{Map, Value, json};

use super::catalog::Catalog;
use super::interface::{Action, Answered, AnyBackend, Offer, Reporter, tool_error};
use super::schema;
use crate::model::{ConfigError, Ending, Plan, Reason};
use crate::redact::{HIDDEN, SecretFields};
use crate::settings::{Fact, Reconcile, SkillSettings, Success};

/// Facts are limited in size because approvers have to read them.
const MAX_FACT_BYTES: usize = 256 << 10;
const MAX_TARGET_BYTES: usize = 1024;

struct AnyTool {
    offer: Offer,
    tool: String,
    fixed: Map<String, Value>,
    target: Option<String>,
    facts: BTreeMap<String, (ReadTool, Fact)>,
    reconcile: Option<(ReadTool, Reconcile)>,
    success: Option<Success>,
    has_secret_results: bool,
}

/// A tool of an exposed backend, with the schema that it has. Its result is not checked against a
/// schema: the caller has the tool's own, as if there were no gate.
pub(crate) fn as_it_is(tool: &Tool, target: Option<&str>) -> Box<dyn Action> {
    let offer = Offer {
        description: tool.description.clone().unwrap_or_default(),
        input_schema: tool.input_schema.clone(),
        result_schema: None,
        facts_schema: schema::closed(json!({})),
    };
    Box::new(AnyTool {
        offer,
        tool: tool.name.clone(),
        fixed: Map::new(),
        target: target.map(Into::into),
        facts: BTreeMap::new(),
        reconcile: None,
        success: None,
        has_secret_results: false,
    })
}

pub(super) fn prepare(
    name: &str,
    skill: &SkillSettings,
    catalog: &Catalog,
) -> Result<Box<dyn Action>, ConfigError> {
    let tool = catalog.find(name, &["tool"])?;
    refuse_secret_references(catalog, &skill.fixed, &["fixed"])?;
    let mut facts = BTreeMap::new();
    for (fact_name, fact) in &skill.facts {
        let path = ["facts", fact_name];
        let reader = check_read(catalog, &path, &fact.tool, &fact.arguments, &fact.pointer)?;
        let used = arguments_used(tool, &path, fact.arguments.values())?;
        let secret = SecretFields::new(&skill.secret_arguments);
        if !fact.secret && secret.roots().any(|root| used.iter().any(|name| name == root)) {
            let problem = "this fact is read with a secret argument, and could echo it";
            return Err(ConfigError::new(&path, problem, "add `secret = true` to it"));
        }
        facts.insert(fact_name.clone(), (reader, fact.clone()));
    }
    let mut reconcile = None;
    if let Some(read) = &skill.reconcile {
        let path = ["reconcile"];
        let reader = check_read(catalog, &path, &read.tool, &read.arguments, &read.pointer)?;
        arguments_used(tool, &path, read.arguments.values().chain([&read.equals]))?;
        reconcile = Some((reader, read.clone()));
    }
    if let Some(success) = &skill.success {
        check_pointer(&success.pointer, &["success"])?;
    }
    schema::check_secrets(tool, skill)?;

    let mut facts_schema = schema::closed(facts.keys().map(|name| (name, json!({}))).collect());
    let required = skill.facts.iter().filter(|(_, fact)| !fact.optional);
    facts_schema["required"] = required.map(|(name, _)| name.as_str()).collect();
    let description = skill.description.as_deref().or(tool.description.as_deref());
    let offer = Offer {
        description: description.unwrap_or(name).into(),
        input_schema: schema::published(&tool.input_schema, skill)?,
        result_schema: tool.output_schema.clone(),
        facts_schema,
    };
    Ok(Box::new(AnyTool {
        offer,
        tool: name.into(),
        fixed: skill.fixed.clone(),
        target: skill.target.clone(),
        facts,
        reconcile,
        success: skill.success.clone(),
        has_secret_results: !skill.secret_results.is_empty(),
    }))
}

fn check_pointer(pointer: &str, path: &[&str]) -> Result<(), ConfigError> {
    if pointer.is_empty() || pointer.starts_with('/') {
        return Ok(());
    }
    let advice = format!("write \"/{pointer}\"");
    Err(ConfigError::new(&["pointer"], "a JSON Pointer starts with `/`", advice).under(path))
}

/// Checks the read that the operator wrote at `path`, for a fact or for `reconcile`.
fn check_read(
    catalog: &Catalog,
    path: &[&str],
    name: &str,
    arguments: &Map<String, Value>,
    pointer: &str,
) -> Result<ReadTool, ConfigError> {
    let tool = catalog.find(name, &["tool"]).map_err(|error| error.under(path))?;
    let reader = catalog.configured_read(name, path)?;
    check_pointer(pointer, path)?;
    refuse_secret_references(catalog, arguments, path)?;
    schema::check_arguments(&tool.input_schema, arguments, path)?;
    Ok(reader)
}

/// The arguments of the gated call that these templates refer to. Each must exist.
fn arguments_used<'a>(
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
fn refuse_secret_references(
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

fn filled(template: &Value, plan: &Plan) -> Option<Value> {
    fill(template, &mut |name| plan.arguments.get(name).cloned())
}

async fn read(
    backend: &AnyBackend,
    plan: &Plan,
    tool: &ReadTool,
    arguments: &Map<String, Value>,
) -> Result<Output, CallError> {
    let arguments = arguments
        .iter()
        .filter_map(|(name, template)| Some((name.clone(), filled(template, plan)?)))
        .collect();
    backend.read(tool, arguments).await
}

/// Reads a fact. If a private or secret one cannot be read, the error does not say why.
async fn read_fact(
    backend: &AnyBackend,
    plan: &Plan,
    name: &str,
    (reader, fact): &(ReadTool, Fact),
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
    reader: &ReadTool,
    fact: &Fact,
) -> Result<Value, Ending> {
    let Fact { tool, arguments, pointer, .. } = fact;
    let output = match read(backend, plan, reader, arguments).await {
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

/// A name with its case folded. Some JSON decoders, such as Go's, match member names whatever their
/// case, so `Path` could override a fixed or validated `path`.
fn case_folded(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

#[async_trait]
impl Action for AnyTool {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn check_input(&self, input: &Value) -> Result<(), String> {
        let known = self.offer.input_schema["properties"].as_object();
        let reserved: Vec<_> = self
            .fixed
            .keys()
            .chain(known.into_iter().flat_map(Map::keys))
            .map(|name| case_folded(name))
            .collect();
        let mut unlisted = input
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .filter(|name| known.is_none_or(|known| !known.contains_key(*name)));
        if let Some(name) = unlisted.find(|name| reserved.contains(&case_folded(name))) {
            return Err(format!("{name:?} is not an argument of this skill"));
        }
        let target = self.target.as_ref().and_then(|name| Some((name, input.get(name)?)));
        let Some((name, value)) = target else { return Ok(()) };
        let fits = |text: &str| (1..=MAX_TARGET_BYTES).contains(&text.len());
        if value.is_number() || value.as_str().is_some_and(fits) {
            return Ok(());
        }
        Err(format!(
            "{name:?} names the target, so it must be a number or a string of 1 to \
             {MAX_TARGET_BYTES} bytes"
        ))
    }

    fn has_target(&self) -> bool {
        self.target.is_some()
    }

    fn target(&self, input: &Value) -> Option<String> {
        let name = self.target.as_ref()?;
        let value = self.fixed.get(name).or(input.get(name))?;
        Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    async fn plan(
        &self,
        backend: &AnyBackend,
        plan: &mut Plan,
        _: &[String],
    ) -> Result<(), Ending> {
        plan.tool.clone_from(&self.tool);
        plan.arguments = plan.input.as_object().cloned().unwrap_or_default();
        plan.arguments.extend(self.fixed.clone());
        let on =
            plan.target.as_ref().map(|target| format!(" on {}", json!(target))).unwrap_or_default();
        plan.summary = format!("Call {}{on}", self.tool);
        for (name, fact) in &self.facts {
            let value = read_fact(backend, plan, name, fact).await?;
            plan.facts.insert(name.clone(), value);
        }
        Ok(())
    }

    fn hide_from_requester(&self, plan: &mut Plan) {
        let private = plan
            .facts
            .iter_mut()
            .filter(|(name, _)| self.facts.get(*name).is_none_or(|(_, fact)| fact.private));
        private.for_each(|(_, value)| *value = HIDDEN.into());
    }

    fn has_private_facts(&self) -> bool {
        self.facts.values().any(|(_, fact)| fact.private && !fact.secret)
    }

    fn preconditions(&self, plan: &Plan) -> Value {
        self.facts
            .iter()
            .filter(|(_, (_, fact))| fact.precondition)
            .map(|(name, _)| plan.facts.get(name).cloned())
            .collect()
    }

    async fn recheck(&self, backend: &AnyBackend, plan: &Plan) -> Result<(), Ending> {
        for (name, fact) in self.facts.iter().filter(|(_, (_, fact))| fact.precondition) {
            if plan.facts.get(name) != Some(&read_fact(backend, plan, name, fact).await?) {
                return Err(Ending::new(
                    Reason::PlanStale,
                    format!("The fact {name:?} has changed since the plan was made"),
                ));
            }
        }
        Ok(())
    }

    fn can_reconcile(&self) -> bool {
        self.reconcile.is_some()
    }

    async fn reconcile(&self, backend: &AnyBackend, plan: &Plan) -> Option<Value> {
        let (reader, Reconcile { tool, arguments, pointer, equals }) = self.reconcile.as_ref()?;
        let output = read(backend, plan, reader, arguments).await.ok();
        let Some(found) = output.and_then(|output| output.pick(pointer, usize::MAX).ok()) else {
            tracing::warn!(tool, pointer, "the `reconcile` read failed");
            return None;
        };
        (found == filled(equals, plan)?).then(Output::reconciled)
    }

    async fn follow(
        &self,
        _: &AnyBackend,
        Answered { answer, .. }: Answered<'_>,
        _: &dyn Reporter,
    ) -> Result<Value, Ending> {
        // An answer that was lost or cannot be read says nothing either way.
        let is_read =
            answer[Output::RECONCILED_KEY] != true && answer[Output::OVERSIZED_KEY] != true;
        let Some(Success { pointer, equals }) = self.success.as_ref().filter(|_| is_read) else {
            return Ok(answer);
        };
        let output = Output::from_value(answer.clone());
        let mut found = output.pick(pointer, usize::MAX).ok();
        found.iter_mut().for_each(json::whole_doubles_to_integers);
        if found.as_ref() == Some(equals) {
            return Ok(answer);
        }
        let said = if self.has_secret_results { String::new() } else { output.describe() };
        Err(tool_error(&format!("its result does not have {equals} at {pointer:?}. {said}")))
    }
}
