//! The `[supervisors.NAME]` tables.

use std::time::Duration;

use countersign_client::{Client, Trust};
use countersign_gate::settings::{Mistake, Span, Supervisor, suggest};
use countersign_trust::{Identity, KeySet};
use serde::Deserialize;

use super::outbound::{self, OAuthTable};
use super::secret::{Secret, Vault};
use super::source::read_text;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SupervisorTable {
    url: String,
    /// A file or a URL. By default, the keys that its card points to on its own origin.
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
    person: Option<String>,
}

impl SupervisorTable {
    pub fn resolve(
        &self,
        name: &str,
        skills: &[&str],
        vault: &mut Vault,
    ) -> Result<Supervisor, Mistake> {
        let at = |key| ["supervisors", name, key];
        if let Some(unknown) = self.skills.iter().find(|it| !skills.contains(&it.as_str())) {
            return Err(Mistake::new(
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
                return Err(Mistake::new(
                    &at(key),
                    format!("`{key}` is empty"),
                    "name at least one",
                ));
            }
        }
        let url = outbound::url(&self.url, self.allow_http, &at("url"))?;
        let client = Client::builder(url.as_str()).trust(self.trust(&at("jwks"), vault)?);
        let client = match (&self.token, &self.oauth) {
            (Some(_), Some(_)) => {
                return Err(Mistake::new(
                    &at("token"),
                    "a supervisor has either a `token` or `oauth`",
                    "remove one of them",
                ));
            }
            (Some(token), None) => client.bearer(vault.secret(token, &at("token"))?),
            (None, Some(oauth)) => {
                client.client_credentials(oauth.resolve(&["supervisors", name], vault)?)
            }
            (None, None) => client,
        };
        let identity = Identity::new(name).with_groups(&self.groups).with_tenant(&self.tenant);
        Ok(Supervisor {
            identity: self.person.iter().fold(identity, Identity::with_person),
            client,
            skills: self.skills.clone(),
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0),
            escalate_to: self.escalate_to.clone(),
        })
    }

    fn trust(&self, path: &[&str], vault: &Vault) -> Result<Trust, Mistake> {
        let trust = Trust::default().require_signed();
        let trust = if self.allow_http { trust.allow_http() } else { trust };
        Ok(match &self.jwks {
            Some(url) if url.contains("://") => trust.issuer(url),
            Some(file) => {
                let keys = read_text(&vault.folder.join(file)).and_then(|text| {
                    serde_json::from_str::<KeySet>(&text)
                        .map_err(|error| format!("this is not a JWKS: {error}"))
                });
                trust.pin(keys.map_err(|problem| {
                    Mistake::new(
                        path,
                        problem,
                        "name a JWKS by its URL, or by a path relative to the config file",
                    )
                })?)
            }
            None => trust,
        })
    }
}
