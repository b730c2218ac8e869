//! A skill that has passed its checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_backend::declared::Declaration;
use countersign_backend::{CallContext, ChangingTools, ReadTool, TimeLimit, Tool, ToolList};
use countersign_engine::gate_api::store::OpenStore;
use countersign_protocol::Error;
use countersign_trust::{Identity, MasterKey};
use serde_json::{Value, json};

use super::backends::Backends;
use super::example::sample;
use super::patterns::{self, Patterns};
use super::setup::setup_digest;
use crate::action::{self, Action, AnyBackend};
use crate::model::artifacts::RAW_RESULT_TYPE;
use crate::model::{ConfigError, Plan, check_name};
use crate::redact::{HIDDEN, SecretFields, Secrets};
use crate::rules::{SkillProfile, SkillProfiles, stands_for, wildcard_of};
use crate::settings::SkillSettings;

/// How many of an input's faults one answer lists.
const MAX_FAULTS: usize = 5;

/// By id.
pub(crate) type Skills = BTreeMap<String, Arc<Skill>>;

pub(crate) struct Skill {
    pub profile: Arc<SkillProfile>,
    pub action: Box<dyn Action>,
    pub backend: Arc<AnyBackend>,
    /// The backend's tools when this was set up. The card and the input's schema are from these.
    pub tools_at_start: Arc<ToolList>,
    /// Whether a `[skills]` table names it. Otherwise it is an exposed backend's, and is set up
    /// anew when its tool changes.
    pub is_configured: bool,
    /// Whether it is a deploy skill, whose schemas are the gate's own.
    pub is_built_in: bool,
    /// Whether its backend is exposed, so that a caller may want the tool's whole answer.
    pub keeps_answer: bool,
    /// Whether the operator has fixed, described or required any of the tool's arguments.
    pub(super) narrows_input: bool,
    /// Its tool, if a request needs no facts and may be read with no task.
    pub direct_read: Option<ReadTool>,
    /// The targets that are treated as if they did not exist.
    pub hidden: Patterns,
    /// Whether the public card shows it.
    pub listed: bool,
    /// Whether it does everything but its call.
    pub shadow: bool,
    /// How long its call may take. Unset for an exposed backend's own skill, which has no table.
    pub time_limit: Option<TimeLimit>,
    secret_arguments: SecretFields,
    secret_facts: Vec<String>,
    pub secret_results: SecretFields,
    /// Unset for an exposed tool whose schema cannot be used, which must then check its own input.
    input_validator: Option<jsonschema::Validator>,
    /// Unset if the tool declares no schema for its result.
    pub result_validator: Option<jsonschema::Validator>,
}

/// Where a skill's tool is from.
pub(super) struct Source<'a> {
    pub backend: Arc<AnyBackend>,
    pub tools: &'a Arc<ToolList>,
    pub is_exposed: bool,
}

