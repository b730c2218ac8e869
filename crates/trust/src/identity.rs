//! Who is calling.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use countersign_protocol::{Error, ErrorKind, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Someone who may call an agent, with their rights.
// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub(crate) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) issuer: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) person: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) tenant: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) scopes: Vec<String>,
    /// The scopes that the operator's settings grant to its groups, as opposed to those in a token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) granted: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<String>,
    /// Those of `groups` that the operator's settings put it in, as opposed to its token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) listed_in: Vec<String>,
    /// The claims of its token that the operator's settings name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) claims: BTreeMap<String, Value>,
    /// It belongs to the credential and is no right, so it is not stored with what the caller sent.
    #[serde(skip)]
    pub(crate) sees_waits_as_working: bool,
}

/// Has a server show this identity each task in auth-required as working.
pub fn with_waits_as_working(identity: Identity) -> Identity {
    Identity { sees_waits_as_working: true, ..identity }
}

/// See [`with_waits_as_working`].
pub fn sees_waits_as_working(identity: &Identity) -> bool {
    identity.sees_waits_as_working
}

/// The claims of an identity's token that its provider's settings keep.
pub fn token_claims(identity: &Identity) -> &BTreeMap<String, Value> {
    &identity.claims
}

impl Identity {
    /// An identity with no rights. Tasks belong to its name, which cannot hold a `#`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Names the person behind the identity, for when one person has several.
    pub fn with_person(mut self, person: impl Into<String>) -> Self {
        self.person = person.into();
        self
    }

    /// Places the identity in a tenant.
    pub fn with_tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// Grants scopes. One that ends in `:*` grants all with that prefix.
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scopes.extend(scopes.into_iter().map(Into::into));
        self
    }

    /// Adds the identity to groups.
    pub fn with_groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.groups.extend(groups.into_iter().map(Into::into));
        self
    }

    /// The name: `ISSUER#SUBJECT` for a provider's identity, so that no two providers share one.
    /// Empty for the callers of an agent that has no authentication.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The provider that issued its token. Empty for one of the agent's own identities.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// The person behind the identity. By default, the identity's own name.
    pub fn person(&self) -> &str {
        if self.person.is_empty() { &self.name } else { &self.person }
    }

    /// Whether the same person is behind both identities. The comparison of persons ignores case,
    /// since providers disagree on the case of an email address.
    pub fn is_same_person(&self, other: &Self) -> bool {
        self.name == other.name || self.person().to_lowercase() == other.person().to_lowercase()
    }

    /// The tenant. Empty when there is none.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// The groups.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    /// Whether the identity has this scope.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.iter().chain(&self.granted).any(|held| {
            held == scope || held.ends_with(":*") && scope.starts_with(&held[..held.len() - 1])
        })
    }

    /// Refuses, with [`ErrorKind::PermissionDenied`], unless the identity has this scope.
    pub fn require_scope(&self, scope: &str) -> Result<(), Error> {
        if self.has_scope(scope) {
            return Ok(());
        }
        let problem =
            format!("{:?} lacks the scope {scope:?}; ask the agent's operator for it", self.name);
        Err(Error::new(ErrorKind::PermissionDenied, problem))
    }
}

/// The identity behind a request. Only a successful authentication makes one.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) identity: Arc<Identity>,
    pub(crate) expires: Option<Timestamp>,
    /// For a provider's token, whether it was issued for the confined route.
    pub(crate) is_confined: Option<bool>,
}

impl Caller {
    /// When the token or certificate that it presented expires.
    pub fn expires(&self) -> Option<Timestamp> {
        self.expires
    }
}

impl Deref for Caller {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}
