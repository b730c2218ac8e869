//! `countersign.toml`, the gate's config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_console::web;
use countersign_gate::approvals::{APPROVE_SCOPE, OBSERVE_SCOPE};
use countersign_gate::settings::{
    ConfigError, Exposure, GuardSettings, Settings, SkillSettings, agent,
};
use countersign_gate::{KnownNames, Policy, scope_of, wildcard_of};
use countersign_trust::WebhookPolicy;
use schemars::JsonSchema;
use serde::Deserialize;

use super::agent::{AgentTable, TlsTable};
use super::artifacts::ArtifactsTable;
use super::backend_keys::Resolved;
use super::fronted::FrontedTable;
use super::http_api::HttpTable;
use super::identities::{self, Available, IdentityTable};
use super::limits::LimitsTable;
use super::listener::Listener;
use super::mcp::McpTable;
use super::notify::{Notify, NotifyTable};
use super::oidc::{self, OidcTable};
use super::policy::PolicyTable;
use super::programs::ProgramsTable;
use super::push::PushTable;
use super::secret::SecretReader;
use super::source::{Source, read};
use super::store::{StoreSettings, StoreTable, sqlite_file_in};
use super::supervisors::SupervisorTable;
use crate::failure::Result;

const DEFAULT_EXPIRY: Duration = Duration::from_secs(30 * 60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "countersign.toml")]
pub(super) struct File {
    agent: AgentTable,
    #[serde(default)]
    pub identities: BTreeMap<String, IdentityTable>,
    #[serde(default)]
    pub oidc: BTreeMap<String, OidcTable>,
    #[serde(default)]
    mcp: BTreeMap<String, McpTable>,
    #[serde(default)]
    pub programs: BTreeMap<String, ProgramsTable>,
    #[serde(default)]
    pub http: BTreeMap<String, HttpTable>,
    #[serde(default)]
    pub agents: BTreeMap<String, FrontedTable>,
    #[serde(default)]
    pub skills: BTreeMap<String, SkillSettings>,
    #[serde(default)]
    pub policy: PolicyTable,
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
#[serde(deny_unknown_fields)]
struct ConsoleTable {
    token_login: Option<bool>,
}

/// A config whose secrets have been read, and which has passed every check that needs no server.
pub struct Config {
    pub gate: Settings,
    pub listener: Listener,
    pub console: web::Settings,
    pub notify: Notify,
    pub store: StoreSettings,
    pub webhooks: WebhookPolicy,
    /// Settings that are valid, but probably not what was meant.
    pub warnings: Vec<ConfigError>,
}

/// The files that a config came from, so that an error can point to a line.
pub struct Sources {
    pub config: Source,
    pub policy: Option<Source>,
}

/// Loads only the `[store]` table's settings, so the config's other secrets need not be at hand.
pub fn load_store(path: &Path) -> Result<StoreSettings> {
    let (file, source, folder) = read::<File>(path)?;
    file.store.resolve(&mut SecretReader::new(&folder)).map_err(|error| source.locate(&error))
}

/// Where the SQLite store of this config is, or was. This reads none of its secrets.
pub fn sqlite_file(path: &Path) -> Result<PathBuf> {
    read::<File>(path).map(|(.., folder)| sqlite_file_in(&folder))
}

/// Loads the whole config. If `policy` is given, it replaces the policy file that the config names.
pub fn load(path: &Path, policy: Option<&Path>) -> Result<(Config, Sources)> {
    let (file, source, folder) = read::<File>(path)?;
    let (policy, text) = file.policy.load(&source, &folder, policy, &file.names())?.unzip();
    let config = file.resolve(&folder, policy).map_err(|error| source.locate(&error))?;
    for warning in &config.warnings {
        tracing::warn!(advice = warning.advice, "{}", source.locate(warning));
    }
    Ok((config, Sources { config: source, policy: text }))
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(File)
}

impl File {
    /// Each exposed backend's name, and how it is served.
    pub fn exposed(&self) -> impl Iterator<Item = (&String, Exposure)> {
        let backends = (self.mcp.iter().map(|(name, table)| (name, table.exposure(name))))
            .chain(self.programs.iter().map(|(name, table)| (name, table.exposure(name))))
            .chain(self.http.iter().map(|(name, table)| (name, table.exposure(name))));
        backends.filter_map(|(name, exposure)| Some((name, exposure.ok()??)))
    }

    /// Each skill's id and each agent's name, and `NAME.*` for each exposed backend.
    pub fn skill_names(&self) -> Vec<String> {
        let configured = self.skills.keys().chain(self.agents.keys()).cloned();
        configured.chain(self.exposed().map(|(name, _)| wildcard_of(name))).collect()
    }

    /// The backends of every kind, which share one space of names.
    fn backends(
        &self,
        secrets: &mut SecretReader,
    ) -> Result<BTreeMap<String, Resolved>, ConfigError> {
        let mut backends = BTreeMap::new();
        let mut add = |kind, name: &String, backend| match backends.insert(name.clone(), backend) {
            Some(_) => {
                let problem = format!("another backend has the name {name:?} too");
                Err(ConfigError::new(&[kind, name], problem, "rename one of them"))
            }
            None => Ok(()),
        };
        for (name, table) in &self.mcp {
            add("mcp", name, table.resolve(name, secrets)?)?;
        }
        for (name, table) in &self.programs {
            add("programs", name, table.resolve(name, secrets)?)?;
        }
        for (name, table) in &self.http {
            add("http", name, table.resolve(name, secrets)?)?;
        }
        Ok(backends)
    }

