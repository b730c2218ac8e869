//! A provider's settings, and how they turn claims into an identity. These rules are pure.

use std::collections::BTreeMap;

use serde_json::Value;
use url::Url;

use super::admit::Admit;
use super::claims::{claim, has_entra_form, has_overage, name_claim, strings};
use super::discovery::{DiscoveryAccess, is_entra};
use crate::{Identity, SetupError, digest, http};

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
    pub(super) gate_options: Box<GateOptions>,
}

/// The settings of a provider that only the gate offers.
#[derive(Clone, Debug, Default)]
pub struct GateOptions {
    /// Which tokens are let in.
    pub admit: Admit,
    /// Whether a GitHub workflow's token needs `admit` to name its owner. An agent on the library
    /// has no `admit`, and judges the caller's name itself.
    pub refuses_any_workflow: bool,
    /// The scopes of every identity that is let in.
    pub scopes: Vec<String>,
    /// By group, the persons or subjects that are in it whatever their tokens say.
    pub members: BTreeMap<String, Vec<String>>,
    /// The claims that an identity keeps, beside those that `admit` names.
    pub kept_claims: Vec<String>,
    /// How its discovery document and keys are read.
    pub discovery: DiscoveryAccess,
    /// The id of the client through which people sign in.
    pub sign_in_client: Option<String>,
    /// Whether none of its tokens is taken as a bearer token.
    pub is_only_for_sign_in: bool,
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
        let discovery = DiscoveryAccess::usual_for(&issuer);
        Ok(Self {
            gate_options: Box::new(GateOptions { discovery, ..GateOptions::default() }),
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
    /// refused, unless [`with_person`](Self::with_person) names its subject. By default, the
    /// person is Entra ID's `oid`, or else the identity's own name.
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
        if self.gate_options.refuses_any_workflow {
            self.gate_options.admit.check_workflow(claims)?;
        }
        self.gate_options.admit.check(claims)?;
        if has_overage(claims, &self.groups_claim) {
            return Err(
                "has a group overage marker in place of its groups, since its holder is in \
                        too many; have the provider send only the application's groups, or roles"
                    .into(),
            );
        }
        let subject = name_claim(claims, "sub").ok_or_else(|| missing("sub"))?;
        let scope_claims =
            self.scopes_claim.as_deref().map_or(vec!["scope", "scp"], |name| vec![name]);
        let scopes = scope_claims
            .iter()
            .flat_map(|name| strings(claim(claims, name)))
            .flat_map(str::split_whitespace);
        let is_named = self.people.contains_key(subject);
        let person = if is_named { String::new() } else { self.person(claims)? };
        let kept = self.gate_options.kept_claims.iter().chain(self.gate_options.admit.0.keys());
        let kept = kept.map(|name| (name.clone(), claim(claims, name).clone()));
        let tenant = match &self.tenant {
            Tenant::Fixed(_) => "",
            Tenant::Claim(which) => name_claim(claims, which).ok_or_else(|| missing(which))?,
        };
        let identity = Identity {
            name: format!("{}#{subject}", self.issuer),
            issuer: self.issuer.clone(),
            person,
            tenant: tenant.into(),
            scopes: scopes.map(Into::into).collect(),
            granted: Vec::new(),
            groups: strings(claim(claims, &self.groups_claim)).map(Into::into).collect(),
            claims: kept.filter(|(_, value)| !value.is_null()).collect(),
            ..Identity::default()
        };
        Ok(with_settings_applied(self, identity))
    }

    /// A digest of the settings that cannot be applied to an identity without its token.
    pub(crate) fn reading(&self) -> String {
        let tenant = if let Tenant::Claim(which) = &self.tenant { Some(which) } else { None };
        let claims = (&self.scopes_claim, &self.groups_claim, &self.person_claim, tenant);
        digest::of(&(claims, &self.people, &self.gate_options.sign_in_client))
    }

    /// Empty if the identity's own name stands for its person. A claim that names persons is
    /// required, or someone could pass for a second person by asking for a token without it.
    fn person(&self, claims: &Value) -> Result<String, String> {
        if let Some(which) = &self.person_claim {
            return name_claim(claims, which).map(Into::into).ok_or_else(|| missing(which));
        }
        // Entra ID gives a person another `sub` in each application, and one `oid` in all.
        let is_entra = is_entra(&self.issuer) || has_entra_form(claims);
        let is_guid = |id: &str| {
            id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        };
        match name_claim(claims, "oid") {
            Some(id) if is_guid(id) => Ok(id.into()),
            Some(id) => Ok(format!("{}#{id}", self.issuer)),
            None if is_entra => Err(missing("oid") + "; ask for the scope `profile`"),
            None => Ok(String::new()),
        }
    }
}

fn missing(which: &str) -> String {
    format!("has no usable `{which}` claim")
}

/// Sets what only the gate offers.
pub fn with_gate_options(provider: Oidc, gate_options: GateOptions) -> Oidc {
    Oidc { gate_options: Box::new(gate_options), ..provider }
}

/// See [`with_gate_options`].
pub fn gate_options(provider: &Oidc) -> &GateOptions {
    &provider.gate_options
}

/// The claim that names persons, if one has been set.
pub fn person_claim(provider: &Oidc) -> Option<&str> {
    provider.person_claim.as_deref()
}

/// Whether `persons` gives some subject this name.
pub fn names_person(provider: &Oidc, person: &str) -> bool {
    provider.people.values().any(|named| named.to_lowercase() == person.to_lowercase())
}

/// False for a provider of workloads, which lists what it admits and has no sign-in.
pub fn serves_people(provider: &Oidc) -> bool {
    provider.gate_options.sign_in_client.is_some() || provider.gate_options.admit.0.is_empty()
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

/// The identity that `name`, as `ISSUER#SUBJECT`, would have if its token had these groups, these
/// claims and the scope of every skill. `None` if the name is not this provider's.
pub fn hypothetical_caller(
    provider: &Oidc,
    name: &str,
    groups: &[String],
    claims: BTreeMap<String, Value>,
) -> Option<Identity> {
    name.strip_prefix(&provider.issuer)?.strip_prefix('#')?;
    let identity = Identity::new(name).with_groups(groups).with_scopes(["skill:*"]);
    let issuer = provider.issuer.clone();
    Some(with_settings_applied(provider, Identity { issuer, claims, ..identity }))
}

/// An identity from an earlier token, under the provider's current settings. `None` if those no
/// longer admit it.
pub fn as_of_today(provider: &Oidc, earlier: &Identity) -> Option<Identity> {
    let unmet =
        provider.gate_options.admit.unmet(|name| earlier.claims.get(name).unwrap_or(&Value::Null));
    unmet.is_none().then(|| with_settings_applied(provider, earlier.clone()))
}

fn with_settings_applied(provider: &Oidc, mut identity: Identity) -> Identity {
    let subject = identity.name.split_once('#').unwrap_or_default().1.to_owned();
    if let Some(person) = provider.people.get(&subject).or(provider.people.get(&identity.person)) {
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
    identity.groups.retain(|group| !identity.listed_in.contains(group));
    let person = identity.person().to_lowercase();
    let is_listed = |name: &String| *name == subject || name.to_lowercase() == person;
    let listed =
        provider.gate_options.members.iter().filter(|(_, names)| names.iter().any(is_listed));
    let listed = listed.map(|(group, _)| group).filter(|group| !identity.groups.contains(group));
    identity.listed_in = listed.cloned().collect();
    identity.groups.extend_from_slice(&identity.listed_in);
    identity.granted = identity
        .groups
        .iter()
        .filter_map(|group| provider.grants.get(group))
        .flatten()
        .chain(&provider.gate_options.scopes)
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
    fn at_entra_id_a_person_is_their_oid_whichever_application_has_the_token() {
        const OID: &str = "aaaaaaaa-0000-1111-2222-bbbbbbbbbbbb";
        let entra = Oidc::new("https://login.microsoftonline.com/t/v2.0", "gate").unwrap();
        let of =
            |oidc: &Oidc, subject| oidc.identity(&json!({ "sub": subject, "oid": OID })).unwrap();
        assert!(of(&entra, "in-chat").is_same_person(&of(&entra, "in-console")));
        assert!(entra.identity(&json!({ "sub": "7" })).unwrap_err().contains("`profile`"));
        assert_eq!(of(&entra.with_person(OID, "ann"), "in-chat").person(), "ann");
        let posing = provider().identity(&json!({ "sub": "7", "oid": "ann" })).unwrap();
        assert!(!posing.is_same_person(&Identity::new("ann")));
    }

    #[test]
    fn a_group_overage_is_an_error_unless_the_groups_come_from_another_claim() {
        for mut claims in
            [json!({ "_claim_names": { "groups": "src1" } }), json!({ "hasgroups": true })]
        {
            claims["sub"] = "7".into();
            assert!(provider().identity(&claims).unwrap_err().contains("group overage"));
            assert!(provider().with_groups_claim("roles").identity(&claims).is_ok());
        }
    }

    #[test]
    fn what_the_settings_gave_or_admitted_goes_when_they_change() {
        let with = |members: &[&str], team: &str| {
            let members = members.iter().map(|name| name.to_string()).collect::<Vec<_>>();
            let gate_options = GateOptions {
                members: ["sre", "dev"].map(|group| (group.into(), members.clone())).into(),
                admit: Admit([("team".into(), vec![team.into()])].into()),
                ..GateOptions::default()
            };
            with_gate_options(
                provider().with_person_claim("email").with_grant("sre", ["approve"]),
                gate_options,
            )
        };
        let claims =
            json!({ "sub": "7", "email": "Ann@example.com", "team": "a", "groups": ["dev"] });
        let ann = with(&["ann@example.com"], "a").identity(&claims).unwrap();
        assert!(ann.groups() == ["dev", "sre"] && ann.has_scope("approve"));
        assert_eq!(as_of_today(&with(&["7"], "a"), &ann), Some(ann.clone()));
        let unlisted = as_of_today(&with(&[], "a"), &ann).unwrap();
        assert!(unlisted.groups() == ["dev"] && !unlisted.has_scope("approve"));
        assert_eq!(as_of_today(&with(&["7"], "b"), &ann), None);
    }

    #[test]
    fn only_the_gate_refuses_a_workflow_that_nothing_admits() {
        let claims = json!({ "sub": "repo:acme/shop", "repository": "acme/shop", "run_id": "1" });
        assert!(provider().identity(&claims).is_ok());
        let gate_options = GateOptions { refuses_any_workflow: true, ..GateOptions::default() };
        assert!(with_gate_options(provider(), gate_options).identity(&claims).is_err());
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
