//! The `[oidc.NAME]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use countersign_console::web::OidcClient;
use countersign_gate::settings::ConfigError;
use countersign_trust::Oidc;
use countersign_trust::oidc::{
    self, Admit, DiscoveryAccess, GateOptions, with_default_confined_audience, with_gate_options,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::identities::Available;
use super::secret::{Secret, SecretReader, Setting};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcTable {
    issuer: String,
    /// Without it, people can sign in with the provider, and none of its tokens gives access.
    audience: Option<String>,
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
    /// Persons or subjects, by group.
    #[serde(default)]
    pub members: BTreeMap<String, Vec<String>>,
    /// The values that a token must have, by claim.
    #[serde(default)]
    admit: BTreeMap<String, Vec<String>>,
    /// The scopes of every token that is admitted.
    #[serde(default)]
    admitted_scopes: Vec<String>,
    /// The claims that the policy can read, beside those in `admit`.
    #[serde(default)]
    token_claims: Vec<String>,
    discovery: Option<DiscoveryTable>,
    console: Option<ClientTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DiscoveryTable {
    ca: Option<PathBuf>,
    token: Option<TokenFile>,
}

/// It is read for each fetch, so it cannot be a variable.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenFile {
    file: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClientTable {
    client_id: Setting,
    client_secret: Option<Secret>,
    scopes: Option<Vec<String>>,
}

impl OidcTable {
    /// The settings that need no secret to be read. `folder` is the config's.
    fn gate_options(
        &self,
        name: &str,
        available: &Available,
        folder: &Path,
    ) -> Result<GateOptions, ConfigError> {
        let refuse = |key, problem: &str, advice: &str| {
            Err(ConfigError::new(&["oidc", name, key], problem, advice))
        };
        available.check_scopes(&self.admitted_scopes, &["oidc", name, "admitted_scopes"])?;
        let admit = Admit(self.admit.clone());
        if let Some(example) = admit.lacks(&self.issuer, self.console.is_some()) {
            let problem =
                "strangers get tokens from this issuer too, and `admit` does not keep them out";
            return refuse("admit", problem, &format!("list who is yours, as in {example}"));
        }
        if self.admit.values().any(Vec::is_empty) {
            return refuse("admit", "a claim with no values admits nobody", "list its values");
        }
        if !self.admitted_scopes.is_empty() && self.admit.is_empty() {
            let advice = "list who gets them, as in admit.sub = [\"SUBJECT\"]; or use `grants`";
            return refuse(
                "admitted_scopes",
                "every token of this provider would have these scopes",
                advice,
            );
        }
        if self.audience.is_none() && (self.console.is_none() || self.mcp_audience.is_some()) {
            let advice = "add the `aud` of its access tokens; a provider that people only sign in \
                          with has a `console` client instead";
            return refuse("audience", "`audience` is missing", advice);
        }
        let named = self.discovery.as_ref().map(|DiscoveryTable { ca, token }| DiscoveryAccess {
            ca: ca.as_ref().map(|ca| folder.join(ca)),
            token: token.as_ref().map(|token| folder.join(&token.file)),
        });
        Ok(GateOptions {
            admit,
            refuses_any_workflow: true,
            scopes: self.admitted_scopes.clone(),
            members: self.members.clone(),
            kept_claims: self.token_claims.clone(),
            discovery: named.unwrap_or_else(|| DiscoveryAccess::usual_for(&self.issuer)),
            sign_in_client: None,
            is_only_for_sign_in: self.audience.is_none(),
        })
    }

    pub fn provider(
        &self,
        name: &str,
        available: &Available,
        folder: &Path,
    ) -> Result<Oidc, ConfigError> {
        let advice = "write the `iss` and the `aud` of the provider's access tokens";
        // One that is only for sign-in never compares an audience with this.
        let audience = self.audience.as_ref().unwrap_or(&self.issuer);
        let mut provider = Oidc::new(&self.issuer, audience).map_err(|error| {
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
            .is_some_and(|audience| audience.is_empty() || Some(audience) == self.audience.as_ref())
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
        // Whoever another table names as `ISSUER#SUBJECT` is that person, even with an `oid`.
        for person in available.persons.iter().filter(|_| self.person_claim.is_none()) {
            if let Some(subject) = person.strip_prefix(&format!("{}#", self.issuer)) {
                provider = provider.with_person(subject, person);
            }
        }
        for (subject, person) in &self.persons {
            provider = provider.with_person(subject, person);
        }
        for (group, scopes) in &self.grants {
            available.check_scopes(scopes, &["oidc", name, "grants", group])?;
            provider = provider.with_grant(group, scopes);
        }
        Ok(with_gate_options(provider, self.gate_options(name, available, folder)?))
    }
}

impl ClientTable {
    fn resolve(
        &self,
        name: &str,
        provider: Oidc,
        secrets: &mut SecretReader,
    ) -> Result<OidcClient, ConfigError> {
        let at = |key| ["oidc", name, "console", key];
        let client_id = secrets.setting(&self.client_id, &at("client_id"))?;
        let sign_in_client = Some(client_id.clone());
        let gate_options = GateOptions { sign_in_client, ..oidc::gate_options(&provider).clone() };
        Ok(OidcClient {
            name: name.into(),
            provider: with_gate_options(provider, gate_options),
            client_id,
            client_secret: self
                .client_secret
                .as_ref()
                .map(|secret| secrets.secret(secret, &at("client_secret")))
                .transpose()?,
            scopes: self.scopes.clone(),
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
        let mut provider = table.provider(name, available, secrets.folder)?;
        if providers.iter().any(|other| other.issuer() == provider.issuer()) {
            return Err(ConfigError::new(
                &["oidc", name, "issuer"],
                "another table has this issuer",
                "keep one table for each provider",
            ));
        }
        if let Some(console) = &table.console {
            let client = console.resolve(name, provider, secrets)?;
            provider = client.provider.clone();
            clients.push(client);
        }
        providers.push(provider);
    }
    Ok((providers, clients))
}
