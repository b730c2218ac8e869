//! A gate, put together from its settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::Agent;
use countersign_engine::store::Store;
use countersign_protocol::{Error, ErrorKind, SendMessageRequest};
use countersign_trust::{Caller, Identity, digest};
use serde_json::{Value, json};

use crate::action::{self, Action};
use crate::mcp::Mcp;
use crate::request::Request;
use crate::secrets::Secrets;
use crate::settings::{self, Mistake, Settings, suggest};
use crate::{Policy, card, flow};

/// How many of an input's faults one answer lists.
const MAX_FAULTS: usize = 5;

pub struct Gate {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) identities: BTreeMap<String, Identity>,
    pub(crate) skills: BTreeMap<String, Skill>,
    pub(crate) policy: Option<Policy>,
    pub(crate) expiry: Duration,
    pub(crate) secrets: Secrets,
}

pub(crate) struct Skill {
    pub id: String,
    pub mcp: Arc<Mcp>,
    pub action: Box<dyn Action>,
    pub read_only: bool,
    /// Whether a call with no known result may be made again.
    pub idempotent: bool,
    /// See `Plan::setup`.
    pub setup: String,
    input: jsonschema::Validator,
    pub result: jsonschema::Validator,
}

impl Gate {
    /// Checks the settings against the tools that the MCP servers really have.
    pub async fn prepare(settings: Settings, store: &dyn Store) -> Result<Arc<Self>, Mistake> {
        let Settings {
            name,
            description,
            identities,
            servers,
            skills: configured,
            policy,
            expiry,
            secrets,
        } = settings;
        let secrets = Secrets::new(secrets);
        let servers = servers.into_iter().map(|(name, server)| {
            (name.clone(), Arc::new(Mcp::new(name, server, secrets.clone())))
        });
        let servers: BTreeMap<_, _> = servers.collect();
        let mut skills = BTreeMap::new();
        for (id, skill) in configured {
            let prepared = Skill::prepare(&id, &skill, &servers, store).await?;
            skills.insert(id, prepared);
        }
        let identities = identities.into_iter().map(|it| (it.name().to_owned(), it)).collect();
        Ok(Arc::new(Self { name, description, identities, skills, policy, expiry, secrets }))
    }

    /// The gate as an A2A agent.
    pub fn agent(self: &Arc<Self>) -> Agent {
        let (handler, guard) = (self.clone(), self.clone());
        let agent = Agent::new(&self.name, &self.description, move |turn| {
            flow::turn(handler.clone(), turn)
        });
        card::describe(agent, self).authorize(move |caller, request| guard.admit(caller, request))
    }

    /// Ends the MCP servers that the gate started.
    pub async fn close(&self) {
        for skill in self.skills.values() {
            skill.mcp.close().await;
        }
    }

    /// A message that names no skill is let in to be corrected, if its caller may use any.
    fn admit(&self, caller: &Caller, request: &SendMessageRequest) -> Result<(), Error> {
        match Request::read(self, &request.message, &request.metadata).skill {
            Some(skill) => caller.require_scope(&skill.scope()),
            None if self.skills.values().any(|skill| caller.has_scope(&skill.scope())) => Ok(()),
            None => Err(Error::new(
                ErrorKind::PermissionDenied,
                format!("{:?} has the scope of no skill", caller.name()),
            )),
        }
    }
}

impl Skill {
    async fn prepare(
        id: &str,
        skill: &settings::Skill,
        servers: &BTreeMap<String, Arc<Mcp>>,
        store: &dyn Store,
    ) -> Result<Self, Mistake> {
        let here = ["skills", id];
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
        let action = action::prepare(id, skill, mcp, store).await?;
        let compile = |schema: &Value| {
            jsonschema::validator_for(schema).map_err(|error| {
                Mistake::new(
                    &here,
                    format!("the tool's schema cannot be used: {error}"),
                    "a schema must be valid and refer to no other document",
                )
            })
        };
        let settings::Skill { tool, fixed, target, facts, platform, namespace, .. } = skill;
        Ok(Self {
            id: id.into(),
            mcp: mcp.clone(),
            read_only: skill.read_only,
            idempotent: skill.idempotent || skill.read_only,
            setup: digest::of(&(
                mcp.fingerprint(),
                tool,
                fixed,
                target,
                facts,
                platform,
                namespace,
            )),
            input: compile(&action.offer().input_schema)?,
            result: compile(&action.offer().result_schema)?,
            action,
        })
    }

    pub fn scope(&self) -> String {
        format!("skill:{}", self.id)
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
