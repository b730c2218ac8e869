//! Any MCP tool, as a skill.

use std::collections::BTreeMap;

use async_trait::async_trait;
use countersign_engine::{HIDDEN, Turn};
use countersign_protocol::{Timestamp, json};
use serde_json::{Map, Value, json};

use super::{Action, Offer, find_tool, schema};
use crate::Plan;
use crate::ending::{Ending, Reason};
use crate::masking::Fields;
use crate::mcp::{CallError, Mcp, Output, Tool, Unpicked};
use crate::settings::{Fact, Mistake, Reconcile, Skill};
use crate::target::History;

/// Approvers read the facts.
const MAX_FACT_BYTES: usize = 256 << 10;
const MAX_TARGET_BYTES: usize = 1024;

struct AnyTool {
    offer: Offer,
    tool: String,
    fixed: Map<String, Value>,
    target: Option<String>,
    facts: BTreeMap<String, Fact>,
    reconcile: Option<Reconcile>,
}

/// `gated` are the tools of this server that some skill offers as a change.
pub(super) fn prepare(
    name: &str,
    skill: &Skill,
    gated: &[&str],
    catalog: &[Tool],
) -> Result<Box<dyn Action>, Mistake> {
    let tool = find_tool(catalog, name, &["tool"])?;
    refuse_secret_references(&skill.fixed, &["fixed"])?;
    let check_read = |path: &[&str],
                      read: &str,
                      arguments: &Map<String, Value>,
                      expected: Option<&Value>,
                      pointer: &str| {
        let reader = find_tool(catalog, read, &["tool"]).map_err(|it| it.under(path))?;
        if gated.contains(&read) {
            return Err(Mistake::new(
                path,
                "this would call a gated tool with no approval",
                "name a tool that only reads",
            ));
        }
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return Err(Mistake::new(
                &["pointer"],
                "a JSON Pointer starts with `/`",
                format!("write \"/{pointer}\""),
            )
            .under(path));
        }
        refuse_secret_references(arguments, path)?;
        schema::check_arguments(&reader.input_schema, arguments, path)?;
        let mut used = Vec::new();
        for template in arguments.values().chain(expected) {
            fill(template, &mut |argument| {
                used.push(argument.to_owned());
                None
            });
        }
        used.iter()
            .try_for_each(|argument| schema::check_argument(&tool.input_schema, argument, path))?;
        Ok(used)
    };
    for (fact, read) in &skill.facts {
        let used = check_read(&["facts", fact], &read.tool, &read.arguments, None, &read.pointer)?;
        if !read.secret
            && Fields::new(&skill.secret_arguments)
                .roots()
                .any(|name| used.iter().any(|it| it == name))
        {
            return Err(Mistake::new(
                &["facts", fact],
                "this fact is read with a secret argument, and could echo it",
                "add `secret = true` to it",
            ));
        }
    }
    if let Some(read) = &skill.reconcile {
        check_read(&["reconcile"], &read.tool, &read.arguments, Some(&read.equals), &read.pointer)?;
    }
    schema::check_secrets(tool, skill)?;
    let mut facts_schema =
        schema::closed(skill.facts.keys().map(|name| (name, json!({}))).collect());
    facts_schema["required"] =
        skill.facts.iter().filter(|(_, it)| !it.optional).map(|(name, _)| name.as_str()).collect();
    let offer = Offer {
        description: skill
            .description
            .clone()
            .or(tool.description.clone())
            .unwrap_or_else(|| name.into()),
        input_schema: schema::published(&tool.input_schema, skill)?,
        result_schema: tool.output_schema.clone(),
        facts_schema,
    };
    let Skill { fixed, target, facts, reconcile, .. } = skill.clone();
    Ok(Box::new(AnyTool { offer, tool: name.into(), fixed, target, facts, reconcile }))
}

/// Elsewhere in the config, `{ env = "NAME" }` stands for a secret. Here it would be sent as it is.
fn refuse_secret_references(arguments: &Map<String, Value>, path: &[&str]) -> Result<(), Mistake> {
    let is_reference = |value: &Value| {
        value.as_object().is_some_and(|it| it.len() == 1)
            && (value["env"].is_string() || value["file"].is_string())
    };
    match arguments.iter().find(|(_, value)| is_reference(value)) {
        Some((name, _)) => Err(Mistake::new(
            path,
            format!("the argument `{name}` cannot be read from a variable or a file"),
            "give the MCP server its credential in its own table",
        )),
        None => Ok(()),
    }
}

/// Replaces each `{ argument = "NAME" }` in an operator's template. One that is unset is left out.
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
                    .filter_map(|(key, it)| Some((key.clone(), fill(it, argument)?)))
                    .collect(),
            ),
        },
        Value::Array(items) => Some(items.iter().filter_map(|it| fill(it, argument)).collect()),
        constant => Some(constant.clone()),
    }
}

fn filled(template: &Value, plan: &Plan) -> Option<Value> {
    fill(template, &mut |name| plan.arguments.get(name).cloned())
}

async fn read(
    mcp: &Mcp,
    plan: &Plan,
    tool: &str,
    arguments: &Map<String, Value>,
) -> Result<Output, CallError> {
    let arguments =
        arguments.iter().filter_map(|(name, it)| Some((name.clone(), filled(it, plan)?))).collect();
    mcp.read(tool, arguments).await
}

