//! The `[supervisors.NAME]` tables.

use std::time::Duration;

use countersign_gate::is_known;
use countersign_gate::settings::{ConfigError, Span, Supervisor, suggest};
use countersign_notify::supervisor;
use countersign_trust::Identity;
use schemars::JsonSchema;
use serde::Deserialize;

use super::outbound::OAuthTable;
use super::peer::Peer;
use super::secret::{Secret, SecretReader};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SupervisorTable {
    url: String,
    jwks: Option<String>,
    token: Option<Secret>,
    oauth: Option<OAuthTable>,
    #[serde(default)]
    allow_http: bool,
    skills: Vec<String>,
    pub groups: Vec<String>,
    pub escalate_to: String,
    timeout: Option<Span>,
    #[serde(default)]
    tenant: String,
    pub person: Option<String>,
}

impl SupervisorTable {
    /// What the supervisor may decide, and how to reach it.
    pub fn resolve(
        &self,
        name: &str,
        skills: &[String],
        secrets: &mut SecretReader,
    ) -> Result<(Supervisor, supervisor::Settings), ConfigError> {
        let at = |key| ["supervisors", name, key];
        if let Some(unknown) = self.skills.iter().find(|id| !is_known(id, skills)) {
            return Err(ConfigError::new(
                &at("skills"),
                format!("there is no skill {unknown:?}"),
                suggest(unknown, skills),
            ));
        }
        for (key, is_empty) in [
            ("skills", self.skills.is_empty()),
            ("groups", self.groups.is_empty()),
            ("escalate_to", self.escalate_to.trim().is_empty()),
        ] {
            if is_empty {
                return Err(ConfigError::new(
                    &at(key),
                    format!("`{key}` is empty"),
                    "name at least one",
                ));
            }
        }
        let Self { url, jwks, token, oauth, allow_http, .. } = self;
        let client = Peer { url, jwks, token, oauth, allow_http: *allow_http }
            .client(&["supervisors", name], secrets)?;
        let mut identity = Identity::new(name).with_groups(&self.groups).with_tenant(&self.tenant);
        if let Some(person) = &self.person {
            identity = identity.with_person(person);
        }
        let rights = Supervisor {
            identity,
            skills: self.skills.clone(),
            escalate_to: self.escalate_to.clone(),
        };
        let timeout = self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0);
        Ok((rights, supervisor::Settings { name: name.into(), client, timeout }))
    }
}
