//! An A2A agent behind the gate. To the policy, the guards and approvers, it is one skill.

use std::sync::Arc;

use countersign_backend::Freshness;
use countersign_backend::agent::{self, Agent};
use countersign_protocol::AgentCard;
use countersign_trust::MasterKey;
use serde_json::Value;

use super::prepared::{Skill, Source};
use crate::action::AnyBackend;
use crate::action::message::SendMessage;
use crate::redact::Secrets;
use crate::settings::SkillSettings;

pub(crate) struct Fronted {
    /// Its id is the agent's name in the config.
    pub skill: Arc<Skill>,
    /// The skill's backend.
    pub agent: Arc<Agent>,
}

impl Fronted {
    /// Nothing is sent to the agent yet.
    pub async fn new(
        name: &str,
        settings: agent::Settings,
        shadow: bool,
        secrets: &Secrets,
        key: &MasterKey,
    ) -> Self {
        let agent = Arc::new(Agent::new(name.into(), settings, Arc::new(secrets.clone())));
        let backend: Arc<AnyBackend> = agent.clone();
        let tools = backend.list(Freshness::Any).await.unwrap_or_default();
        let settings = SkillSettings { listed: true, shadow, ..SkillSettings::default() };
        let source = Source { backend, tools: &tools, is_exposed: false };
        let skill = Skill::new(name, &settings, Box::<SendMessage>::default(), source, key);
        Self { skill: skill.into(), agent }
    }

    /// All that must be redacted from what the agent says: `secrets`, and its own address. `card`
    /// is as for [`Agent::addresses`].
    pub fn secrets(&self, secrets: &Secrets, card: Option<&AgentCard>) -> Secrets {
        secrets.and_fields(self.agent.addresses(card).into_iter().map(Value::from).collect())
    }
}