    /// An agent is a skill to policies and scopes, and a backend to plans, so it can share a name
    /// with neither.
    fn agents(
        &self,
        is_backend: impl Fn(&str) -> bool,
        secrets: &mut SecretReader,
    ) -> Result<BTreeMap<String, agent::Settings>, ConfigError> {
        let resolve = |(name, table): (&String, &FrontedTable)| {
            if self.skills.contains_key(name) || is_backend(name) {
                let problem = format!("a skill or a backend has the name {name:?} too");
                return Err(ConfigError::new(&["agents", name], problem, "rename one of them"));
            }
            Ok((name.clone(), table.resolve(name, secrets)?))
        };
        self.agents.iter().map(resolve).collect()
    }

    pub fn names(&self) -> KnownNames<'_> {
        let approvers = self
            .identities
            .values()
            .filter(|identity| identity.scopes.iter().any(|scope| scope == APPROVE_SCOPE));
        let granted = self
            .oidc
            .values()
            .flat_map(|provider| provider.grants.keys().chain(provider.members.keys()));
        KnownNames {
            skills: self.skill_names(),
            callers: self.identities.keys().map(String::as_str).collect(),
            groups: self
                .identities
                .values()
                .flat_map(|identity| &identity.groups)
                .chain(granted)
                .map(String::as_str)
                .collect(),
            staffed: approvers
                .flat_map(|identity| &identity.groups)
                .chain(self.supervisors.values().flat_map(|supervisor| &supervisor.groups))
                .map(String::as_str)
                .collect(),
            has_providers: !self.oidc.is_empty(),
        }
    }

    fn guard_warnings(&self) -> Vec<ConfigError> {
        let names = self.names();
        let warnings = self.guards.iter().flat_map(|(name, guard)| {
            let warnings = guard.approval.iter().flat_map(|seats| names.warnings_about(seats));
            warnings.map(|(problem, advice)| {
                ConfigError::new(&["guards", name, "approval"], problem, advice)
            })
        });
        warnings.collect()
    }

    pub fn available(&self) -> Available {
        let skills = self.skill_names().into_iter().map(|name| scope_of(&name));
        let persons = self.identities.values().flat_map(|table| table.person.clone());
        let of_supervisors = self.supervisors.values().flat_map(|table| table.person.clone());
        Available {
            persons: persons.chain(of_supervisors).collect(),
            scopes: skills
                .chain(
                    ["skill:*", APPROVE_SCOPE, OBSERVE_SCOPE, identities::ADMIN_SCOPE]
                        .map(Into::into),
                )
                .collect(),
            has_client_ca: self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
            has_providers: !self.oidc.is_empty(),
        }
    }

    fn resolve(self, folder: &Path, policy: Option<Policy>) -> Result<Config, ConfigError> {
        let mut secrets = SecretReader::new(folder);
        let listen = self.agent.address(self.tls.is_some())?;
        if self.skill_names().is_empty() {
            return Err(ConfigError::new(
                &["skills"],
                "there are no skills",
                "add a table [skills.NAME] or [agents.NAME], or `expose = true` to a server",
            ));
        }
        let identities = identities::resolve(&self.identities, &self.available(), &mut secrets)?;
        let (providers, clients) = oidc::resolve(&self.oidc, &self.available(), &mut secrets)?;
        // With no credential to ask for, the server would let anyone in.
        if identities.credentials.is_empty() && providers.is_empty() {
            return Err(ConfigError::new(
                &["identities"],
                "there are no identities that could call the gate",
                "add a table [identities.NAME] with a token, or [oidc.NAME]",
            ));
        }
        self.notify.warn_of_gaps(&identities.members, &providers);
        let (mut backends, mut exposed) = (BTreeMap::new(), BTreeMap::new());
        for (name, (backend, exposure)) in self.backends(&mut secrets)? {
            exposed.extend(exposure.map(|exposure| (name.clone(), exposure)));
            backends.insert(name, backend);
        }
        let agents = self.agents(|name| backends.contains_key(name), &mut secrets)?;
        let supervisors = self.supervisors.iter().map(|(name, table)| {
            if self.identities.contains_key(name) {
                let advice = "rename one; `person` says that two are the same party";
                return Err(ConfigError::new(
                    &["supervisors", name],
                    "an identity has this name too",
                    advice,
                ));
            }
            if self.supervisors.values().any(|other| other.groups.contains(&table.escalate_to)) {
                return Err(ConfigError::new(
                    &["supervisors", name, "escalate_to"],
                    "a supervisor is in this group",
                    "name a group of people only",
                ));
            }
            table.resolve(name, &self.skill_names(), &mut secrets)
        });
        let (supervisors, supervisor_clients) = supervisors.collect::<Result<_, _>>()?;
        Ok(Config {
            warnings: self.guard_warnings(),
            store: self.store.resolve(&mut secrets)?,
            notify: self.notify.resolve(supervisor_clients, &mut secrets)?,
            console: web::Settings {
                token_login: self.console.token_login.unwrap_or(true),
                providers: clients,
            },
            webhooks: self.push.policy()?,
            listener: Listener {
                listen,
                bindings: self.agent.bindings()?,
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
                notifier_tenants: self.notify.notifier_tenants(),
                artifacts: self.artifacts.for_the_gate(),
                shadow: self.policy.shadow,
                backends,
                exposed,
                skills: self.skills,
                agents,
                policy,
                repeats: self.policy.repeats,
                expiry: self.policy.expiry.map_or(DEFAULT_EXPIRY, |span| span.0),
                secrets: secrets.seen,
            },
        })
    }
}
