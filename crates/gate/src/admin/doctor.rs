//! Trying backends and skills one by one, for `init` and `doctor`. Only reads are made.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use countersign_backend::Tool;
use countersign_engine::gate_api::store::OpenStore;
use countersign_protocol::AgentCard;
use secrecy::SecretString;

pub use super::remarks::Remark;
use super::remarks::{coverage, ways_around};
use crate::model::{ConfigError, Ending, suggest};
use crate::redact::Secrets;
use crate::rules::SkillProfiles;
use crate::rules::guards::{Guard, GuardSettings};
use crate::rules::policy::{Finding, Policy};
use crate::settings::{BackendSettings, Exposure, Platform, SkillSettings, agent};
use crate::skill::{self, Backends, Exposed, Fronted, Offered, Skill, Skills};

/// Makes the checks of a gate's start, but goes on after a failure, so that all can be reported.
pub struct SetupCheck {
    backends: Backends,
    settings: BTreeMap<String, SkillSettings>,
    /// Those that have passed.
    skills: Skills,
    exposed: Vec<(Exposed, Offered)>,
    secrets: Secrets,
    scratch: OpenStore,
}

impl SetupCheck {
    /// `scratch` takes what a starting gate would write to its store.
    pub fn new(
        backends: BTreeMap<String, BackendSettings>,
        exposed: &BTreeMap<String, Exposure>,
        skills: &BTreeMap<String, SkillSettings>,
        secrets: Vec<SecretString>,
        scratch: OpenStore,
    ) -> Self {
        let secrets = Secrets::new(secrets);
        Self {
            backends: Backends::new(backends, exposed, skills, &secrets),
            settings: skills.clone(),
            skills: Skills::new(),
            exposed: Vec::new(),
            secrets,
            scratch,
        }
    }

    pub async fn tools(&self, backend: &str) -> Result<&[Tool], ConfigError> {
        Ok(self.backends.get(backend)?.tools_at_start(&*self.scratch.store).await?)
    }

    /// What messages call a backend, such as "MCP server".
    pub fn noun(&self, backend: &str) -> &'static str {
        self.backends.get(backend).map_or("backend", |configured| configured.backend.info().noun)
    }

    /// Checks that a backend could take a call, and returns how many tools it has.
    pub async fn examine(&self, backend: &str) -> Result<usize, ConfigError> {
        let (configured, count) = (self.backends.get(backend)?, self.tools(backend).await?.len());
        configured.backend.examine().await.map(|()| count).map_err(|cause| {
            let (noun, cause) = (self.noun(backend), self.secrets.scrub_text(&cause));
            configured.error(format!("the {noun} is not available: {cause}"))
        })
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
        let advice = match skill.platform {
            Some(Platform::Helm) => "check that KUBECONFIG names a file, and its account's rights",
            _ => "check the credential and its rights, and for Kubernetes, that kubectl is on PATH",
        };
        let skill = Skill::prepare(id, &self.settings, &self.backends, &self.scratch).await?;
        let read = skill.action.try_reading(&*skill.backend).await;
        self.skills.insert(id.clone(), skill.into());
        read.map_err(|error| {
            ConfigError::new(&here, self.secrets.scrub_text(&Ending::from(error).text), advice)
        })
    }

    /// Checks that a fronted agent has a usable card and takes the credential, and returns the
    /// card.
    pub async fn add_agent(
        &mut self,
        name: &str,
        agent: agent::Settings,
    ) -> Result<Arc<AgentCard>, ConfigError> {
        let fronted = Fronted::new(name, agent, false, &self.secrets, &self.scratch.key).await;
        self.skills.insert(name.into(), fronted.skill.clone());
        let examined = async {
            fronted.skill.backend.examine().await?;
            fronted.agent.card().await
        };
        examined.await.map_err(|cause| {
            let problem =
                format!("the agent is not available: {}", self.secrets.scrub_text(&cause));
            ConfigError::new(&["agents", name], problem, "check its URL, and its credential")
        })
    }

    /// Checks an exposed backend as a start would, once the skills have been added. Returns what
    /// its patterns cover, and the ways around its configured skills.
    pub async fn expose(
        &mut self,
        name: &str,
        exposure: &Exposure,
    ) -> Result<Vec<Remark>, ConfigError> {
        let (backend, key) = (self.backends.get(name)?, &self.scratch.key);
        let exposed = Exposed::new(backend, exposure, &self.settings, &self.skills, false, key)?;
        let listed = backend.tools_at_start(&*self.scratch.store).await?;
        let offered = exposed.offer(listed.clone(), key);
        let mut remarks = coverage(exposure, &offered);
        let on_it = self.settings.iter().filter(|(_, skill)| skill.backend() == name);
        remarks.extend(on_it.flat_map(|(id, skill)| ways_around(id, skill, &offered)));
        for remark in &mut remarks {
            remark.text = self.secrets.scrub_text(&remark.text);
        }
        self.exposed.push((exposed, offered));
        Ok(remarks)
    }

    fn profiles(&self) -> SkillProfiles {
        let exposed = self.exposed.iter().flat_map(|(exposed, offered)| exposed.skills(offered));
        skill::profiles(self.skills.values().chain(exposed))
    }

    /// A request for one of the skills that have passed.
    pub fn example(&self) -> Option<serde_json::Value> {
        self.skills.values().next().map(|skill| skill.example())
    }

    /// Whether this many skills, agents and exposed backends have passed.
    pub fn has_passed(&self, count: usize) -> bool {
        self.skills.len() + self.exposed.len() == count
    }

    /// A skill that a guard names must exist today, which a start cannot insist on.
    pub fn check_guard(&self, name: &str, guard: &GuardSettings) -> Result<(), ConfigError> {
        let wildcards = self.exposed.iter().map(|(exposed, _)| exposed.wildcard());
        let names: Vec<_> = self.profiles().into_keys().chain(wildcards).collect();
        Guard::new(name, guard, &names)?;
        match guard.skills.iter().flatten().find(|id| !names.contains(id)) {
            Some(absent) => {
                let problem = format!("there is no skill {absent:?} today");
                Err(ConfigError::new(&["guards", name, "skills"], problem, suggest(absent, &names)))
            }
            None => Ok(()),
        }
    }

    pub fn check_policy(&self, policy: &Policy) -> Vec<Finding> {
        policy.check(&self.profiles())
    }

    /// Ends the processes that the backends started.
    pub async fn close(self) {
        self.backends.close().await;
    }
}
