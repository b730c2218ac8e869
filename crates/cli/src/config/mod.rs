//! `countersign.toml`.

mod artifacts;
mod front;
mod identities;
mod limits;
mod listen;
mod mcp;
pub mod monitor;
mod notify;
mod oidc;
mod outbound;
mod peer;
mod push;
mod secret;
mod source;
mod state;
mod supervisors;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_console::web;
use countersign_gate::approvals::{APPROVE_SCOPE, OBSERVE_SCOPE};
use countersign_gate::settings::{
    ConfigError, GuardSettings, Server, Settings, SkillSettings, Span,
};
use countersign_gate::{KnownNames, Policy, scope_of};
use countersign_trust::WebhookPolicy;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::artifacts::ArtifactsTable;
pub use self::front::Front;
use self::identities::{IdentityTable, Offer};
use self::limits::LimitsTable;
use self::listen::{AgentTable, TlsTable};
use self::mcp::McpTable;
use self::notify::NotifyTable;
pub use self::notify::{Notify, SLACK};
use self::oidc::OidcTable;
use self::push::PushTable;
use self::secret::Vault;
pub use self::source::Source;
pub use self::state::Opened;
pub use self::state::State;
use self::state::StoreTable;
use self::supervisors::SupervisorTable;
use crate::failure::{Failure, Result};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(30 * 60);

/// The option that names the config file.
#[derive(clap::Args)]
pub struct ConfigFile {
    /// The gate's config file
    #[arg(
        short = 'c',
        long = "config",
        id = "config",
        global = true,
        value_name = "FILE",
        default_value = "countersign.toml"
    )]
    pub path: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "countersign.toml")]
