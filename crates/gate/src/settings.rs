//! What an operator configures. The binary reads these from `countersign.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use countersign_client::ClientBuilder;
use countersign_trust::{ArtifactPolicy, Identity, Oidc, TokenSource};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Policy;
pub use crate::mistake::{Mistake, explain, suggest};
pub use crate::span::Span;

pub struct Settings {
    pub name: String,
    pub description: String,
    pub members: Vec<Member>,
    pub providers: Vec<Oidc>,
    pub supervisors: Vec<Supervisor>,
    pub guards: BTreeMap<String, Guard>,
    /// The tenant of each of those who are told of waiting requests, by name.
    pub audiences: BTreeMap<String, String>,
    /// What plans and tools' results must satisfy.
    pub artifacts: ArtifactPolicy,
    /// Whether no skill makes its call.
    pub shadow: bool,
    pub servers: BTreeMap<String, Server>,
    pub skills: BTreeMap<String, Skill>,
    pub policy: Option<Policy>,
    /// How long a plan can be approved and started.
    pub expiry: Duration,
    /// Every secret of the config. They are struck from whatever a tool returns.
    pub secrets: Vec<SecretString>,
}

/// One of the gate's own identities.
pub struct Member {
    pub identity: Identity,
    pub break_glass: Option<BreakGlass>,
    /// Their Slack user id.
    pub slack: Option<String>,
}

/// When an identity may skip the quorum.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BreakGlass {
    WhenProviderDown,
    Always,
}

/// An agent that decides requests.
pub struct Supervisor {
    /// Its name, tenant, groups and person.
    pub identity: Identity,
    pub client: ClientBuilder,
    pub skills: Vec<String>,
    /// How long it has to answer.
    pub timeout: Duration,
    /// The group of people that gets its seat when it does not decide.
    pub escalate_to: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    /// By default, every skill that is not read-only.
    pub skills: Option<Vec<String>>,
    pub per: Option<Per>,
    pub cooldown: Option<Span>,
    pub max_changes: Option<u32>,
    pub max_cost: Option<u64>,
    pub window: Option<Span>,
    /// The seats that it adds, in place of rejecting.
    pub approval: Option<String>,
}

/// What a guard counts apart.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Person,
    Target,
    Fleet,
}

/// An MCP server.
pub struct Server {
    pub transport: Transport,
    /// How long one call may take.
    pub timeout: Duration,
    /// Names the server's address and plain settings, so that a plan is not run on another.
    pub fingerprint: String,
}

pub enum Transport {
    Stdio { command: Vec<String>, env: BTreeMap<String, SecretString>, folder: PathBuf },
    Http { url: url::Url, headers: http::HeaderMap, tokens: Option<Box<TokenSource>> },
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Skill {
    pub mcp: String,
    pub description: Option<String>,
    /// Whether the public card shows it.
    #[serde(default = "yes")]
    pub listed: bool,
    #[serde(default)]
    pub shadow: bool,
    /// What one call counts for in a guard's `max_cost`.
    pub cost: Option<u64>,

    pub tool: Option<String>,
    /// The arguments that are secret, by name or JSON Pointer.
    #[serde(default)]
    pub secret_arguments: Vec<String>,
    /// The members of the result that are secret, by name or JSON Pointer.
    #[serde(default)]
    pub secret_results: Vec<String>,
    #[serde(default)]
    pub fixed: Map<String, Value>,
    /// Replaces the descriptions of arguments.
    #[serde(default)]
    pub describe: BTreeMap<String, String>,
    pub target: Option<String>,
    #[serde(default)]
    pub facts: BTreeMap<String, Fact>,
    pub reconcile: Option<Reconcile>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub idempotent: bool,

    pub platform: Option<Platform>,
    pub action: Option<PlatformAction>,
    pub namespace: Option<String>,
    pub ready_timeout: Option<Span>,
}

impl Skill {
    pub(crate) fn has_secrets(&self) -> bool {
        !self.secret_arguments.is_empty()
            || !self.secret_results.is_empty()
            || self.facts.values().any(|it| it.secret)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Kubernetes,
    Bex,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PlatformAction {
    Status,
    Logs,
    Release,
    Rollback,
    Restart,
    Scale,
    Services,
}

/// A read-only call whose result is a fact of the plan.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fact {
    pub tool: String,
    /// `{ argument = "NAME" }` stands for that argument of the gated call.
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// A JSON Pointer to the part of the result that is the fact.
    #[serde(default)]
    pub pointer: String,
    /// Whether a change makes the plan stale.
    #[serde(default = "yes")]
    pub precondition: bool,
    /// Whether an error from the tool makes the fact `null`, instead of ending the task.
    #[serde(default)]
    pub optional: bool,
    /// Whether the fact is kept from the requester's copy of the plan.
    #[serde(default)]
    pub private: bool,
    /// Whether it is kept from approvers too.
    #[serde(default)]
    pub secret: bool,
}

fn yes() -> bool {
    true
}

/// A read-only call that shows whether a call with no known result took effect.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reconcile {
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    #[serde(default)]
    pub pointer: String,
    pub equals: Value,
}