/// What the rules need to know of these skills.
pub(crate) fn profiles<'a>(skills: impl IntoIterator<Item = &'a Arc<Skill>>) -> SkillProfiles {
    skills.into_iter().map(|skill| (skill.id().into(), skill.profile.clone())).collect()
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
        check_name(id, "a skill's id").map_err(|error| error.under(&here))?;
        let configured = backends.of(settings).map_err(|error| error.under(&here))?;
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
        let offer = action.offer();
        let input_validator = Some(compile(&offer.input_schema)?);
        let result_validator = offer.result_schema.as_ref().map(compile).transpose()?;
        let direct_read =
            settings.tool.as_deref().filter(|_| settings.read_only && settings.facts.is_empty());
        let direct_read = direct_read.and_then(|tool| catalog.configured_read(tool, &[]).ok());
        let source = Source { backend, tools, is_exposed: configured.is_exposed };
        let skill = Self::new(id, settings, action, source, &storage.key);
        let usual = info.timeout.max(skill.action.least_time_limit());
        let length = settings.timeout.map_or(usual, |span| span.0);
        let time_limit = Some(TimeLimit { length, table: format!("skills.{id:?}") });
        Ok(Self {
            is_configured: true,
            time_limit,
            direct_read,
            input_validator,
            result_validator,
            ..skill
        })
    }

    /// The skill for a tool of an exposed backend that no `[skills]` table names. `settings` has
    /// what the operator's patterns say of it.
    pub(super) fn for_exposed(
        id: &str,
        tool: &Tool,
        settings: &SkillSettings,
        source: Source,
        key: &MasterKey,
    ) -> Self {
        let changing = ChangingTools::new((!settings.read_only).then_some(&*tool.name));
        let action = action::tool::as_it_is(tool, settings.target.as_deref());
        Self {
            direct_read: changing.check_read(&tool.name),
            input_validator: jsonschema::validator_for(&tool.input_schema).ok(),
            ..Self::new(id, settings, action, source, key)
        }
    }

    pub(super) fn new(
        id: &str,
        settings: &SkillSettings,
        action: Box<dyn Action>,
        Source { backend, tools, is_exposed }: Source,
        key: &MasterKey,
    ) -> Self {
        let (offer, read_only) = (action.offer(), settings.read_only || action.only_reads());
        let info = backend.info();
        let profile = SkillProfile {
            id: id.into(),
            backend: info.name.clone(),
            is_grouped: is_exposed && stands_for(&wildcard_of(&info.name), id),
            setup: setup_digest(key, info, tools, settings),
            namespace: action.namespace().into(),
            target_argument: action.target_argument(),
            has_target: action.has_target(),
            read_only,
            idempotent: settings.idempotent || read_only,
            has_secrets: settings.has_secrets(),
            cost: settings.cost.unwrap_or(1),
            input_schema: offer.input_schema.clone(),
            defaults: action.defaults(),
            facts_schema: offer.facts_schema.clone(),
        };
        let secret_facts = settings.facts.iter().filter(|(_, fact)| fact.secret);
        Self {
            profile: Arc::new(profile),
            backend,
            tools_at_start: tools.clone(),
            is_configured: false,
            is_built_in: settings.platform.is_some(),
            keeps_answer: is_exposed,
            narrows_input: !settings.fixed.is_empty()
                || !settings.describe.is_empty()
                || settings.target.is_some(),
            direct_read: None,
            hidden: Patterns::default(),
            listed: settings.listed,
            shadow: settings.shadow,
            time_limit: None,
            secret_arguments: SecretFields::new(&settings.secret_arguments),
            secret_facts: secret_facts.map(|(name, _)| name.clone()).collect(),
            secret_results: SecretFields::new(&settings.secret_results),
            input_validator: None,
            result_validator: None,
            action,
        }
    }

    pub fn id(&self) -> &str {
        &self.profile.id
    }

    pub fn scope(&self) -> String {
        self.profile.scope()
    }

    /// Refuses an identity that has neither its scope nor its group's.
    pub fn require_scope(&self, identity: &Identity) -> Result<(), Error> {
        if self.profile.is_open_to(identity) {
            Ok(())
        } else {
            identity.require_scope(&self.scope())
        }
    }

    pub fn input_type(&self) -> String {
        format!("application/vnd.countersign.{}.input.v1+json", self.id())
    }

    pub fn result_type(&self) -> String {
        if !self.is_configured {
            return RAW_RESULT_TYPE.into();
        }
        format!("application/vnd.countersign.{}.result.v1+json", self.id())
    }

    /// A request for this skill, with placeholders.
    pub fn example(&self) -> Value {
        let input = sample(&self.profile.input_schema, "input");
        json!({ "skill": self.id(), "input": input, "reason": "why it is needed" })
    }

    /// Says what is wrong with an input, without quoting it.
    pub fn validate(&self, input: &Value) -> Result<(), String> {
        if !input.is_object() {
            return Err("the input is not an object".into());
        }
        let faults = self.input_validator.iter().flat_map(|schema| schema.iter_errors(input));
        let faults = faults.take(MAX_FAULTS).map(|fault| {
            format!("at input{}, {}", fault.instance_path(), fault.masked_with("the value"))
        });
        let faults: Vec<_> = faults.collect();
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        self.action.check_input(input)?;
        match self.action.target(input).filter(|_| !self.is_configured) {
            Some(target) if self.hidden.cover_any_spelling(&target) => {
                Err("there is no such target".into())
            }
            Some(uri) if input.get("uri").is_some() => patterns::check_normal_form(&uri),
            _ => Ok(()),
        }
    }

    /// The table of a plan's tool, if the config declares it.
    pub fn declaration(&self, plan: &Plan) -> Option<&Declaration> {
        self.tools_at_start.named(&plan.tool)?.declaration.as_deref()
    }

    /// Adds to a caller's context what this skill and this plan change about a call.
    pub fn context_of(&self, exact: &Plan, secrets: &Secrets, caller: CallContext) -> CallContext {
        let has_secrets = self.profile.has_secrets;
        CallContext {
            // What a tool says while it runs cannot be masked by position.
            listener: caller.listener.filter(|_| !has_secrets),
            time_limit: self.time_limit.clone(),
            redactor: has_secrets.then(|| Arc::new(self.secrets_of(exact, secrets)) as _),
            ..caller
        }
    }

    /// The plan as approvers see it: without its secret fields or the gate's own credentials.
    pub fn for_approvers(&self, exact: &Plan, secrets: &Secrets) -> Plan {
        let mut plan = exact.clone();
        self.mask(&mut plan);
        plan.input = secrets.scrub(plan.input);
        plan.facts = secrets.scrub_members(plan.facts);
        plan.arguments = secrets.scrub_members(plan.arguments);
        self.action.hide_from_approvers(&mut plan);
        // It is made again from the masked arguments, since a secret in a URL is encoded.
        let declared = self.declaration(exact).filter(|_| exact.call.is_some());
        plan.call = declared.map(|tool| secrets.scrub_call(tool.invocation(&plan.arguments)));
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
        let mut taken = self.secret_arguments.mask_members(&mut plan.arguments);
        self.secret_arguments.mask(&mut plan.input);
        let facts = plan.facts.iter_mut().filter(|(name, _)| self.secret_facts.contains(name));
        taken.extend(facts.map(|(_, value)| std::mem::replace(value, HIDDEN.into())));
        taken
    }
}
