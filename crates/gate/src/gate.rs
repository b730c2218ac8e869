//! A gate, put together from its settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::OpenStore;
use countersign_engine::{Agent, Definition};
use countersign_protocol::{Error, SendMessageRequest};
use countersign_server::{Keys, Named, check_named_skill};
use countersign_trust::{ArtifactPolicy, Caller, Identity, Oidc, digest};
use secrecy::ExposeSecret;

use crate::ending::{Ending, Reason};
use crate::guard::Guard;
use crate::mcp::Mcp;
use crate::metrics::Metrics;
use crate::request::Request;
use crate::secrets::Secrets;
use crate::settings::{BreakGlass, Member, Mistake, Settings, Supervisor};
use crate::skill::Skill;
use crate::{Plan, Policy, card, flow, offers, policy};

pub struct Gate {
    pub(crate) last_checkpoint: parking_lot::RwLock<Option<crate::audit::Mark>>,
    pub(crate) name: String,
    pub(crate) description: String,
    rules: parking_lot::RwLock<Arc<Rules>>,
    /// Notified when the rules are replaced.
    pub(crate) reloaded: tokio::sync::Notify,
    /// Whether this process has refiled the waiting requests yet. It is held while they are refiled.
    pub(crate) has_refiled: tokio::sync::Mutex<bool>,
    pub(crate) refusals: parking_lot::Mutex<crate::refusals::Refusals>,
    pub(crate) metrics: Metrics,
    pub(crate) providers: Vec<Oidc>,
    pub(crate) supervisors: BTreeMap<String, Supervisor>,
    pub(crate) audiences: BTreeMap<String, String>,
    pub(crate) skills: BTreeMap<String, Skill>,
    pub(crate) guards: Vec<Guard>,
    pub(crate) artifacts: Arc<ArtifactPolicy>,
    pub(crate) expiry: Duration,
    pub(crate) secrets: Secrets,
    pub(crate) storage: OpenStore,
    keys: Arc<Keys>,
}

/// What can change while the gate runs.
pub(crate) struct Rules {
    pub members: BTreeMap<String, Member>,
    pub policy: Option<Policy>,
    /// Names the two together. It is equal on replicas that have the same.
    pub version: String,
}

impl Rules {
    fn new(members: Vec<Member>, policy: Option<Policy>) -> Arc<Self> {
        let members: BTreeMap<String, Member> =
            members.into_iter().map(|it| (it.identity.name().into(), it)).collect();
        let identities: Vec<_> = members.values().map(|member| &member.identity).collect();
        let version = digest::of(&(policy::version(policy.as_ref()), identities));
        Arc::new(Self { members, policy, version })
    }
}

impl Gate {
    /// Checks the settings against the tools that the MCP servers really have.
    pub async fn prepare(
        settings: Settings,
        storage: OpenStore,
        keys: Arc<Keys>,
    ) -> Result<Arc<Self>, Mistake> {
        offers::check_names(settings.skills.keys())?;
        let secrets = Secrets::new(settings.secrets);
        let servers = Mcp::all(settings.servers, &settings.skills, &secrets);
        let mut skills = BTreeMap::new();
        for id in settings.skills.keys() {
            let mut prepared = Skill::prepare(id, &settings.skills, &servers, &storage).await?;
            prepared.shadow |= settings.shadow;
            skills.insert(id.clone(), prepared);
        }
        let guards = settings.guards.iter().map(|(name, it)| Guard::prepare(name, it, &skills));
        Ok(Arc::new(Self {
            name: settings.name,
            description: settings.description,
            rules: Rules::new(settings.members, settings.policy).into(),
            reloaded: Default::default(),
            has_refiled: Default::default(),
            refusals: Default::default(),
            metrics: Metrics::new(skills.keys()),
            providers: settings.providers,
            supervisors: settings
                .supervisors
                .into_iter()
                .map(|it| (it.identity.name().into(), it))
                .collect(),
            audiences: settings.audiences,
            guards: guards.collect::<Result<_, _>>()?,
            artifacts: Arc::new(settings.artifacts),
            expiry: settings.expiry,
            skills,
            secrets,
            storage,
            keys,
            last_checkpoint: Default::default(),
        }))
    }

