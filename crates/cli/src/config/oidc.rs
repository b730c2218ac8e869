//! The `[oidc.NAME]` tables.

use std::collections::BTreeMap;

use countersign_console::web::OidcClient;
use countersign_gate::settings::ConfigError;
use countersign_trust::Oidc;
use schemars::JsonSchema;
use serde::Deserialize;

use super::identities::Offer;
use super::secret::{Secret, Setting, Vault};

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
    fn provider(&self, name: &str, offer: &Offer) -> Result<Oidc, ConfigError> {
        let advice = "write the `iss` and the `aud` of the provider's access tokens";
        let mut it = Oidc::new(&self.issuer, &self.audience).map_err(|error| {
            ConfigError::new(&["oidc", name, "issuer"], error.to_string(), advice)
        })?;
        if self.tenant.is_some() && self.tenant_claim.is_some() {
            return Err(ConfigError::new(
                &["oidc", name, "tenant"],
                "a provider has either a `tenant` or a `tenant_claim`",
                "remove one of them",
            ));
        }
        if self.mcp_audience.as_ref().is_some_and(|it| it.is_empty() || *it == self.audience) {
            return Err(ConfigError::new(
                &["oidc", name, "mcp_audience"],
                "a chat client's token must not be one that can vote",
                "give /mcp an audience of its own",
            ));
        }
        it = self
            .mcp_audience
            .iter()
            .cloned()
            .fold(it, countersign_trust::oidc::with_default_confined_audience);
        it = self.scopes_claim.iter().fold(it, Oidc::with_scopes_claim);
        it = self.groups_claim.iter().fold(it, Oidc::with_groups_claim);
        it = self.person_claim.iter().fold(it, Oidc::with_person_claim);
        it = self.tenant_claim.iter().fold(it, Oidc::with_tenant_claim);
        it = self.tenant.iter().fold(it, Oidc::with_tenant);
        it = self.persons.iter().fold(it, |it, (subject, person)| it.with_person(subject, person));
        self.grants.iter().try_fold(it, |it, (group, scopes)| {
            offer.check_scopes(scopes, &["oidc", name, "grants", group])?;
            Ok(it.with_grant(group, scopes))
        })
    }
}

impl ClientTable {
    fn resolve(
        &self,
        name: &str,
        provider: &Oidc,
        vault: &mut Vault,
    ) -> Result<OidcClient, ConfigError> {
        let at = |key| ["oidc", name, "console", key];
        Ok(OidcClient {
            name: name.into(),
            provider: provider.clone(),
            client_id: vault.setting(&self.client_id, &at("client_id"))?,
            client_secret: self
                .client_secret
                .as_ref()
                .map(|it| vault.secret(it, &at("client_secret")))
                .transpose()?,
            scopes: self.scopes.clone().unwrap_or_else(|| vec!["openid".into(), "approve".into()]),
        })
    }
}

pub fn resolve(
    tables: &BTreeMap<String, OidcTable>,
    offer: &Offer,
    vault: &mut Vault,
) -> Result<(Vec<Oidc>, Vec<OidcClient>), ConfigError> {
    let (mut providers, mut clients) = (Vec::<Oidc>::new(), Vec::new());
    for (name, table) in tables {
        let provider = table.provider(name, offer)?;
        if providers.iter().any(|it| it.issuer() == provider.issuer()) {
            return Err(ConfigError::new(
                &["oidc", name, "issuer"],
                "another table has this issuer",
                "keep one table for each provider",
            ));
        }
        clients.extend(
            table.console.as_ref().map(|it| it.resolve(name, &provider, vault)).transpose()?,
        );
        providers.push(provider);
    }
    Ok((providers, clients))
}
