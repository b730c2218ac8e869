//! What an operator configures. The binary reads these from `countersign.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use countersign_client::ClientBuilder;
use countersign_trust::{ArtifactPolicy, Identity, Oidc, TokenSource};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::Policy;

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
    Caller,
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
    pub secret: Vec<String>,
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
        !self.secret.is_empty()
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

/// A length of time, written as `90s`, `30m` or `1h 30m`.
#[derive(Clone, Copy, Debug, JsonSchema)]
pub struct Span(#[schemars(with = "String")] pub Duration);

impl std::str::FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text
            .trim()
            .parse::<jiff::Span>()
            .and_then(|it| it.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        let span = span.ok().and_then(|it| Duration::try_from(it).ok());
        span.filter(|it| !it.is_zero()).map(Self).ok_or(
            "expected a length of time above zero, such as \"90s\", \"30m\", \"48h\" or \"30d\"",
        )
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer)?
            .as_str()
            .unwrap_or_default()
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

/// A mistake in the settings, with the key that it is under.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Mistake {
    pub path: Vec<String>,
    pub problem: String,
    pub advice: String,
}

impl Mistake {
    pub fn new(path: &[&str], problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|&key| key.into()).collect(),
            problem: problem.into(),
            advice: advice.into(),
        }
    }

    pub(crate) fn under(mut self, parents: &[&str]) -> Self {
        self.path.splice(..0, parents.iter().map(|&key| key.into()));
        self
    }
}

/// Advice for a name that is not among the known ones.
pub fn suggest(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|it| it.as_ref().into()).collect();
    let likeness =
        |other: &String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there are none to choose from; define one first".into(),
    }
}
