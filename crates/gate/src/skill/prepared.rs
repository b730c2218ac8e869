//! A skill that has passed its checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_backend::{Info, Tool};
use countersign_engine::gate_api::store::OpenStore;
use countersign_trust::{MasterKey, keyed_digest};
use serde_json::{Value, json};

use super::backends::Backends;
use super::example::sample;
use crate::action::{self, Action, AnyBackend};
use crate::model::{ConfigError, Plan};
use crate::redact::{HIDDEN, SecretFields, Secrets};
use crate::rules::{SkillProfile, SkillProfiles};
use crate::settings::SkillSettings;

/// How many of an input's faults one answer lists.
const MAX_FAULTS: usize = 5;

/// By id.
pub(crate) type Skills = BTreeMap<String, Skill>;

pub(crate) struct Skill {
    pub profile: Arc<SkillProfile>,
    pub action: Box<dyn Action>,
    pub backend: Arc<AnyBackend>,
    /// The backend's tools when the gate started. The card and the input's schema are from these.
    pub tools_at_start: Arc<[Tool]>,
    /// Whether the public card shows it.
    pub listed: bool,
    /// Whether it does everything but its call.
    pub shadow: bool,
    /// Whether a call with no known result may be made again.
    pub idempotent: bool,
    secret_arguments: SecretFields,
    secret_facts: Vec<String>,
    pub secret_results: SecretFields,
    input_validator: jsonschema::Validator,
    /// Unset if the tool declares no schema for its result.
    pub result_validator: Option<jsonschema::Validator>,
}

/// What the rules need to know of these skills.
pub(crate) fn profiles(skills: &Skills) -> SkillProfiles {
    skills.iter().map(|(id, skill)| (id.clone(), skill.profile.clone())).collect()
}

/// A digest of every setting that decides what a plan means. See [`Plan::setup`].
///
/// Stored plans hold it, so adding a member, or changing their order, makes waiting plans stale.
fn setup_digest(key: &MasterKey, backend: &Info, skill: &SkillSettings) -> String {
    let settings = (
        &backend.fingerprint,
        &skill.tool,
        &skill.fixed,
        &skill.target,
        &skill.facts,
        skill.platform,
        skill.action,
        &skill.namespace,
        &skill.secret_arguments,
        &skill.secret_results,
    );
    keyed_digest(key, "setup", &settings)
}

impl Skill {
    /// Checks the skill `id` among `all`. The others say which of its backend's tools change
    /// things.
    pub async fn prepare(
        id: &str,
        all: &BTreeMap<String, SkillSettings>,
        backends: &Backends,
        storage: &OpenStore,
    ) -> Result<Self, ConfigError> {
        let (here, settings) = (["skills", id], &all[id]);
        // An id becomes part of a media type and of a scope.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=64).contains(&id.len()) || !id.chars().all(is_allowed) {
            let advice = "use up to 64 letters, digits, `.`, `_` and `-`";
            return Err(ConfigError::new(&here, format!("{id:?} cannot be a skill's id"), advice));
        }
        let configured = backends.get(settings.backend()).map_err(|error| error.under(&here))?;
        let kind = action::kind_of(settings).map_err(|error| error.under(&here))?;
        let (backend, info) = (configured.backend.clone(), configured.backend.info());
        let tools = configured.tools_at_start(&*storage.store).await?;
        let siblings = all.values().filter(|other| other.backend() == settings.backend());
        let catalog = action::catalog(info.noun, tools, siblings);
        let action = kind.prepare(id, settings, &catalog).map_err(|error| error.under(&here))?;

        let compile = |schema: &Value| {
            jsonschema::validator_for(schema).map_err(|error| {
                let advice = "a schema must be valid and refer to no other document";
                ConfigError::new(
                    &here,
                    format!("the tool's schema cannot be used: {error}"),
                    advice,
                )
            })
        };
        let (offer, read_only) = (action.offer(), settings.read_only || action.only_reads());
        let profile = SkillProfile {
            id: id.into(),
            backend: info.name.clone(),
            setup: setup_digest(&storage.key, info, settings),
            namespace: action.namespace().into(),
            target_argument: action.target_argument(),
            read_only,
            has_secrets: settings.has_secrets(),
            cost: settings.cost.unwrap_or(1),
            input_schema: offer.input_schema.clone(),
            facts_schema: offer.facts_schema.clone(),
        };
        let secret_facts = settings.facts.iter().filter(|(_, fact)| fact.secret);
        Ok(Self {
            profile: Arc::new(profile),
            backend,
            tools_at_start: tools.clone(),
            listed: settings.listed,
            shadow: settings.shadow,
            idempotent: settings.idempotent || read_only,
            secret_arguments: SecretFields::new(&settings.secret_arguments),
            secret_facts: secret_facts.map(|(name, _)| name.clone()).collect(),
            secret_results: SecretFields::new(&settings.secret_results),
            input_validator: compile(&offer.input_schema)?,
            result_validator: offer.result_schema.as_ref().map(compile).transpose()?,
            action,
        })
    }

    pub fn id(&self) -> &str {
        &self.profile.id
    }

    pub fn scope(&self) -> String {
        self.profile.scope()
    }

    pub fn input_type(&self) -> String {
        format!("application/vnd.countersign.{}.input.v1+json", self.id())
    }

    pub fn result_type(&self) -> String {
        format!("application/vnd.countersign.{}.result.v1+json", self.id())
    }

    /// A request for this skill, with placeholders.
    pub fn example(&self) -> Value {
        let input = sample(&self.profile.input_schema, "input");
        json!({ "skill": self.id(), "input": input, "reason": "why it is needed" })
    }

    /// Says what is wrong with an input, without quoting it.
    pub fn validate(&self, input: &Value) -> Result<(), String> {
        let faults = self.input_validator.iter_errors(input).take(MAX_FAULTS).map(|fault| {
            format!("at input{}, {}", fault.instance_path(), fault.masked_with("the value"))
        });
        let faults: Vec<_> = faults.collect();
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        self.action.check_input(input)
    }

    /// The plan as approvers see it: without its secret fields or the gate's own credentials.
    pub fn for_approvers(&self, exact: &Plan, secrets: &Secrets) -> Plan {
        let mut plan = exact.clone();
        self.mask(&mut plan);
        plan.input = secrets.scrub(plan.input);
        plan.facts = secrets.scrub_members(plan.facts);
        plan.arguments = secrets.scrub_members(plan.arguments);
        for text in plan.warnings.iter_mut().chain([&mut plan.summary]).chain(&mut plan.target) {
            *text = secrets.scrub_text(text);
        }
        plan
    }

    /// The gate's own secrets and this plan's: all that must be redacted from what a tool says.
    pub fn secrets_of(&self, exact: &Plan, secrets: &Secrets) -> Secrets {
        if !self.profile.has_secrets {
            return secrets.clone();
        }
        secrets.and_fields(self.mask(&mut exact.clone()))
    }

    /// What to redact from text that the requester wrote and can read back. This leaves out secret
    /// facts: a requester who saw a guess at one redacted would know that the guess was right.
    pub fn secrets_sent_in(&self, exact: &Plan, secrets: &Secrets) -> Secrets {
        if self.secret_arguments.is_empty() {
            return secrets.clone();
        }
        secrets.and_fields(self.secret_arguments.mask(&mut exact.input.clone()))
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
}
