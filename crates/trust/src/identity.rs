//! Who is calling.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use countersign_protocol::{Error, ErrorKind};

use crate::{KeyError, digest};

/// Someone who may call an agent, with their rights.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    name: String,
    tenant: String,
    scopes: Vec<String>,
    groups: Vec<String>,
}

impl Identity {
    /// An identity with no rights. Tasks belong to its name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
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

    /// The name. Empty for the callers of an agent that has no authentication.
    pub fn name(&self) -> &str {
        &self.name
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
        self.scopes.iter().any(|held| {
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

/// The identity behind a request. Only a passed authentication makes one.
#[derive(Clone, Debug)]
pub struct Caller(Arc<Identity>);

impl Deref for Caller {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0
    }
}

/// Static bearer tokens. Only their hashes are kept, so a lookup's timing says nothing of them.
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    by_hash: HashMap<[u8; 32], Arc<Identity>>,
    anonymous: Arc<Identity>,
}

impl Tokens {
    /// Lets the holder of `token` call as `identity`. Space around the token is ignored.
    pub fn insert(&mut self, token: &str, identity: Identity) -> Result<(), KeyError> {
        let (token, name) = (token.trim(), identity.name.clone());
        if name.is_empty() {
            return Err(KeyError("an identity needs a name".into()));
        }
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(KeyError(format!(
                "the token of {name:?} must be printable ASCII, with no spaces, and not empty"
            )));
        }
        match self.by_hash.insert(digest::sha256(token.as_bytes()), Arc::new(identity)) {
            Some(other) => Err(KeyError(format!(
                "{name:?} and {:?} have the same token; give each its own",
                other.name
            ))),
            None => Ok(()),
        }
    }

    /// Whether there are no tokens, so that anyone may call.
    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    /// Checks an `Authorization` header.
    pub fn authenticate(&self, authorization: Option<&[u8]>) -> Result<Caller, Error> {
        if self.is_empty() {
            return Ok(Caller(self.anonymous.clone()));
        }
        let refuse = |problem| Error::new(ErrorKind::Unauthenticated, problem);
        let bearer = authorization.and_then(|it| it.split_at_checked("Bearer ".len()));
        let (_, token) = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .ok_or_else(|| refuse("this agent needs a bearer token in the Authorization header"))?;
        let identity = self.by_hash.get(&digest::sha256(token.trim_ascii()));
        identity.cloned().map(Caller).ok_or_else(|| refuse("the bearer token is not valid"))
    }
}