    /// The gate as an A2A agent.
    pub fn agent(self: &Arc<Self>) -> Agent {
        let (handler, guard) = (self.clone(), self.clone());
        let agent = Agent::new(&self.name, &self.description, move |turn| {
            flow::turn(handler.clone(), turn)
        });
        let agent = card::describe(agent, self)
            .authorize(move |caller, request| guard.admit(caller, request));
        // A message that cannot be read may hold a secret anywhere.
        let agent = if self.skills.values().any(|it| it.has_secrets) {
            agent.seal_messages()
        } else {
            agent
        };
        Definition::from(agent).with_commit_hook(self.clone())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Takes up the identities and the policy of these settings, and nothing else of them.
    pub fn reload(&self, settings: Settings) {
        settings.secrets.iter().for_each(|it| self.secrets.learn(&it.expose_secret().into()));
        *self.rules.write() = Rules::new(settings.members, settings.policy);
        self.reloaded.notify_one();
    }

    /// The name of the identity that this Slack user is.
    pub fn slack_member(&self, user: &str) -> Option<String> {
        self.rules()
            .members
            .values()
            .find(|it| it.slack.as_deref() == Some(user))
            .map(|it| it.identity.name().into())
    }

    pub fn keys(&self) -> &Arc<Keys> {
        &self.keys
    }

    /// Ends the MCP servers that the gate started.
    pub async fn close(&self) {
        for skill in self.skills.values() {
            skill.mcp.close().await;
        }
    }

    /// The skill that a plan is for, if it is still set up as it was.
    pub(crate) fn skill_of(&self, plan: &Plan) -> Result<&Skill, Ending> {
        let skill = self
            .skills
            .get(&plan.skill)
            .filter(|skill| skill.setup == plan.setup && skill.mcp.name() == plan.server);
        skill.ok_or_else(|| {
        Ending::new(
            Reason::PlanStale,
            "The settings of the skill or of its MCP server have changed since the plan was made",
        )
    })
    }

    pub fn member(&self, name: &str) -> Option<Identity> {
        self.rules().members.get(name).map(|it| it.identity.clone())
    }

    pub fn providers_caller(&self, name: &str, groups: &[String]) -> Option<Identity> {
        self.providers
            .iter()
            .find_map(|it| countersign_trust::oidc::supposed_caller(it, name, groups))
    }

    /// Someone's rights under today's config. Of a provider's identity, the rest is what its token
    /// said at the time, since only a new token could say otherwise.
    pub(crate) fn today(&self, then: &Identity) -> Option<Identity> {
        if then.issuer().is_empty() {
            return self.rules().members.get(then.name()).map(|it| it.identity.clone());
        }
        let provider = self.providers.iter().find(|it| it.issuer() == then.issuer())?;
        Some(countersign_trust::oidc::with_settings_applied(provider, then.clone()))
    }

    /// Only an identity of the gate's own can break glass, since it is for when providers fail.
    pub(crate) fn break_glass(&self, identity: &Identity) -> Option<BreakGlass> {
        self.rules().members.get(identity.name())?.break_glass
    }

    /// A message that names no skill is let in to be corrected.
    fn admit(&self, caller: &Caller, request: &SendMessageRequest) -> Result<(), Error> {
        let read = Request::read(self, &request.message, &request.metadata);
        let scope = read.skill.map(Skill::scope).unwrap_or_default();
        let named = match read.skill {
            Some(skill) => Named::Restricted { scope: &scope, listed: skill.listed },
            None if !read.names_a_skill => return Ok(()),
            None => Named::Unknown { has_unlisted: self.skills.values().any(|it| !it.listed) },
        };
        check_named_skill(caller, named)
    }
}