struct File {
    agent: AgentTable,
    #[serde(default)]
    identities: BTreeMap<String, IdentityTable>,
    #[serde(default)]
    oidc: BTreeMap<String, OidcTable>,
    mcp: BTreeMap<String, McpTable>,
    skills: BTreeMap<String, SkillSettings>,
    #[serde(default)]
    policy: PolicyTable,
    #[serde(default)]
    guards: BTreeMap<String, GuardSettings>,
    #[serde(default)]
    supervisors: BTreeMap<String, SupervisorTable>,
    #[serde(default)]
    notify: NotifyTable,
    #[serde(default)]
    console: ConsoleTable,
    #[serde(default)]
    artifacts: ArtifactsTable,
    #[serde(default)]
    store: StoreTable,
    #[serde(default)]
    push: PushTable,
    tls: Option<TlsTable>,
    #[serde(default)]
    limits: LimitsTable,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PolicyTable {
    file: Option<PathBuf>,
    expiry: Option<Span>,
    shadow: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConsoleTable {
    token_login: Option<bool>,
}

/// A config whose secrets have been read, and which has passed every check that needs no server.
pub struct Config {
    pub gate: Settings,
    pub front: Front,
    pub console: web::Settings,
    pub notify: Notify,
    pub state: State,
    pub webhooks: WebhookPolicy,
    /// What is allowed, but is probably not meant.
    pub warnings: Vec<ConfigError>,
}

/// The texts that a config came from, for pointing at mistakes.
pub struct Sources {
    pub config: Source,
    pub policy: Option<Source>,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, Source, PathBuf)> {
    let source = Source::read(path).map_err(|problem| {
        Failure::ours("CONFIG", problem).hint("-c names the config file, which is UTF-8 text")
    })?;
    Ok((source.parse_toml()?, source, folder_of(path)?))
}

/// Whether the file has a monitor's tables and none of a gate's, whatever else is wrong with it.
pub fn is_a_monitors(path: &Path) -> bool {
    read::<toml::Table>(path).is_ok_and(|(tables, ..)| {
        let has_any = |names: [&str; 2]| names.iter().any(|name| tables.contains_key(*name));
        has_any(["gate", "services"]) && !has_any(["mcp", "skills"])
    })
}

/// What the paths in a config file are relative to.
pub fn folder_of(path: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(path).map_err(Failure::other)?;
    folder.pop();
    Ok(folder)
}

/// The server that a `[mcp.NAME]` table's text describes, and the secrets that it names.
pub fn load_server(name: &str, table: &str, folder: &Path) -> Result<(Server, Vec<SecretString>)> {
    let (table, mut vault) = (
        toml::from_str::<McpTable>(table).map_err(|error| Failure::usage(error.message()))?,
        Vault { folder, read: Vec::new() },
    );
    let server =
        table.resolve(name, &mut vault).map_err(|it| Failure::usage(it.problem).hint(it.advice))?;
    Ok((server, vault.read))
}

/// Reads no secret but the master key, so the others need not be at hand.
pub fn load_state(path: &Path) -> Result<State> {
    let (file, source, folder) = read::<File>(path)?;
    file.store
        .resolve(&mut Vault { folder: &folder, read: Vec::new() })
        .map_err(|mistake| source.locate(&mistake))
}

/// A problem and its advice, for each group of these seats that has no approver. Reads no secret.
pub fn warnings_about_seats(path: &Path, seats: &str) -> Result<Vec<(String, String)>> {
    Ok(read::<File>(path)?.0.names().warnings_about(seats))
}

/// `policy` stands in for the policy file that the config names.
pub fn load(path: &Path, policy: Option<&Path>) -> Result<(Config, Sources)> {
    let (file, source, folder) = read::<File>(path)?;
    let unreadable = |problem| {
        source.locate(&ConfigError::new(
            &["policy", "file"],
            problem,
            "the path is relative to the config file, and the text is UTF-8",
        ))
    };
    let text = match policy {
        Some(other) => Some(Source::read(other).map_err(Failure::usage)?),
        None => file
            .policy
            .file
            .as_ref()
            .map(|it| Source::read(&folder.join(it)))
            .transpose()
            .map_err(unreadable)?,
    };
    let policy = text.as_ref().map(|it| file.parse_policy(it)).transpose()?;
    let config = file.resolve(&folder, policy).map_err(|mistake| source.locate(&mistake))?;
    for it in &config.warnings {
        tracing::warn!(advice = it.advice, "{}", source.locate(it));
    }
    Ok((config, Sources { config: source, policy: text }))
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(File)
}

impl File {
    fn skill_ids(&self) -> Vec<&str> {
        self.skills.keys().map(String::as_str).collect()
    }

    fn names(&self) -> KnownNames<'_> {
        let approvers = self
            .identities
            .values()
            .filter(|it| it.scopes.iter().any(|scope| scope == APPROVE_SCOPE));
        let granted = self.oidc.values().flat_map(|it| it.grants.keys());
        KnownNames {
            skills: self.skill_ids(),
            callers: self.identities.keys().map(String::as_str).collect(),
            groups: self
                .identities
                .values()
                .flat_map(|it| &it.groups)
                .chain(granted)
                .map(String::as_str)
                .collect(),
            staffed: approvers
                .flat_map(|it| &it.groups)
                .chain(self.supervisors.values().flat_map(|it| &it.groups))
                .map(String::as_str)
                .collect(),
            has_providers: !self.oidc.is_empty(),
        }
    }

    fn guard_warnings(&self) -> Vec<ConfigError> {
        let names = self.names();
        let warnings = self.guards.iter().flat_map(|(name, guard)| {
            let warnings = guard.approval.iter().flat_map(|it| names.warnings_about(it));
            warnings.map(|(problem, advice)| {
                ConfigError::new(&["guards", name, "approval"], problem, advice)
            })
        });
        warnings.collect()
    }

    fn parse_policy(&self, source: &Source) -> Result<Policy> {
        let policy = Policy::parse(&source.text, &self.names())
            .map_err(|error| source.error_at(error.offset, &error.problem, &error.advice))?;
        for it in &policy.warnings {
            tracing::warn!(at = source.place(it.offset), advice = it.advice, "{}", it.problem);
        }
        Ok(policy)
    }

    fn offer(&self) -> Offer {
        let skills = self.skills.keys().map(|id| scope_of(id));
        Offer {
            scopes: skills
                .chain(
                    ["skill:*", APPROVE_SCOPE, OBSERVE_SCOPE, identities::ADMIN_SCOPE]
                        .map(Into::into),
                )
                .collect(),
            client_ca: self.tls.as_ref().is_some_and(|it| it.client_ca.is_some()),
            providers: !self.oidc.is_empty(),
        }
    }

    fn resolve(self, folder: &Path, policy: Option<Policy>) -> Result<Config, ConfigError> {
        let mut vault = Vault { folder, read: Vec::new() };
        let listen = self.agent.address(self.tls.is_some())?;
        if self.skills.is_empty() {
            return Err(ConfigError::new(
                &["skills"],
                "there are no skills",
                "add a table [skills.NAME]",
            ));
        }
        let identities = identities::resolve(&self.identities, &self.offer(), &mut vault)?;
        let (providers, sign_ins) = oidc::resolve(&self.oidc, &self.offer(), &mut vault)?;
        // With no credential to ask for, the server would let anyone in.
        if identities.credentials.is_empty() && providers.is_empty() {
            return Err(ConfigError::new(
                &["identities"],
                "there are no identities that could call the gate",
                "add a table [identities.NAME] with a token, or [oidc.NAME]",
            ));
        }
        self.notify.warn_of_gaps(&identities.members, &providers);
        let servers = self
            .mcp
            .iter()
            .map(|(name, table)| Ok((name.clone(), table.resolve(name, &mut vault)?)));
        let servers = servers.collect::<Result<_, ConfigError>>()?;
        let supervisors = self.supervisors.iter().map(|(name, table)| {
            if self.identities.contains_key(name) {
                let advice = "rename one; `person` says that two are the same party";
                return Err(ConfigError::new(
                    &["supervisors", name],
                    "an identity has this name too",
                    advice,
                ));
            }
            if self.supervisors.values().any(|it| it.groups.contains(&table.escalate_to)) {
                return Err(ConfigError::new(
                    &["supervisors", name, "escalate_to"],
                    "a supervisor is in this group",
                    "name a group of people only",
                ));
            }
            table.resolve(name, &self.skill_ids(), &mut vault)
        });
        let (supervisors, their_addresses) = supervisors.collect::<Result<_, _>>()?;
        Ok(Config {
            warnings: self.guard_warnings(),
            state: self.store.resolve(&mut vault)?,
            notify: self.notify.resolve(their_addresses, &mut vault)?,
            console: web::Settings {
                token_login: self.console.token_login.unwrap_or(true),
                providers: sign_ins,
            },
            webhooks: self.push.policy()?,
            front: Front {
                listen,
                public_url: self.agent.public_url,
                tls: self.tls.map(|tls| tls.resolve(folder)).transpose()?,
                credentials: identities.credentials,
                providers: providers.clone(),
                limits: self.limits.into(),
            },
            gate: Settings {
                name: self.agent.name,
                description: self.agent.description,
                members: identities.members,
                providers,
                supervisors,
                guards: self.guards,
                audiences: self.notify.audiences(),
                artifacts: self.artifacts.for_the_gate(),
                shadow: self.policy.shadow,
                servers,
                skills: self.skills,
                policy,
                expiry: self.policy.expiry.map_or(DEFAULT_EXPIRY, |it| it.0),
                secrets: vault.read,
            },
        })
    }
}