async fn read_fact(mcp: &Mcp, plan: &Plan, name: &str, fact: &Fact) -> Result<Value, Ending> {
    let read = read_fact_openly(mcp, plan, name, fact).await;
    read.map_err(|ending| match ending.reason {
        // The tool's words, and the fact's size or shape, are as private as the fact.
        Reason::FactsUnavailable if fact.private || fact.secret => {
            let cause = (!fact.secret).then(|| mcp.loggable(&ending.text)).flatten();
            tracing::warn!(fact = name, ?cause, "a private fact could not be read");
            Ending::new(ending.reason, format!("The gate could not read the private fact {name:?}"))
        }
        _ => ending,
    })
}

async fn read_fact_openly(
    mcp: &Mcp,
    plan: &Plan,
    name: &str,
    fact: &Fact,
) -> Result<Value, Ending> {
    let Fact { tool, arguments, pointer, .. } = fact;
    let output = match read(mcp, plan, tool, arguments).await {
        Err(CallError::Failed(_)) if fact.optional => return Ok(Value::Null),
        output => output?,
    };
    match output.pick(pointer, MAX_FACT_BYTES) {
        Ok(value) if json::check_value_depth(&value, json::DEFAULT_MAX_DEPTH / 2).is_ok() => {
            Ok(value)
        }
        // A wrong pointer is not optional: a fact that is always null would guard nothing.
        Err(Unpicked::Absent) => {
            Err(CallError::Failed(format!("the result of {tool} has nothing at {pointer}")).into())
        }
        _ => {
            let problem = format!(
                "The fact {name:?} is past the limit of {MAX_FACT_BYTES} bytes or 32 levels; the operator can narrow it with `pointer`"
            );
            Err(Ending::new(Reason::FactsUnavailable, problem))
        }
    }
}

/// Go's JSON decoder, for one, matches member names whatever their case.
fn folded(name: &str) -> String {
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
            .map(|it| folded(it))
            .collect();
        let mut unlisted = input
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .filter(|name| known.is_none_or(|it| !it.contains_key(*name)));
        if let Some(name) = unlisted.find(|name| reserved.contains(&folded(name))) {
            return Err(format!("{name:?} is not an argument of this skill"));
        }
        match self.target.as_ref().and_then(|name| Some((name, input.get(name)?))) {
            Some((name, value))
                if !(value.is_number()
                    || value
                        .as_str()
                        .is_some_and(|it| (1..=MAX_TARGET_BYTES).contains(&it.len()))) =>
            {
                Err(format!(
                    "{name:?} names the target, so it must be a number or a string of 1 to {MAX_TARGET_BYTES} bytes"
                ))
            }
            _ => Ok(()),
        }
    }

    fn target(&self, input: &Value) -> Option<String> {
        let name = self.target.as_ref()?;
        let value = self.fixed.get(name).or(input.get(name))?;
        Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    async fn plan(&self, mcp: &Mcp, plan: &mut Plan, _: &History) -> Result<(), Ending> {
        plan.tool.clone_from(&self.tool);
        plan.arguments = plan.input.as_object().cloned().unwrap_or_default();
        plan.arguments.extend(self.fixed.clone());
        let on =
            plan.target.as_ref().map(|target| format!(" on {}", json!(target))).unwrap_or_default();
        plan.summary = format!("Call {}{on}", self.tool);
        for (name, fact) in &self.facts {
            let value = read_fact(mcp, plan, name, fact).await?;
            plan.facts.insert(name.clone(), value);
        }
        Ok(())
    }

    fn hide_from_requester(&self, plan: &mut Plan) {
        let private = plan
            .facts
            .iter_mut()
            .filter(|(name, _)| self.facts.get(*name).is_none_or(|fact| fact.private));
        private.for_each(|(_, value)| *value = HIDDEN.into());
    }

    fn has_private_facts(&self) -> bool {
        self.facts.values().any(|fact| fact.private && !fact.secret)
    }

    fn preconditions(&self, plan: &Plan) -> Value {
        self.facts
            .iter()
            .filter(|(_, fact)| fact.precondition)
            .map(|(name, _)| plan.facts.get(name).cloned())
            .collect()
    }

    async fn recheck(&self, mcp: &Mcp, plan: &Plan) -> Result<(), Ending> {
        for (name, fact) in self.facts.iter().filter(|(_, fact)| fact.precondition) {
            if plan.facts.get(name) != Some(&read_fact(mcp, plan, name, fact).await?) {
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

    async fn reconcile(&self, mcp: &Mcp, plan: &Plan) -> Option<Value> {
        let Reconcile { tool, arguments, pointer, equals } = self.reconcile.as_ref()?;
        let output = read(mcp, plan, tool, arguments).await.ok();
        let Some(found) = output.and_then(|output| output.pick(pointer, usize::MAX).ok()) else {
            tracing::warn!(tool, pointer, "the `reconcile` read failed");
            return None;
        };
        (found == filled(equals, plan)?).then(Output::reconciled)
    }

    async fn follow(
        &self,
        _: &Mcp,
        _: &Plan,
        answer: Value,
        _: Timestamp,
        _: &Turn,
    ) -> Result<Value, Ending> {
        Ok(answer)
    }
}
