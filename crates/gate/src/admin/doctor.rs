//! Trying backends and skills one by one, for `init` and `doctor`. Only reads are made.

use std::collections::BTreeMap;

pub use countersign_backend::Tool;
use countersign_engine::gate_api::store::OpenStore;
use secrecy::SecretString;

use crate::model::{ConfigError, Ending};
use crate::redact::Secrets;
use crate::rules::guards::{Guard, GuardSettings};
use crate::rules::policy::{Finding, Policy};
use crate::settings::{Server, SkillSettings};
use crate::skill::{self, Backends, Skill, Skills};

/// Makes the checks of a gate's start, but goes on after a failure, so that all can be reported.
pub struct SetupCheck {
    backends: Backends,
    settings: BTreeMap<String, SkillSettings>,
    /// Those that have passed.
    skills: Skills,
    secrets: Secrets,
    scratch: OpenStore,
}

impl SetupCheck {
    /// `scratch` takes what a starting gate would write to its store.
    pub fn new(
        servers: BTreeMap<String, Server>,
        skills: &BTreeMap<String, SkillSettings>,
        secrets: Vec<SecretString>,
        scratch: OpenStore,
    ) -> Self {
        let secrets = Secrets::new(secrets);
        Self {
            backends: Backends::new(servers, skills, &secrets),
            settings: skills.clone(),
            skills: Skills::new(),
            secrets,
            scratch,
        }
    }

    pub async fn tools(&self, backend: &str) -> Result<&[Tool], ConfigError> {
        Ok(self.backends.get(backend)?.tools_at_start(&*self.scratch.store).await?)
    }

    /// Checks a skill as a start would. On a platform, it also checks that the credential can read.
    pub async fn add_skill(
        &mut self,
        id: &String,
        skill: &SkillSettings,
    ) -> Result<(), ConfigError> {
        let here = ["skills", id];
        if self.skills.contains_key(id) {
            let problem = format!("another skill has the id {id:?}");
            return Err(ConfigError::new(&here, problem, "rename it"));
        }
        skill::check_tool_names(self.skills.keys().chain([id]))?;
        self.settings.insert(id.clone(), skill.clone());
        let skill = Skill::prepare(id, &self.settings, &self.backends, &self.scratch).await?;
        let read = skill.action.try_reading(&*skill.backend).await;
        self.skills.insert(id.clone(), skill);
        read.map_err(|error| {
            let advice =
                "check the credential and its rights, and for Kubernetes, that kubectl is on PATH";
            ConfigError::new(&here, self.secrets.scrub_text(&Ending::from(error).text), advice)
        })
    }

    /// A request for one of the skills that have passed.
    pub fn example(&self) -> Option<serde_json::Value> {
        self.skills.values().next().map(Skill::example)
    }

    /// Whether this many skills have passed.
    pub fn has_skills(&self, count: usize) -> bool {
        self.skills.len() == count
    }

    pub fn check_guard(&self, name: &str, guard: &GuardSettings) -> Result<(), ConfigError> {
        Guard::new(name, guard, &skill::profiles(&self.skills)).map(drop)
    }

    pub fn check_policy(&self, policy: &Policy) -> Vec<Finding> {
        policy.check(&skill::profiles(&self.skills))
    }

    /// Ends the processes that the backends started.
    pub async fn close(self) {
        self.backends.close().await;
    }
}
