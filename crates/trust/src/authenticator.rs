//! Turns a request's credentials into a [`Caller`], the same way on every binding and route.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_protocol::{
    ApiKeySecurityScheme, Error, OpenIdConnectSecurityScheme, SecurityScheme, Timestamp,
};

use crate::error::unauthenticated;
use crate::oidc::{self, KeyMemory, Provider};
use crate::tls::ClientCertificate;
use crate::{Caller, Identity, Oidc, SetupError, digest};

/// The header that carries an API key.
pub const API_KEY_HEADER: &str = "x-api-key";

/// A way for one of the agent's own identities to prove itself.
#[derive(Clone)]
pub enum Credential {
    /// A static bearer token.
    Token(String),
    /// A key in [`API_KEY_HEADER`].
    ApiKey(String),
    /// The DNS name or SPIFFE id of a client certificate.
    Certificate(String),
}

/// The credentials of one request.
#[derive(Clone, Copy, Default)]
pub struct RequestCredentials<'a> {
    /// The `Authorization` header.
    pub authorization: Option<&'a [u8]>,
    /// The [`API_KEY_HEADER`].
    pub api_key: Option<&'a [u8]>,
    /// The connection's verified certificate.
    pub certificate: Option<&'a ClientCertificate>,
    /// Whether the request is for the confined route: the one route with an audience of its own,
    /// such as the gate's MCP endpoint. It accepts a provider's token only if that was issued for
    /// its audience, and no other route accepts such a token.
    pub is_confined: bool,
}

impl RequestCredentials<'_> {
    /// The token in the Authorization header, if that has the scheme `Bearer`.
    pub fn bearer_token(&self) -> Option<&[u8]> {
        let (scheme, token) = self.authorization?.split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
    }

    /// Whether there is no credential at all.
    pub fn is_empty(&self) -> bool {
        self.authorization.is_none() && self.api_key.is_none() && self.certificate.is_none()
    }
}

/// What a session stands on. It is checked anew for each request.
#[derive(Clone)]
pub enum SignedIn {
    /// A bearer token.
    Token(String),
    /// The person in an ID token, and when their session ends.
    Person(Box<SignedInPerson>, Timestamp),
}

/// Who an ID token said that someone was. This is a stored format.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct SignedInPerson {
    identity: Identity,
    /// A digest of the settings by which the token was read.
    reading: String,
}

/// Identities by the SHA-256 of their credential, so a lookup's timing reveals nothing of a secret.
type IdentitiesByHash = HashMap<[u8; 32], Arc<Identity>>;

/// Every credential and provider that an agent accepts.
#[derive(Default)]
pub struct Authenticator {
    tokens: IdentitiesByHash,
    api_keys: IdentitiesByHash,
    certificates: IdentitiesByHash,
    providers: Vec<Arc<Provider>>,
    key_memory: Option<Arc<dyn KeyMemory>>,
    anonymous: Arc<Identity>,
}

/// Hashes a certificate's name. A DNS name is lowercased first. A SPIFFE id is not, since its path
/// is case-sensitive.
fn certificate_key(name: &str) -> [u8; 32] {
    let name = if name.contains("://") { name.into() } else { name.to_ascii_lowercase() };
    digest::sha256(name.as_bytes())
}

impl Authenticator {
    /// One that accepts nothing yet, and keeps its providers' keys there.
    pub fn remembering(memory: Arc<dyn KeyMemory>) -> Self {
        Self { key_memory: Some(memory), ..Self::default() }
    }

