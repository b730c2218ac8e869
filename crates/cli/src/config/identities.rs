//! The `[identities.NAME]` tables.

use std::collections::BTreeMap;

use countersign_gate::approvals::APPROVE_SCOPE;
use countersign_gate::is_known;
use countersign_gate::settings::{BreakGlass, ConfigError, Member, suggest};
use countersign_trust::{Authenticator, Credential, Identity, with_waits_as_working};
use schemars::JsonSchema;
use serde::Deserialize;

use super::secret::{Secret, SecretReader};

/// A scope that is accepted and grants nothing. It must stay so, or a config that names it would
/// gain a right that nobody asked for.
pub const ADMIN_SCOPE: &str = "admin";

const SHORT_SECRET: usize = 12;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdentityTable {
    token: Option<Secret>,
    api_key: Option<Secret>,
    /// The secrets that those replace. They work too, until they are removed.
    previous_token: Option<Secret>,
    previous_api_key: Option<Secret>,
    certificate: Option<String>,
    pub slack: Option<String>,
    pub scopes: Vec<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    #[serde(default)]
    tenant: String,
    pub person: Option<String>,
    break_glass: Option<BreakGlass>,
    /// The state in which this caller sees a task that waits for approval.
    #[serde(default)]
    waiting_state: WaitingState,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum WaitingState {
    #[default]
    AuthRequired,
    Working,
}

/// What the rest of the config makes available to an identity.
pub struct Available {
    pub scopes: Vec<String>,
    pub has_client_ca: bool,
    pub has_providers: bool,
    /// Those that the identities and the supervisors name.
    pub persons: Vec<String>,
}

impl Available {
    pub fn check_scopes(&self, scopes: &[String], path: &[&str]) -> Result<(), ConfigError> {
        if scopes.iter().any(|scope| scope == ADMIN_SCOPE) {
            tracing::warn!(
                at = path.join("."),
                "the scope `admin` grants nothing; operators' commands need the config file instead"
            );
        }
        match scopes.iter().find(|scope| !is_known(scope, &self.scopes)) {
            Some(unknown) => Err(ConfigError::new(
                path,
                format!("unknown scope {unknown:?}"),
                suggest(unknown, &self.scopes),
            )),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Identities {
    pub members: Vec<Member>,
    pub credentials: Vec<(Credential, Identity)>,
}

impl IdentityTable {
    fn check(&self, name: &str, available: &Available) -> Result<(), ConfigError> {
        available.check_scopes(&self.scopes, &["identities", name, "scopes"])?;
        let has_credential =
            self.token.is_some() || self.api_key.is_some() || self.certificate.is_some();
        let (key, problem, advice) = match self.break_glass {
            _ if name.is_empty() || name.contains('#') => {
                ("scopes", "an identity's name is not empty, and has no `#`", "rename it")
            }
            _ if !has_credential && (self.slack.is_none() || self.break_glass.is_some()) => (
                "token",
                "this identity has no credential",
                "give it a `token`, an `api_key` or a `certificate`",
            ),
            _ if self.certificate.is_some() && !available.has_client_ca => (
                "certificate",
                "no authority is named for client certificates",
                "add `client_ca` to [tls]",
            ),
            _ if self.person.as_ref().is_some_and(|person| person.trim().is_empty()) => {
                ("person", "the person has no name", "name them, or remove the key")
            }
            Some(_) if !self.scopes.iter().any(|scope| scope == APPROVE_SCOPE) => {
                ("break_glass", "breaking glass is a way to approve", "add \"approve\" to `scopes`")
            }
            Some(BreakGlass::WhenProviderDown) if !available.has_providers => (
                "break_glass",
                "there is no identity provider that could be down",
                "add an [oidc.NAME] table, or write \"always\"",
            ),
            _ => return Ok(()),
        };
        Err(ConfigError::new(&["identities", name, key], problem, advice))
    }

    /// The first key in this table that applies only at a gate, if any is set.
    pub fn gate_only_key(&self) -> Option<&'static str> {
        let keys = [
            ("slack", self.slack.is_some()),
            ("groups", !self.groups.is_empty()),
            ("person", self.person.is_some()),
            ("waiting_state", matches!(self.waiting_state, WaitingState::Working)),
        ];
        keys.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
    }

    pub fn identity(&self, name: &str) -> Identity {
        let identity = Identity::new(name)
            .with_scopes(&self.scopes)
            .with_groups(&self.groups)
            .with_tenant(&self.tenant);
        match &self.person {
            Some(person) => identity.with_person(person),
            None => identity,
        }
    }
}

pub fn resolve(
    tables: &BTreeMap<String, IdentityTable>,
    available: &Available,
    secrets: &mut SecretReader,
) -> Result<Identities, ConfigError> {
    let mut all = Identities::default();
    let mut checked = Authenticator::default();
    for (name, table) in tables {
        table.check(name, available)?;
        let identity = table.identity(name);
        let at = |key| ["identities", name, key];
        let mut secret = |key, secret: &Option<Secret>| {
            secret.as_ref().map(|secret| secrets.secret(secret, &at(key))).transpose()
        };
        let random = "make one with `openssl rand -hex 32`";
        let (token, api_key) = (secret("token", &table.token)?, secret("api_key", &table.api_key)?);
        let old_token = secret("previous_token", &table.previous_token)?;
        let old_key = secret("previous_api_key", &table.previous_api_key)?;
        // A file is often copied to its previous name before it gets its new secret.
        let old_token = old_token.filter(|old| Some(old) != token.as_ref());
        let old_key = old_key.filter(|old| Some(old) != api_key.as_ref());
        for (key, credential, advice) in [
            ("token", token.map(Credential::Token), random),
            ("api_key", api_key.map(Credential::ApiKey), random),
            ("previous_token", old_token.map(Credential::Token), random),
            ("previous_api_key", old_key.map(Credential::ApiKey), random),
            (
                "certificate",
                table.certificate.clone().map(Credential::Certificate),
                "write a DNS name or a SPIFFE id that no other identity has",
            ),
        ] {
            let Some(credential) = credential else { continue };
            if let Credential::Token(secret) | Credential::ApiKey(secret) = &credential
                && secret.len() < SHORT_SECRET
            {
                tracing::warn!(
                    at = at(key).join("."),
                    advice,
                    "this secret is short enough to guess"
                );
            }
            checked
                .insert(&credential, identity.clone())
                .map_err(|error| ConfigError::new(&at(key), error.to_string(), advice))?;
            all.credentials.push(match table.waiting_state {
                WaitingState::AuthRequired => (credential, identity.clone()),
                WaitingState::Working => (credential, with_waits_as_working(identity.clone())),
            });
        }
        if let Some(user) = &table.slack {
            let is_id = user.len() > 1
                && user.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
            if !is_id || all.members.iter().any(|member| member.slack == table.slack) {
                let advice = "in Slack, open the profile and choose \"Copy member ID\"; it looks \
                    like U012AB3CD";
                return Err(ConfigError::new(
                    &at("slack"),
                    "this is not a Slack user id, or another identity has it",
                    advice,
                ));
            }
        }
        all.members.push(Member {
            identity,
            break_glass: table.break_glass,
            slack: table.slack.clone(),
        });
    }
    Ok(all)
}
