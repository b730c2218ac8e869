//! How a table names another A2A agent: its address, its keys, and our credential there.

use countersign_client::{Client, ClientBuilder, Trust};
use countersign_gate::settings::ConfigError;

use super::outbound::{self, OAuthTable};
use super::secret::{Secret, SecretReader};
use crate::files::read_keys;

pub struct Peer<'a> {
    pub url: &'a str,
    /// A file or a URL. By default, the keys that its card points to on its own origin.
    pub jwks: &'a Option<String>,
    pub token: &'a Option<Secret>,
    pub oauth: &'a Option<OAuthTable>,
    pub allow_http: bool,
}

impl Peer<'_> {
    /// A client that refuses an unsigned card.
    pub fn client(
        &self,
        table: &[&str],
        secrets: &mut SecretReader,
    ) -> Result<ClientBuilder, ConfigError> {
        let at = |key| [table, &[key]].concat();
        let url = outbound::url(self.url, self.allow_http, &at("url"))?;
        let client = Client::builder(url.as_str()).trust(self.trust(&at("jwks"), secrets)?);
        Ok(match (self.token, self.oauth) {
            (Some(_), Some(_)) => {
                return Err(ConfigError::new(
                    &at("token"),
                    "this table has either a `token` or `oauth`",
                    "remove one of them",
                ));
            }
            (Some(token), None) => client.bearer(secrets.secret(token, &at("token"))?),
            (None, Some(oauth)) => client.client_credentials(oauth.resolve(table, secrets)?),
            (None, None) => client,
        })
    }

    fn trust(&self, path: &[&str], secrets: &SecretReader) -> Result<Trust, ConfigError> {
        let trust = Trust::default().require_signed();
        let trust = if self.allow_http { trust.allow_http() } else { trust };
        Ok(match self.jwks {
            Some(url) if url.contains("://") => trust.jwks_url(url),
            Some(file) => {
                let keys = read_keys(&secrets.folder.join(file));
                trust.pin(keys.map_err(|problem| {
                    ConfigError::new(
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
