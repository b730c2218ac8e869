//! A provider's settings, and how they turn claims into an identity. These rules are pure.

use std::collections::BTreeMap;

use serde_json::Value;
use url::Url;

use super::claims::{claim, name_claim, strings};
use crate::{Identity, SetupError, http};

/// An OAuth 2 or OpenID Connect provider whose JWT access tokens an agent accepts.
///
/// A claim is named as it stands in the token, or by a JSON Pointer such as `/realm_access/roles`.
#[derive(Clone, Debug)]
pub struct Oidc {
    issuer: String,
    audience: String,
    /// The audience of the confined route. A token for it is accepted at that route and nowhere
    /// else.
    pub(super) confined_audience: Option<String>,
    scopes_claim: Option<String>,
    groups_claim: String,
    tenant: Tenant,
    person_claim: Option<String>,
    people: BTreeMap<String, String>,
    grants: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug)]
enum Tenant {
    Fixed(String),
    Claim(String),
}

impl Oidc {
    /// Accepts tokens whose `iss` is exactly `issuer`, and whose `aud` has `audience`. The keys
    /// come from the issuer's discovery document, so it must be HTTPS or on this machine.
    pub fn new(issuer: impl Into<String>, audience: impl Into<String>) -> Result<Self, SetupError> {
        let (issuer, audience) = (issuer.into(), audience.into());
        if !Url::parse(&issuer).is_ok_and(|url| http::is_private_channel(&url))
            || issuer.contains(['#', '?', ' '])
        {
            return Err(SetupError("an issuer is an https URL with no query or fragment".into()));
        }
        if audience.is_empty() {
            return Err(SetupError("the audience is empty".into()));
        }
        Ok(Self {
            issuer,
            audience,
            confined_audience: None,
            scopes_claim: None,
            groups_claim: "groups".into(),
            tenant: Tenant::Fixed(String::new()),
            person_claim: None,
            people: BTreeMap::new(),
            grants: BTreeMap::new(),
        })
    }

    /// Reads scopes from this claim, and not from `scope` or `scp`. With `""`, it reads none.
    pub fn with_scopes_claim(mut self, claim: impl Into<String>) -> Self {
        self.scopes_claim = Some(claim.into());
        self
    }

    /// Reads groups from this claim, and not from `groups`. With `""`, it reads none.
    pub fn with_groups_claim(mut self, claim: impl Into<String>) -> Self {
        self.groups_claim = claim.into();
        self
    }

    /// Places all of the provider's identities in one tenant.
    pub fn with_tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = Tenant::Fixed(tenant.into());
        self
    }

    /// Reads the tenant from this claim. A token without it is refused.
    pub fn with_tenant_claim(mut self, claim: impl Into<String>) -> Self {
        self.tenant = Tenant::Claim(claim.into());
        self
    }

    /// Reads the person from this claim. Choose one that users cannot edit. A token without it is
    /// refused, unless [`with_person`](Self::with_person) names its subject.
    pub fn with_person_claim(mut self, claim: impl Into<String>) -> Self {
        self.person_claim = Some(claim.into());
        self
    }

    /// Names the person behind one subject, whatever its claims say.
    pub fn with_person(mut self, subject: impl Into<String>, person: impl Into<String>) -> Self {
        self.people.insert(subject.into(), person.into());
        self
    }

    /// Grants scopes to the members of a group, beside those in their tokens.
    pub fn with_grant(
        mut self,
        group: impl Into<String>,
        scopes: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.grants.entry(group.into()).or_default().extend(scopes.into_iter().map(Into::into));
        self
    }

    /// The issuer.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// The audience.
    pub fn audience(&self) -> &str {
        &self.audience
    }

    /// The identity that verified claims describe. The error completes the sentence "the token …".
    pub(super) fn identity(&self, claims: &Value) -> Result<Identity, String> {
        let missing = |which| format!("has no usable `{which}` claim");
        let subject = name_claim(claims, "sub").ok_or_else(|| missing("sub"))?;
        let scope_claims =
            self.scopes_claim.as_deref().map_or(vec!["scope", "scp"], |name| vec![name]);
        let scopes = scope_claims
            .iter()
            .flat_map(|name| strings(claim(claims, name)))
            .flat_map(str::split_whitespace);
        let person = match &self.person_claim {
            // The claim is required, or someone could pass for a second person by asking for a
            // token without it.
            Some(which) if !self.people.contains_key(subject) => {
                name_claim(claims, which).ok_or_else(|| missing(which))?
            }
            _ => "",
        };
        let tenant = match &self.tenant {
            Tenant::Fixed(_) => "",
            Tenant::Claim(which) => name_claim(claims, which).ok_or_else(|| missing(which))?,
        };
        let identity = Identity {
            name: format!("{}#{subject}", self.issuer),
            issuer: self.issuer.clone(),
            person: person.into(),
            tenant: tenant.into(),
            scopes: scopes.map(Into::into).collect(),
            granted: Vec::new(),
            groups: strings(claim(claims, &self.groups_claim)).map(Into::into).collect(),
            sees_waits_as_working: false,
        };
        Ok(with_settings_applied(self, identity))
    }
}

