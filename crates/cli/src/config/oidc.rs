//! The `[oidc.NAME]` tables.

use std::collections::BTreeMap;

use countersign_console::web::OidcClient;
use countersign_gate::settings::ConfigError;
use countersign_trust::Oidc;
use countersign_trust::oidc::with_default_confined_audience;
use schemars::JsonSchema;
use serde::Deserialize;

use super::identities::Available;
use super::secret::{Secret, SecretReader, Setting};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcTable {
    issuer: String,
    audience: String,
    mcp_audience: Option<String>,
    scopes_claim: Option<String>,
    groups_claim: Option<String>,
    person_claim: Option<String>,
    tenant_claim: Option<String>,
    tenant: Option<String>,
    /// Scopes, by group.
    #[serde(default)]
    pub grants: BTreeMap<String, Vec<String>>,
    /// Persons, by subject.
    #[serde(default)]
    persons: BTreeMap<String, String>,
    console: Option<ClientTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClientTable {
    client_id: Setting,
    client_secret: Option<Secret>,
    scopes: Option<Vec<String>>,
}

impl OidcTable {
    pub fn provider(&self, name: &str, available: &Available) -> Result<Oidc, ConfigError> {
        let advice = "write the `iss` and the `aud` of the provider's access tokens";
        let mut provider = Oidc::new(&self.issuer, &self.audience).map_err(|error| {
            ConfigError::new(&["oidc", name, "issuer"], error.to_string(), advice)
        })?;
        if self.tenant.is_some() && self.tenant_claim.is_some() {
            return Err(ConfigError::new(
                &["oidc", name, "tenant"],
                "a provider has either a `tenant` or a `tenant_claim`",
                "remove one of them",
            ));
        }
        if self
            .mcp_audience
            .as_ref()
            .is_some_and(|audience| audience.is_empty() || *audience == self.audience)
        {
            return Err(ConfigError::new(
                &["oidc", name, "mcp_audience"],
                "a chat client's token must not be one that can vote",
                "give /mcp an audience of its own",
            ));
        }
        if let Some(audience) = &self.mcp_audience {
            provider = with_default_confined_audience(provider, audience.clone());
        }
        if let Some(claim) = &self.scopes_claim {
            provider = provider.with_scopes_claim(claim);
        }
        if let Some(claim) = &self.groups_claim {
            provider = provider.with_groups_claim(claim);
        }
        if let Some(claim) = &self.person_claim {
            provider = provider.with_person_claim(claim);
        }
        if let Some(claim) = &self.tenant_claim {
            provider = provider.with_tenant_claim(claim);
        }
        if let Some(tenant) = &self.tenant {
            provider = provider.with_tenant(tenant);
        }
        for (subject, person) in &self.persons {
            provider = provider.with_person(subject, person);
        }
        for (group, scopes) in &self.grants {
            available.check_scopes(scopes, &["oidc", name, "grants", group])?;
            provider = provider.with_grant(group, scopes);
        }
        Ok(provider)
    }
}

impl ClientTable {
    fn resolve(
        &self,
        name: &str,
        provider: &Oidc,
        secrets: &mut SecretReader,
    ) -> Result<OidcClient, ConfigError> {
        let at = |key| ["oidc", name, "console", key];
        Ok(OidcClient {
            name: name.into(),
            provider: provider.clone(),
            client_id: secrets.setting(&self.client_id, &at("client_id"))?,
            client_secret: self
                .client_secret
                .as_ref()
                .map(|secret| secrets.secret(secret, &at("client_secret")))
                .transpose()?,
            scopes: self.scopes.clone().unwrap_or_else(|| vec!["openid".into(), "approve".into()]),
        })
    }
}

pub fn resolve(
    tables: &BTreeMap<String, OidcTable>,
    available: &Available,
    secrets: &mut SecretReader,
) -> Result<(Vec<Oidc>, Vec<OidcClient>), ConfigError> {
    let (mut providers, mut clients) = (Vec::<Oidc>::new(), Vec::new());
    for (name, table) in tables {
        let provider = table.provider(name, available)?;
        if providers.iter().any(|other| other.issuer() == provider.issuer()) {
            return Err(ConfigError::new(
                &["oidc", name, "issuer"],
                "another table has this issuer",
                "keep one table for each provider",
            ));
        }
        clients.extend(
            table
                .console
                .as_ref()
                .map(|client| client.resolve(name, &provider, secrets))
                .transpose()?,
        );
        providers.push(provider);
    }
    Ok((providers, clients))
}
