//! `countersign.toml`.

mod limits;
mod mcp;
mod push;
mod secret;
mod source;
mod state;

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_gate::settings::{Mistake, Settings, Skill, Span, suggest};
use countersign_gate::{Names, Policy};
use countersign_protocol::Limits;
use countersign_trust::tls::Certificate;
use countersign_trust::{Identity, Tokens, WebhookPolicy, http::is_private_channel};
use serde::Deserialize;
use url::Url;

use self::limits::LimitsTable;
use self::mcp::McpTable;
use self::push::PushTable;
use self::secret::{Secret, Vault};
pub use self::source::{Source, read_text};
use self::state::{State, StoreTable};
use crate::failure::{Failure, Result};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(30 * 60);
pub const DEFAULT_PATH: &str = "countersign.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    agent: AgentTable,
    identities: BTreeMap<String, IdentityTable>,
    mcp: BTreeMap<String, McpTable>,
    skills: BTreeMap<String, Skill>,
    #[serde(default)]
    policy: PolicyTable,
    #[serde(default)]
    store: StoreTable,
    #[serde(default)]
    push: PushTable,
    tls: Option<TlsTable>,
    #[serde(default)]
    limits: LimitsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentTable {
    name: String,
    description: String,
    listen: String,
    public_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IdentityTable {
    token: Secret,
    scopes: Vec<String>,
    #[serde(default)]
    groups: Vec<String>,
    #[serde(default)]
    tenant: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyTable {
    file: Option<PathBuf>,
    expiry: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsTable {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl TlsTable {
    fn resolve(self, folder: &Path) -> Result<Self, Mistake> {
        let (cert, key) = (folder.join(self.cert), folder.join(self.key));
        let advice = "`cert` and `key` name PEM files, relative to the config file";
        Certificate::load(cert.clone(), key.clone())
            .map_err(|error| Mistake::new(&["tls"], error.to_string(), advice))?;
        Ok(Self { cert, key })
    }
}

/// A config whose secrets have been read, and which has passed every check that needs no server.
pub struct Config {
    pub gate: Settings,
    pub listen: SocketAddr,
    pub public_url: Option<String>,
    pub tls: Option<TlsTable>,
    pub tokens: Vec<(String, Identity)>,
    pub state: State,
    pub webhooks: WebhookPolicy,
    pub limits: Limits,
}

fn read(path: &Path) -> Result<(File, Source, PathBuf)> {
    let source = Source::read(path).map_err(|problem| {
        Failure::ours("CONFIG", problem).hint("-c names the config file, which is UTF-8 text")
    })?;
    let mut folder = std::path::absolute(path).map_err(Failure::other)?;
    folder.pop();
    Ok((source.parse_toml()?, source, folder))
}

/// Reads no secret but the master key, so the others need not be at hand.
pub fn load_state(path: &Path) -> Result<State> {
    let (file, source, folder) = read(path)?;
    file.store
        .resolve(&mut Vault { folder: &folder, read: Vec::new() })
        .map_err(|mistake| source.locate(&mistake))
}

pub fn load(path: &Path) -> Result<(Config, Source)> {
    let (file, source, folder) = read(path)?;
    let policy = file
        .policy
        .file
        .as_ref()
        .map(|path| file.read_policy(&folder.join(path), &source))
        .transpose()?;
    let config = file.resolve(&folder, policy).map_err(|mistake| source.locate(&mistake))?;
    Ok((config, source))
}

impl File {
    fn read_policy(&self, path: &Path, config: &Source) -> Result<Policy> {
        let unreadable = |problem| {
            config.locate(&Mistake::new(
                &["policy", "file"],
                problem,
                "the path is relative to the config file, and the text is UTF-8",
            ))
        };
        let source = Source::read(path).map_err(unreadable)?;
        let names = Names {
            skills: self.skills.keys().map(String::as_str).collect(),
            callers: self.identities.keys().map(String::as_str).collect(),
            groups: self
                .identities
                .values()
                .flat_map(|it| &it.groups)
                .map(String::as_str)
                .collect(),
        };
        let policy = Policy::parse(&source.text, &names)
            .map_err(|error| source.error_at(error.offset, &error.problem, &error.advice))?;
        let approvers =
            self.identities.values().filter(|it| it.scopes.iter().any(|scope| scope == "approve"));
        let staffed: Vec<_> = approvers.flat_map(|it| &it.groups).collect();
        for group in policy.seat_groups().filter(|group| !staffed.iter().any(|it| it == group)) {
            tracing::warn!(
                group,
                advice = suggest(group, &staffed),
                "the policy asks for a group that has no approver"
            );
        }
        Ok(policy)
    }

    fn resolve(self, folder: &Path, policy: Option<Policy>) -> Result<Config, Mistake> {
        let mut vault = Vault { folder, read: Vec::new() };
        // With no identity, the server would let anyone in.
        for (table, is_empty) in
            [("identities", self.identities.is_empty()), ("skills", self.skills.is_empty())]
        {
            if is_empty {
                return Err(Mistake::new(
                    &[table],
                    format!("there are no {table}"),
                    format!("add a table [{table}.NAME]"),
                ));
            }
        }
        let listen = self.agent.address(self.tls.is_some())?;
        let tokens = self.tokens(&mut vault)?;
        let servers = self
            .mcp
            .iter()
            .map(|(name, table)| Ok((name.clone(), table.resolve(name, &mut vault)?)))
            .collect::<Result<_, Mistake>>()?;
        Ok(Config {
            state: self.store.resolve(&mut vault)?,
            webhooks: self.push.policy()?,
            limits: self.limits.into(),
            listen,
            tls: self.tls.map(|tls| tls.resolve(folder)).transpose()?,
            public_url: self.agent.public_url,
            gate: Settings {
                name: self.agent.name,
                description: self.agent.description,
                identities: tokens.iter().map(|(_, identity)| identity.clone()).collect(),
                servers,
                skills: self.skills,
                policy,
                expiry: self.policy.expiry.map_or(DEFAULT_EXPIRY, |it| it.0),
                secrets: vault.read,
            },
            tokens,
        })
    }

    fn tokens(&self, vault: &mut Vault) -> Result<Vec<(String, Identity)>, Mistake> {
        let skills = self.skills.keys().map(|id| format!("skill:{id}"));
        let scopes: Vec<_> =
            skills.chain(["skill:*", "approve", "observe", "admin"].map(Into::into)).collect();
        let mut checked = Tokens::default();
        let tokens = self.identities.iter().map(|(name, table)| {
            if let Some(unknown) = table.scopes.iter().find(|scope| !scopes.contains(scope)) {
                return Err(Mistake::new(
                    &["identities", name, "scopes"],
                    format!("unknown scope {unknown:?}"),
                    suggest(unknown, &scopes),
                ));
            }
            let path = ["identities", name, "token"];
            let token = vault.secret(&table.token, &path)?;
            let identity = Identity::new(name)
                .with_scopes(&table.scopes)
                .with_groups(&table.groups)
                .with_tenant(&table.tenant);
            let refused = |error| {
                Mistake::new(&path, format!("{error}"), "make a token with `openssl rand -hex 32`")
            };
            checked.insert(&token, identity.clone()).map_err(refused)?;
            Ok((token, identity))
        });
        tokens.collect()
    }
}

impl AgentTable {
    fn address(&self, serves_tls: bool) -> Result<SocketAddr, Mistake> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        let address = address.ok_or_else(|| {
            Mistake::new(
                &["agent", "listen"],
                "this is not an address to listen on",
                "write it as \"127.0.0.1:8440\"",
            )
        })?;
        let public = self.public_url.as_deref().map(Url::parse);
        // Tokens cross the network in every request.
        match public {
            Some(url) if !url.as_ref().is_ok_and(is_private_channel) => Err(Mistake::new(
                &["agent", "public_url"],
                "this is not an https URL",
                "write the address that callers use, as \"https://gate.example.com\"",
            )),
            None if !serves_tls && !address.ip().is_loopback() => Err(Mistake::new(
                &["agent", "listen"],
                "the gate speaks plain HTTP, and this address is open to the network",
                "add [tls]; or name a proxy that ends TLS as `public_url`; or listen on 127.0.0.1",
            )),
            _ => Ok(address),
        }
    }
}