/// Sets the audience of the confined route's tokens, unless one has been set.
pub fn with_default_confined_audience(mut provider: Oidc, audience: String) -> Oidc {
    provider.confined_audience.get_or_insert(audience);
    provider
}

/// Whether the scopes in this provider's tokens are used.
pub fn reads_scopes(provider: &Oidc) -> bool {
    provider.scopes_claim.as_deref() != Some("")
}

/// Whether any of the provider's identities can be in this tenant.
pub fn serves_tenant(provider: &Oidc, tenant: &str) -> bool {
    !matches!(&provider.tenant, Tenant::Fixed(only) if only != tenant)
}

/// The identity that `name`, as `ISSUER#SUBJECT`, would have if its token had these groups and the
/// scope of every skill. `None` if the name is not this provider's.
pub fn hypothetical_caller(provider: &Oidc, name: &str, groups: &[String]) -> Option<Identity> {
    name.strip_prefix(&provider.issuer)?.strip_prefix('#')?;
    let identity = Identity::new(name).with_groups(groups).with_scopes(["skill:*"]);
    Some(with_settings_applied(provider, Identity { issuer: provider.issuer.clone(), ..identity }))
}

/// Applies the provider's current settings to an identity, which may come from an earlier token.
pub fn with_settings_applied(provider: &Oidc, mut identity: Identity) -> Identity {
    let subject = identity.name.split_once('#').unwrap_or_default().1;
    if let Some(person) = provider.people.get(subject) {
        identity.person.clone_from(person);
    }
    if let Tenant::Fixed(tenant) = &provider.tenant {
        identity.tenant.clone_from(tenant);
    }
    if !reads_scopes(provider) {
        identity.scopes.clear();
    }
    if provider.groups_claim.is_empty() {
        identity.groups.clear();
    }
    identity.granted = identity
        .groups
        .iter()
        .filter_map(|group| provider.grants.get(group))
        .flatten()
        .cloned()
        .collect();
    identity
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn provider() -> Oidc {
        Oidc::new("https://id.example", "gate").unwrap()
    }

    #[test]
    fn claims_are_read_in_the_shapes_that_providers_use() {
        let oidc = provider()
            .with_groups_claim("/realm/roles")
            .with_tenant_claim("org")
            .with_person_claim("email")
            .with_grant("sre", ["approve"]);
        let claims = json!({
            "sub": "7",
            "scope": "a b",
            "scp": ["c"],
            "realm": { "roles": ["sre"] },
            "org": "acme",
            "email": "Ann@example.com",
        });
        let ann = oidc.identity(&claims).unwrap();
        assert_eq!(
            [ann.name(), ann.tenant(), &ann.groups()[0]],
            ["https://id.example#7", "acme", "sre"]
        );
        assert_eq!(
            ["a", "b", "c", "approve", "d"].map(|scope| ann.has_scope(scope)),
            [true, true, true, true, false]
        );
        assert!(ann.is_same_person(&Identity::new("bot").with_person("ann@example.com")));
        assert!(!with_settings_applied(&provider(), ann).has_scope("approve"));
    }

    #[test]
    fn a_token_with_no_subject_or_no_tenant_is_refused() {
        let oidc = provider().with_tenant_claim("org");
        for claims in [
            json!({ "org": "a" }),
            json!({ "sub": "", "org": "a" }),
            json!({ "sub": "7" }),
            json!({ "sub": "7", "org": ["a"] }),
        ] {
            assert!(oidc.identity(&claims).is_err(), "{claims}");
        }
    }

    #[test]
    fn a_token_without_the_person_claim_is_refused_unless_its_subject_is_named() {
        let oidc = provider().with_person_claim("email").with_person("bot", "ann@example.com");
        assert!(oidc.identity(&json!({ "sub": "7" })).is_err());
        assert_eq!(oidc.identity(&json!({ "sub": "bot" })).unwrap().person(), "ann@example.com");
    }

    #[test]
    fn one_subject_at_two_providers_is_two_people() {
        let claims = json!({ "sub": "ann" });
        let other = Oidc::new("https://id.example/other", "gate").unwrap();
        let ann = provider().identity(&claims).unwrap();
        assert!(!ann.is_same_person(&other.identity(&claims).unwrap()));
        assert!(!ann.is_same_person(&Identity::new("ann")));
        assert!(
            Oidc::new("https://id.example#a", "gate").is_err()
                && Oidc::new("http://id.example", "gate").is_err()
        );
    }
}
