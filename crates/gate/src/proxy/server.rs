//! An exposed server's tools, and the reads that need no task.

use std::sync::{Arc, LazyLock};

use countersign_backend::mcp::{Change, Greeting};
use countersign_backend::{CallContext, Freshness};
use countersign_protocol::{Error, ErrorKind, json};
use countersign_trust::Identity;
use serde_json::Value;
use tokio::sync::broadcast;

use super::answer::Answer;
use crate::agent::OfferedSkill;
use crate::gate::Gate;
use crate::request::direct_read::{self, DirectRead};
use crate::request::read::prepare_input;
use crate::rules::prospect::{Prospect, prospect};
use crate::rules::scope_of;
use crate::skill::{Exposed, MAX_NAME_BYTES, Offered};

#[derive(Clone)]
pub struct ExposedServer {
    pub(super) gate: Arc<Gate>,
    name: String,
}

/// A read that the policy lets run with no task.
pub struct PermittedRead {
    gate: Arc<Gate>,
    skill: OfferedSkill,
    read: DirectRead,
}

impl Gate {
    pub fn exposed_server(self: &Arc<Self>, name: &str) -> Option<ExposedServer> {
        self.exposed
            .contains_key(name)
            .then(|| ExposedServer { gate: self.clone(), name: name.into() })
    }
}

impl ExposedServer {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn exposed(&self) -> &Exposed {
        &self.gate.exposed[&self.name]
    }

    fn has_whole_scope(&self, caller: &Identity) -> bool {
        caller.has_scope(&scope_of(&self.exposed().wildcard()))
    }

    /// Whether the caller has the scope of any of its skills. One who has not learns nothing of the
    /// server, and causes no request to it.
    pub fn is_open_to(&self, caller: &Identity) -> bool {
        let (exposed, offered) = (self.exposed(), self.exposed().offered());
        let mut skills = offered
            .tools
            .iter()
            .map(|tool| &tool.skill)
            .chain(&exposed.resources)
            .chain(&exposed.prompts);
        self.has_whole_scope(caller) || skills.any(|skill| skill.profile.is_open_to(caller))
    }

    /// What the server says of itself. `None` if it is down, is no MCP server, or is not open to
    /// the caller.
    pub async fn greeting(&self, caller: &Identity) -> Option<Greeting> {
        let exposed = Some(self.exposed()).filter(|_| self.is_open_to(caller))?;
        let mut greeting = exposed.mcp.as_ref()?.greeting().await.ok()?;
        for said in
            [&mut greeting.server_info, &mut greeting.capabilities, &mut greeting.instructions]
        {
            *said = self.gate.secrets.scrub(said.take());
        }
        Some(greeting)
    }

    /// The tools that the caller may use, as the server has them now. If it is down, they are those
    /// that it last had.
    pub async fn tools(&self, caller: &Identity) -> Vec<Value> {
        if self.is_open_to(caller) {
            self.gate.refresh(self.exposed(), Freshness::Current).await;
        }
        let (rules, offered) = (self.gate.rules(), self.exposed().offered());
        let usable = offered
            .tools
            .iter()
            .filter(|tool| prospect(&rules, &tool.skill.profile, caller, None) != Prospect::Never);
        usable.map(|tool| self.gate.secrets.scrub(json::to_value(&tool.definition))).collect()
    }

    /// The skill that judges a call of this tool, or `None` if there is no such tool. A caller
    /// without its scope is refused whether it exists or not.
    pub async fn tool(&self, caller: &Identity, name: &str) -> Result<Option<OfferedSkill>, Error> {
        let find = |offered: Arc<Offered>| {
            let tool = offered.named(name).filter(|tool| tool.skill.profile.is_open_to(caller))?;
            Some(OfferedSkill(tool.skill.clone()))
        };
        if let Some(skill) = find(self.exposed().offered()) {
            return Ok(Some(skill));
        }
        if !self.has_whole_scope(caller) {
            let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
            caller.require_scope(&scope_of(&format!("{}.{name}", self.name)))?;
        }
        if !self.gate.refresh(self.exposed(), Freshness::Current).await {
            let problem = "the MCP server is not available, and nothing ran";
            return Err(Error::new(ErrorKind::Unavailable, problem));
        }
        Ok(find(self.exposed().offered()))
    }

    /// The leave to make this request with no task, if it is a read that may run at once. The error
    /// says what is wrong with a read's input.
    pub fn permit_read(
        &self,
        caller: &Identity,
        skill: &OfferedSkill,
        input: &Value,
    ) -> Result<Option<PermittedRead>, String> {
        if skill.0.direct_read.is_none() {
            return Ok(None);
        }
        let mut input = input.clone();
        prepare_input(&skill.0, &mut input)?;
        let read = direct_read::permit(&self.gate, &skill.0, caller, input);
        Ok(read.map(|read| PermittedRead { gate: self.gate.clone(), skill: skill.clone(), read }))
    }

    /// Has a change checked against its tool's present schema.
    pub async fn catch_up(&self, skill: &OfferedSkill) {
        self.gate.catch_up(skill.id(), true).await;
    }

    /// Has the server log from now on.
    pub async fn enable_logs(&self, caller: &Identity) {
        if let Some(server) = self.exposed().mcp.as_ref().filter(|_| self.is_open_to(caller)) {
            server.enable_logs().await;
        }
    }

    /// What the server announces from now on. Nothing in it has been checked for any caller.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        static SILENCE: LazyLock<broadcast::Sender<Change>> =
            LazyLock::new(|| broadcast::Sender::new(1));
        self.exposed().mcp.as_ref().map_or_else(|| SILENCE.subscribe(), |server| server.changes())
    }

    /// Changes whenever the tools that a caller is shown may have. It first takes up any change
    /// that the server has announced, or has had a minute to make.
    pub async fn tools_version(&self) -> (u64, String) {
        self.gate.refresh(self.exposed(), Freshness::Recent).await;
        self.known_tools_version()
    }

    /// The same without asking the server.
    pub fn known_tools_version(&self) -> (u64, String) {
        (self.exposed().offered().number, self.gate.rules().version.clone())
    }
}

impl PermittedRead {
    /// Dropping the future cancels the read.
    pub async fn run(self, context: CallContext) -> Result<Answer, Error> {
        let answer = self.read.run(&self.gate, &self.skill.0, &context).await?;
        Ok(answer.map_or_else(Answer::Problem, Answer::own))
    }
}