    /// Lets the holder of `credential` call as `identity`. Whitespace around the credential is
    /// ignored.
    pub fn insert(
        &mut self,
        credential: &Credential,
        identity: Identity,
    ) -> Result<(), SetupError> {
        let name = identity.name.clone();
        if name.is_empty() || name.contains('#') {
            return Err(SetupError("an identity needs a name, with no `#` in it".into()));
        }
        let secret_key = |text: &str| digest::sha256(text.as_bytes());
        let (table, kind, text, key): (_, _, _, fn(&str) -> [u8; 32]) = match credential {
            Credential::Token(token) => (&mut self.tokens, "token", token.trim(), secret_key),
            Credential::ApiKey(key) => (&mut self.api_keys, "API key", key.trim(), secret_key),
            Credential::Certificate(name) => {
                (&mut self.certificates, "certificate name", name.trim(), certificate_key)
            }
        };
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(SetupError(format!(
                "the {kind} of {name:?} must be printable ASCII, with no spaces, and not empty"
            )));
        }
        match table.insert(key(text), Arc::new(identity)) {
            Some(other) => Err(SetupError(format!(
                "{name:?} and {:?} have the same {kind}; give each its own",
                other.name
            ))),
            None => Ok(()),
        }
    }

    /// A copy with the same providers, and with these credentials in place of the current ones.
    pub fn with_credentials(
        &self,
        credentials: &[(Credential, Identity)],
    ) -> Result<Self, SetupError> {
        let mut next = Self { providers: self.providers.clone(), ..Self::default() };
        credentials
            .iter()
            .try_for_each(|(credential, identity)| next.insert(credential, identity.clone()))?;
        if next.is_empty() {
            return Err(SetupError("with no credential left, anyone could call".into()));
        }
        Ok(next)
    }

    /// Accepts a provider's tokens.
    pub fn trust(&mut self, provider: Oidc) -> Result<(), SetupError> {
        if self.provider(provider.issuer()).is_ok() {
            return Err(SetupError(format!("the issuer {} is named twice", provider.issuer())));
        }
        self.providers.push(Arc::new(Provider::new(provider, self.key_memory.clone())));
        Ok(())
    }

    /// Whether there is no credential or provider, so that anyone may call.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
            && self.api_keys.is_empty()
            && self.certificates.is_empty()
            && self.providers.is_empty()
    }

    /// One future for each provider, which keeps its keys fresh so that a request seldom waits for
    /// them.
    pub fn follow_keys(&self) -> impl Iterator<Item = impl Future<Output = ()> + use<>> {
        self.providers.iter().cloned().map(Provider::follow_keys)
    }

    /// The ways to authenticate, with their names in the card. Any one of them is enough.
    pub fn schemes(&self) -> Vec<(String, SecurityScheme)> {
        let mut api_key = ApiKeySecurityScheme::default();
        api_key.location = "header".into();
        api_key.name = "X-API-Key".into();
        let own = [
            (&self.tokens, "bearer", SecurityScheme::bearer()),
            (&self.api_keys, "apiKey", SecurityScheme::ApiKey(api_key)),
            (&self.certificates, "mtls", SecurityScheme::MutualTls(Default::default())),
        ];
        let own = own
            .into_iter()
            .filter(|(table, ..)| !table.is_empty())
            .map(|(_, name, scheme)| (name.into(), scheme));
        let providers = self.providers.iter().zip(1..).map(|(provider, number)| {
            let mut scheme = OpenIdConnectSecurityScheme::default();
            scheme.open_id_connect_url = oidc::discovery_url(provider.settings.issuer());
            let name = if number == 1 { "oidc".into() } else { format!("oidc{number}") };
            (name, SecurityScheme::OpenIdConnect(scheme))
        });
        own.chain(providers).collect()
    }

    /// Authenticates by the first credential that is present: token, then API key, then
    /// certificate. If that one is wrong, the next is not tried, since the caller would then act as
    /// an identity that it did not intend.
    pub async fn authenticate(&self, presented: RequestCredentials<'_>) -> Result<Caller, Error> {
        let without_expiry = |identity: &Arc<Identity>| Caller {
            identity: identity.clone(),
            expires: None,
            is_confined: None,
        };
        match presented {
            _ if self.is_empty() => Ok(without_expiry(&self.anonymous)),
            RequestCredentials { authorization: Some(_), .. } => {
                let token = presented.bearer_token().ok_or_else(|| {
                    unauthenticated("the Authorization header must hold a bearer token")
                })?;
                let hash = digest::sha256(token);
                if let Some(identity) = self.tokens.get(&hash) {
                    return Ok(without_expiry(identity));
                }
                let caller = Box::pin(oidc::authenticate(&self.providers, token, hash)).await?;
                if caller.is_confined != Some(presented.is_confined) {
                    return Err(unauthenticated("the token is meant for another audience"));
                }
                Ok(caller)
            }
            RequestCredentials { api_key: Some(key), .. } => {
                let identity = self.api_keys.get(&digest::sha256(key.trim_ascii()));
                identity
                    .map(without_expiry)
                    .ok_or_else(|| unauthenticated("the API key is not valid"))
            }
            RequestCredentials { certificate: Some(certificate), .. } => {
                self.holder_of(certificate)
            }
            _ => Err(unauthenticated(
                "this agent needs a credential, such as a bearer token in the Authorization header",
            )),
        }
    }

    /// Authenticates the holder of a session.
    pub async fn resume(&self, session: &SignedIn, is_confined: bool) -> Result<Caller, Error> {
        match session {
            SignedIn::Token(token) => {
                let header = format!("Bearer {token}");
                let authorization = Some(header.as_bytes());
                self.authenticate(RequestCredentials {
                    authorization,
                    is_confined,
                    ..Default::default()
                })
                .await
            }
            SignedIn::Person(..) if is_confined => {
                Err(unauthenticated("the sign-in is meant for another audience"))
            }
            SignedIn::Person(earlier, until) => {
                let settings = &self.provider(earlier.identity.issuer())?.settings;
                let today = oidc::as_of_today(settings, &earlier.identity)
                    .filter(|_| earlier.reading == settings.reading())
                    .ok_or_else(|| unauthenticated("the config has changed since this sign-in"))?;
                Ok(Caller {
                    identity: today.into(),
                    expires: Some(*until),
                    is_confined: Some(false),
                })
            }
        }
    }

    /// The identity in the ID token that this issuer has just given for a sign-in with this nonce.
    pub async fn verify_id_token(
        &self,
        issuer: &str,
        token: &str,
        nonce: &str,
    ) -> Result<SignedInPerson, Error> {
        let provider = self.provider(issuer)?;
        let identity = provider.verify_id_token(token, nonce).await?;
        Ok(SignedInPerson { identity, reading: provider.settings.reading() })
    }

    fn provider(&self, issuer: &str) -> Result<&Provider, Error> {
        let found = self.providers.iter().find(|provider| provider.settings.issuer() == issuer);
        Ok(found.ok_or_else(|| unauthenticated("the issuer is not one that this agent trusts"))?)
    }

    fn holder_of(&self, certificate: &ClientCertificate) -> Result<Caller, Error> {
        // A connection can outlast the certificate that it was made with.
        if certificate.expires <= Timestamp::now() {
            return Err(unauthenticated("the client certificate has expired"));
        }
        let mut holders = certificate
            .names
            .iter()
            .filter_map(|name| self.certificates.get(&certificate_key(name)));
        let first = holders.next().ok_or_else(|| {
            unauthenticated("the client certificate names no identity of this agent")
        })?;
        if holders.any(|other| other != first) {
            return Err(unauthenticated(
                "the client certificate names more than one identity of this agent",
            ));
        }
        Ok(Caller {
            identity: first.clone(),
            expires: Some(certificate.expires),
            is_confined: None,
        })
    }
}
