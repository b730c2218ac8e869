//! An agent: a handler, and what its card says of it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use countersign_protocol::{
    AgentCard, AgentExtension, AgentProvider, AgentSkill, Error, SendMessageRequest, schemas,
};
use countersign_trust::{ArtifactPolicy, Caller};
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::{CommitHook, HandlerError, Outcome, Turn};

type Handler = dyn Fn(Turn) -> BoxFuture<'static, Result<Outcome, HandlerError>> + Send + Sync;
type Authorize = dyn Fn(&Caller, &SendMessageRequest) -> Result<(), Error> + Send + Sync;
type ExtendCard = dyn Fn(&Caller, &mut AgentCard) + Send + Sync;

/// A handler, with what the agent's card says of it.
///
/// The server adds endpoints, security and signatures to the card to match what it serves.
#[derive(Clone)]
#[must_use = "pass the agent to a server"]
pub struct Agent(Definition);

/// An [`Agent`] as the server reads it.
#[derive(Clone)]
pub struct Definition {
    pub card: AgentCard,
    pub handler: Arc<Handler>,
    pub authorize: Option<Arc<Authorize>>,
    pub extend_card: Option<Arc<ExtendCard>>,
    pub deduplicate: bool,
    /// The skills that need a scope, by id.
    pub restrictions: BTreeMap<String, Restriction>,
    pub seals_messages: bool,
    pub artifacts: Arc<ArtifactPolicy>,
    pub commit_hook: Option<Arc<dyn CommitHook>>,
}

/// The scope that a caller needs to use a skill.
#[derive(Clone)]
pub struct Restriction {
    pub scope: String,
    /// Whether the public card shows the skill.
    pub listed: bool,
}

impl Agent {
    /// An agent that runs `handler` once for each turn of each task.
    ///
    /// By default, the agent reads and writes text and JSON, and has one skill with its own name.
    pub fn new<H, F>(name: impl Into<String>, description: impl Into<String>, handler: H) -> Self
    where
        H: Fn(Turn) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        let mut card = AgentCard::default();
        card.name = name.into();
        card.description = description.into();
        card.version = "1.0.0".into();
        card.default_input_modes = vec!["text/plain".into(), "application/json".into()];
        card.default_output_modes.clone_from(&card.default_input_modes);
        Self(Definition {
            card,
            handler: Arc::new(move |turn| Box::pin(handler(turn))),
            authorize: None,
            extend_card: None,
            deduplicate: true,
            restrictions: BTreeMap::new(),
            seals_messages: false,
            artifacts: Arc::default(),
            commit_hook: None,
        })
    }

    /// Sets the agent's own version.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.0.card.version = version.into();
        self
    }

    /// Says who runs the agent.
    pub fn provider(mut self, organization: impl Into<String>, url: impl Into<String>) -> Self {
        let mut provider = AgentProvider::default();
        provider.organization = organization.into();
        provider.url = url.into();
        self.0.card.provider = Some(provider);
        self
    }

    /// Lists a skill.
    pub fn skill(mut self, skill: AgentSkill) -> Self {
        self.0.card.skills.push(skill);
        self
    }

    /// Lists a skill that needs `scope`. The card says so, and the extended card shows each caller
    /// only the skills that it may use.
    ///
    /// A caller without the scope is refused if its message names the skill as `metadata.skillId`,
    /// or if it may use no skill at all. Where a message's content chooses the skill, check the
    /// scope in [`authorize`](Self::authorize) or with [`Turn::identity`].
    pub fn restricted_skill(self, skill: AgentSkill, scope: impl Into<String>) -> Self {
        self.restrict(skill, Restriction { scope: scope.into(), listed: true })
    }

    /// Like [`restricted_skill`](Self::restricted_skill), and keeps the skill off the public card.
    pub fn unlisted_skill(self, skill: AgentSkill, scope: impl Into<String>) -> Self {
        self.restrict(skill, Restriction { scope: scope.into(), listed: false })
    }

    fn restrict(mut self, skill: AgentSkill, restriction: Restriction) -> Self {
        self.0.restrictions.insert(skill.id.clone(), restriction);
        self.skill(skill)
    }

    /// Sets the media types that the agent reads, such as `image/*`. Others are refused.
    pub fn input_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.card.default_input_modes = modes.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the media types that the agent writes. A caller that accepts none of them is refused.
    pub fn output_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.card.default_output_modes = modes.into_iter().map(Into::into).collect();
        self
    }

    /// Declares an extension. [`Turn::uses_extension`] tells whether a caller asked for it.
    pub fn extension(mut self, extension: AgentExtension) -> Self {
        self.0.card.capabilities.extensions.push(extension);
        self
    }

    /// Publishes the JSON Schema of a media type in the card, by A2A's draft extension for that.
    /// The agent's own artifacts of that type are validated against it.
    pub fn schema(mut self, media_type: impl Into<String>, schema: Value) -> Self {
        schemas::add(&mut self.0.card, media_type.into(), schema);
        self
    }

    /// Says which published media types a skill takes and returns. List both in its modes.
    pub fn skill_types(mut self, skill_id: &str, input: &str, output: &str) -> Self {
        schemas::add_skill_types(&mut self.0.card, skill_id, input, output);
        self
    }

    /// Checks each artifact before it is stored or sent. See
    /// [`TurnError::ArtifactRefused`](crate::TurnError::ArtifactRefused).
    pub fn artifacts(mut self, policy: ArtifactPolicy) -> Self {
        self.0.artifacts = Arc::new(policy);
        self
    }

    /// Stores callers' messages encrypted. Use this if they may hold secrets. The handler reads
    /// them as usual; in a task's history, each is the text `[hidden]`.
    pub fn seal_messages(mut self) -> Self {
        self.0.seals_messages = true;
        self
    }

    /// Checks each message before anything is stored. An error goes to the caller, with no task.
    pub fn authorize(
        mut self,
        check: impl Fn(&Caller, &SendMessageRequest) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        self.0.authorize = Some(Arc::new(check));
        self
    }

    /// Offers each authenticated caller its own card. The card lists the skills that the caller may
    /// use, and `extend` can change it further.
    pub fn extended_card(
        mut self,
        extend: impl Fn(&Caller, &mut AgentCard) + Send + Sync + 'static,
    ) -> Self {
        self.0.extend_card = Some(Arc::new(extend));
        self
    }

    /// Treats a repeated `messageId` as a new request, so a client's retry runs the work again.
    pub fn without_deduplication(mut self) -> Self {
        self.0.deduplicate = false;
        self
    }
}

impl Definition {
    pub fn with_commit_hook(mut self, commit_hook: Arc<dyn CommitHook>) -> Agent {
        self.commit_hook = Some(commit_hook);
        Agent(self)
    }
}

impl From<Agent> for Definition {
    fn from(agent: Agent) -> Self {
        agent.0
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.0.card.name).finish_non_exhaustive()
    }
}
