//! A skill, checked against the tool that it offers.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_engine::HIDDEN;
use countersign_engine::store::OpenStore;
use serde_json::{Value, json};

use crate::action::{self, Action};
use crate::masking::Fields;
use crate::mcp::Mcp;
use crate::secrets::Secrets;
use crate::settings::{self, Mistake, suggest};
use crate::{Plan, card};

/// How many of an input's faults one answer lists.
const MAX_FAULTS: usize = 5;

pub(crate) struct Skill {
    pub id: String,
    pub mcp: Arc<Mcp>,
    pub action: Box<dyn Action>,
    pub listed: bool,
    pub shadow: bool,
    pub cost: u64,
    pub read_only: bool,
    /// Whether a call with no known result may be made again.
    pub idempotent: bool,
    /// See `Plan::setup`.
    pub setup: String,
    pub has_secrets: bool,
    secret_arguments: Fields,
    secret_facts: Vec<String>,
    pub secret_results: Fields,
    input: jsonschema::Validator,
    /// Unset where the tool declares no schema.
    pub result: Option<jsonschema::Validator>,
}

/// The scope that a caller needs for this skill.
pub fn scope_of(skill_id: &str) -> String {
    format!("skill:{skill_id}")
}

impl Skill {
    pub async fn prepare(
        id: &str,
        all: &BTreeMap<String, settings::Skill>,
        servers: &BTreeMap<String, Arc<Mcp>>,
        storage: &OpenStore,
    ) -> Result<Self, Mistake> {
        let (here, skill) = (["skills", id], &all[id]);
        // An id becomes part of a media type and of a scope.
        if !(1..=64).contains(&id.len())
            || !id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        {
            return Err(Mistake::new(
                &here,
                format!("{id:?} cannot be a skill's id"),
                "use up to 64 letters, digits, `.`, `_` and `-`",
            ));
        }
        let mcp = servers.get(&skill.mcp).ok_or_else(|| {
            Mistake::new(
                &["skills", id, "mcp"],
                format!("there is no [mcp.{}]", skill.mcp),
                suggest(&skill.mcp, servers.keys()),
            )
        })?;
        let action = action::prepare(id, all, mcp, &*storage.store).await?;
        let compile = |schema: &Value| {
            jsonschema::validator_for(schema).map_err(|error| {
                Mistake::new(
                    &here,
                    format!("the tool's schema cannot be used: {error}"),
                    "a schema must be valid and refer to no other document",
                )
            })
        };
        let settings::Skill {
            tool,
            fixed,
            target,
            facts,
            platform,
            namespace,
            secret_arguments,
            secret_results,
            ..
        } = skill;
        let read_only = skill.read_only || action.only_reads();
        Ok(Self {
            id: id.into(),
            mcp: mcp.clone(),
            read_only,
            idempotent: skill.idempotent || read_only,
            listed: skill.listed,
            shadow: skill.shadow,
            cost: skill.cost.unwrap_or(1),
            setup: countersign_trust::keyed_digest(
                &storage.key,
                "setup",
                &(
                    mcp.fingerprint(),
                    tool,
                    fixed,
                    target,
                    facts,
                    platform,
                    skill.action,
                    namespace,
                    secret_arguments,
                    secret_results,
                ),
            ),
            has_secrets: skill.has_secrets(),
            secret_arguments: Fields::new(secret_arguments),
            secret_facts: facts
                .iter()
                .filter(|(_, it)| it.secret)
                .map(|(name, _)| name.clone())
                .collect(),
            secret_results: Fields::new(secret_results),
            input: compile(&action.offer().input_schema)?,
            result: action.offer().result_schema.as_ref().map(compile).transpose()?,
            action,
        })
    }

    /// Masks a plan's secret fields, and returns what they held.
    fn mask(&self, plan: &mut Plan) -> Vec<Value> {
        let mut arguments = Value::Object(std::mem::take(&mut plan.arguments));
        let mut taken = self.secret_arguments.mask(&mut arguments);
        if let Value::Object(arguments) = arguments {
            plan.arguments = arguments;
        }
        self.secret_arguments.mask(&mut plan.input);
        let facts = plan.facts.iter_mut().filter(|(name, _)| self.secret_facts.contains(name));
        taken.extend(facts.map(|(_, value)| std::mem::replace(value, HIDDEN.into())));
        taken
    }

    /// The plan less its secret fields and the gate's own credentials.
    pub fn for_approvers(&self, exact: &Plan, secrets: &Secrets) -> Plan {
        let mut plan = exact.clone();
        self.mask(&mut plan);
        plan.input = secrets.scrub(plan.input);
        (plan.facts, plan.arguments) =
            (secrets.scrub_members(plan.facts), secrets.scrub_members(plan.arguments));
        for text in plan.warnings.iter_mut().chain([&mut plan.summary]).chain(&mut plan.target) {
            *text = secrets.scrub_text(text);
        }
        plan
    }

    /// All that must be struck from what a tool says about this plan.
    pub fn secrets_of(&self, exact: &Plan, secrets: &Secrets) -> Secrets {
        if self.has_secrets {
            secrets.and_fields(self.mask(&mut exact.clone()))
        } else {
            secrets.clone()
        }
    }

    /// The same less the secret facts, for words that the requester wrote and can read back. Striking
    /// a fact from those would confirm a guess of it.
    pub fn secrets_sent_in(&self, exact: &Plan, secrets: &Secrets) -> Secrets {
        if self.secret_arguments.is_empty() {
            return secrets.clone();
        }
        secrets.and_fields(self.secret_arguments.mask(&mut exact.input.clone()))
    }

    pub fn scope(&self) -> String {
        scope_of(&self.id)
    }

    pub fn input_type(&self) -> String {
        format!("application/vnd.countersign.{}.input.v1+json", self.id)
    }

    pub fn result_type(&self) -> String {
        format!("application/vnd.countersign.{}.result.v1+json", self.id)
    }

    pub fn example(&self) -> Value {
        json!({ "skill": self.id, "input": card::sample(&self.action.offer().input_schema, "input"), "reason": "why it is needed" })
    }

    pub fn validate(&self, input: &Value) -> Result<(), String> {
        let faults = self.input.iter_errors(input).take(MAX_FAULTS);
        let faults: Vec<_> = faults
            .map(|fault| {
                format!("at input{}, {}", fault.instance_path(), fault.masked_with("the value"))
            })
            .collect();
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        self.action.check_input(input)
    }
}
