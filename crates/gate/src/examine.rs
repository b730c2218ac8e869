//! Trying MCP servers and skills one by one, for `init` and `doctor`. Only reads are made.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_engine::store::OpenStore;
use secrecy::SecretString;

use crate::ending::Ending;
use crate::mcp::Mcp;
pub use crate::mcp::Tool;
use crate::secrets::Secrets;
use crate::settings::{self, Guard, Mistake, Server};
use crate::skill::Skill;
use crate::{Finding, Policy, guard, offers};

pub struct Bench {
    servers: BTreeMap<String, Arc<Mcp>>,
    /// Those that have passed.
    configured: BTreeMap<String, settings::Skill>,
    skills: BTreeMap<String, Skill>,
    secrets: Secrets,
    scratch: OpenStore,
}

impl Bench {
    /// `scratch` takes what a starting gate would write to its store.
    pub fn new(
        servers: BTreeMap<String, Server>,
        skills: &BTreeMap<String, settings::Skill>,
        secrets: Vec<SecretString>,
        scratch: OpenStore,
    ) -> Self {
        let secrets = Secrets::new(secrets);
        Self {
            servers: Mcp::all(servers, skills, &secrets),
            configured: skills.clone(),
            skills: BTreeMap::new(),
            secrets,
            scratch,
        }
    }

    pub async fn tools(&self, server: &str) -> Result<&[Tool], Mistake> {
        self.servers[server].catalog(&*self.scratch.store).await
    }

    /// Checks a skill as a start would, and on a platform, that the credential can read.
    pub async fn add_skill(&mut self, id: &String, skill: &settings::Skill) -> Result<(), Mistake> {
        if self.skills.contains_key(id) {
            return Err(Mistake::new(
                &["skills", id],
                format!("another skill has the id {id:?}"),
                "rename it",
            ));
        }
        offers::check_names(self.skills.keys().chain([id]))?;
        self.configured.insert(id.clone(), skill.clone());
        let skill = Skill::prepare(id, &self.configured, &self.servers, &self.scratch).await?;
        let read = skill.action.try_reading(&skill.mcp).await;
        self.skills.insert(id.clone(), skill);
        read.map_err(|error| {
            let advice =
                "check the credential and its rights, and for Kubernetes, that kubectl is on PATH";
            Mistake::new(
                &["skills", id],
                self.secrets.scrub_text(&Ending::from(error).text),
                advice,
            )
        })
    }

    /// A request for one of the skills that have passed.
    pub fn example(&self) -> Option<serde_json::Value> {
        self.skills.values().next().map(Skill::example)
    }

    pub fn has_skills(&self, count: usize) -> bool {
        self.skills.len() == count
    }

    pub fn check_guard(&self, name: &str, guard: &Guard) -> Result<(), Mistake> {
        guard::Guard::prepare(name, guard, &self.skills).map(drop)
    }

    pub fn check_policy(&self, policy: &Policy) -> Vec<Finding> {
        policy.check(&self.skills)
    }

    /// Ends the MCP servers that it started.
    pub async fn close(self) {
        for server in self.servers.values() {
            server.close().await;
        }
    }
}
