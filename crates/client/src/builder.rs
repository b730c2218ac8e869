//! Configuring and connecting a client.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Binding, Limits, header, json};
use countersign_trust::http::secret_header;
use countersign_trust::{ArtifactPolicy, ClientCredentials, TokenSource};
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use crate::client::Client;
use crate::connection::Connection;
use crate::discovery::{CardSource, Discovery};
use crate::error::{ClientError, Result};
use crate::options::Options;
use crate::remote_agent::{RemoteAgent, require_skills};
use crate::trust::Trust;
use crate::verified_card::{CardChange, VerifiedCard};

/// Sets a [`Client`] up.
#[derive(Clone)]
#[must_use = "call `connect`"]
pub struct ClientBuilder {
    source: CardSource,
    headers: Vec<(String, String)>,
    options: Options,
}

impl Client {
    /// Connects with no credential and the default [`Trust`]. `address` is a host, a
    /// base URL, or the URL of the card itself.
    pub async fn connect(address: impl Into<String>) -> Result<Self> {
        Self::builder(address).connect().await
    }

    /// Sets up a client for the agent at `address`.
    pub fn builder(address: impl Into<String>) -> ClientBuilder {
        ClientBuilder::new(CardSource::Address(address.into()))
    }

    /// Sets up a client for a card that you already have, such as one from a file or a registry.
    pub fn builder_from_card(card: Value) -> ClientBuilder {
        ClientBuilder::new(CardSource::Document(card))
    }
}

impl ClientBuilder {
    fn new(source: CardSource) -> Self {
        Self { source, headers: Vec::new(), options: Options::default() }
    }

    /// Sends a bearer token with every call. It is never sent while fetching the card or its keys.
    pub fn bearer(self, token: impl AsRef<str>) -> Self {
        self.header("authorization", format!("Bearer {}", token.as_ref().trim()))
    }

    /// Sends a bearer token that is fetched with these credentials on the first call, and renewed
    /// before it expires or after the agent refuses it.
    pub fn client_credentials(mut self, credentials: ClientCredentials) -> Self {
        self.options.tokens = Some(Arc::new(TokenSource::new(credentials)));
        self
    }

    /// Presents a client certificate, given as its chain and its key in PEM.
    pub fn client_certificate(mut self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.options.tls.identity =
            Some([chain.as_ref(), key.as_ref()].map(json::without_bom).join(&b'\n'));
        self
    }

    /// Trusts the certificate authorities in this PEM, in addition to the system's and any given
    /// earlier.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        let roots = &mut self.options.tls.roots;
        if !roots.is_empty() {
            roots.push(b'\n');
        }
        roots.extend(json::without_bom(&pem.into()));
        self
    }

    /// Checks every artifact and file that the agent sends, before you see it.
    pub fn artifacts(mut self, policy: ArtifactPolicy) -> Self {
        self.options.artifacts = Arc::new(policy);
        self
    }

    /// Sends a header with every call, such as an API key.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Asks for one of the agent's extensions.
    pub fn extension(self, uri: impl Into<String>) -> Self {
        self.header(header::EXTENSIONS, uri)
    }

    /// Names a tenant in every call, where the card's interface does not name one itself.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.options.tenant = tenant.into();
        self
    }

    /// Sets what a card must satisfy.
    pub fn trust(mut self, trust: Trust) -> Self {
        self.options.trust = trust;
        self
    }

    /// Refuses a card that does not offer this skill, now and whenever the card changes. A skill
    /// that is not on the public card is looked for on the extended card, but only when connecting.
    pub fn require_skill(mut self, id: impl Into<String>) -> Self {
        self.options.skills.push(id.into());
        self
    }

    /// Uses only the bindings named, in the order named. By default, the card's order decides.
    pub fn binding(mut self, binding: Binding) -> Self {
        self.options.bindings.push(binding);
        self
    }

    /// Sets the bounds on what the agent may send.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.options.limits = limits;
        self
    }

    /// Sets how long a broken stream keeps trying to reach the agent. One minute by default.
    pub fn reconnect_for(mut self, patience: Duration) -> Self {
        self.options.reconnect_for = patience;
        self
    }

    /// Calls `notify` when a refreshed card differs in its skills, security, interfaces or signer.
    pub fn on_card_change(mut self, notify: impl Fn(&CardChange) + Send + Sync + 'static) -> Self {
        self.options.on_change = Some(Arc::new(notify));
        self
    }

    /// Fetches and verifies the card, without requiring that this client can call the agent.
    pub async fn card(self) -> Result<VerifiedCard> {
        Ok(Discovery::new(self.source, &self.options)?.fetch(None).await?.card)
    }

    /// Fetches and verifies the card, and chooses an interface. No message is sent.
    pub async fn connect(mut self) -> Result<Client> {
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers {
            let invalid = || {
                ClientError::Setup(format!(
                    "the header {name:?} has a character that HTTP does not allow"
                ))
            };
            let earlier = headers
                .get(header::EXTENSIONS)
                .filter(|_| name.eq_ignore_ascii_case(header::EXTENSIONS))
                .and_then(|list: &HeaderValue| list.to_str().ok());
            let value = earlier.map(|list| format!("{list},{value}")).unwrap_or(value);
            let (key, value) = secret_header(&name, &value).ok_or_else(invalid)?;
            headers.insert(key, value);
        }
        let discovery = Discovery::new(self.source, &self.options)?;
        let cached = discovery.fetch(None).await?;
        let card = cached.card.card();
        let Options { tokens, tls, skills, .. } = &mut self.options;
        let has_credential = tokens.is_some()
            || tls.identity.is_some()
            || headers
                .keys()
                .any(|name| name != header::EXTENSIONS && name != header::WAITING_STATE);
        let has_extended_card =
            has_credential && card.capabilities.extended_agent_card == Some(true);
        let unlisted: Vec<_> =
            skills.extract_if(.., |id| has_extended_card && card.skill(id).is_none()).collect();
        let agent = RemoteAgent::new(discovery, cached, self.options)?;
        let client = Client { connection: Connection::new(agent, headers) };
        if !unlisted.is_empty() {
            require_skills(client.extended_card().await?.card(), &unlisted)?;
        }
        Ok(client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
