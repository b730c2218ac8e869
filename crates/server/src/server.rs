//! Configuring and starting a server.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use countersign_engine::store::{OpenStore, Storage};
use countersign_engine::{Agent, Definition, Engine};
use countersign_protocol::{Binding, Limits};
use countersign_trust::http::is_private_channel;
use countersign_trust::oidc::with_default_confined_audience;
use countersign_trust::tls::Files;
use countersign_trust::{Authenticator, Credential, Identity, Oidc, WebhookPolicy};
use tokio::net::{TcpListener, ToSocketAddrs};
use tokio::sync::Semaphore;
use url::Url;

use crate::admission::Admission;
use crate::binding;
use crate::cards::Cards;
use crate::error::ServeError;
use crate::handle::Handle;
use crate::interfaces::Interfaces;
use crate::keys::Keys;
use crate::listener::Running;
use crate::provider_keys::ProviderKeys;
use crate::push::{Courier, HttpCourier, Outbox};
use crate::service::Service;
use crate::tls::{self, Tls};

type Routes = Box<dyn FnOnce(Handle) -> Router + Send>;

/// Serves one agent from one store: every binding, the signed card and its keys, on one port.
#[must_use = "call `serve`, `bind` or `start`"]
pub struct Server {
    agent: Definition,
    storage: OpenStore,
    public_url: Option<String>,
    tls_files: Option<(PathBuf, PathBuf)>,
    client_ca: Option<PathBuf>,
    credentials: Vec<(Credential, Identity)>,
    providers: Vec<Oidc>,
    keys: Option<Arc<Keys>>,
    confined_route: Option<&'static str>,
    bindings: Vec<Binding>,
    limits: Limits,
    webhooks: WebhookPolicy,
    courier: Option<Arc<dyn Courier>>,
    retention: Option<Duration>,
    strict_versions: bool,
    combined_card: bool,
    routes: Vec<Routes>,
}

impl Server {
    /// A server with no authentication and the default limits.
    pub fn new(agent: Agent, store: impl Into<Storage>) -> Self {
        Self {
            agent: agent.into(),
            storage: OpenStore::new(store),
            public_url: None,
            tls_files: None,
            client_ca: None,
            credentials: Vec::new(),
            providers: Vec::new(),
            keys: None,
            confined_route: None,
            bindings: vec![Binding::JsonRpc, Binding::Rest, Binding::Grpc],
            limits: Limits::default(),
            webhooks: WebhookPolicy::default(),
            courier: None,
            retention: None,
            strict_versions: false,
            combined_card: true,
            routes: Vec::new(),
        }
    }

    /// Sets the URL that callers use, which the card then names. It is needed behind a proxy, on
    /// an address such as `0.0.0.0`, and with [`start`](Self::start).
    pub fn public_url(mut self, url: impl Into<String>) -> Self {
        self.public_url = Some(url.into());
        self
    }

    /// Serves TLS with this certificate chain and key, both in PEM. The files are read again every
    /// two seconds, so a renewal needs no restart. [`start`](Self::start) does not listen, and
    /// fails if this is set.
    pub fn tls(mut self, chain_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        self.tls_files = Some((chain_file.into(), key_file.into()));
        self
    }

    /// Accepts client certificates from the authorities in this PEM file, which is reloaded like
    /// the files of [`tls`](Self::tls). [`certificate`](Self::certificate) maps a certificate to an
    /// identity.
    pub fn client_ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.client_ca = Some(file.into());
        self
    }

    /// Lets the holder of `token` call as `identity`. Once there is any way to authenticate, every
    /// call must, and each caller sees only its own tasks.
    pub fn bearer(self, token: impl Into<String>, identity: Identity) -> Self {
        self.credential(Credential::Token(token.into()), identity)
    }

    /// Lets the holder of `key` call as `identity`, with the header `X-API-Key`.
    pub fn api_key(self, key: impl Into<String>, identity: Identity) -> Self {
        self.credential(Credential::ApiKey(key.into()), identity)
    }

    /// Lets a client call as `identity` if its certificate has this DNS name or SPIFFE id.
    pub fn certificate(self, name: impl Into<String>, identity: Identity) -> Self {
        self.credential(Credential::Certificate(name.into()), identity)
    }

    fn credential(mut self, credential: Credential, identity: Identity) -> Self {
        self.credentials.push((credential, identity));
        self
    }

    /// Accepts an identity provider's access tokens. The server starts even if the provider is
    /// down.
    pub fn oidc(mut self, provider: Oidc) -> Self {
        self.providers.push(provider);
        self
    }

    /// Serves only these bindings, and lists them on the card in this order. All three by default.
    ///
    /// Leave gRPC out for callers on Google's ADK, which refuses a card if any address on it is not
    /// a URL. A gRPC address is `host:port`.
    pub fn bindings(mut self, bindings: impl IntoIterator<Item = Binding>) -> Self {
        self.bindings.clear();
        for binding in bindings {
            if !self.bindings.contains(&binding) {
                self.bindings.push(binding);
            }
        }
        self
    }

    /// Sets the bounds on what callers may send.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets where callers may have events posted. By default, only public addresses over HTTPS.
    pub fn webhooks(mut self, policy: WebhookPolicy) -> Self {
        self.webhooks = policy;
        self
    }

    /// Removes each task this long after it has ended. A repeat of its message is then no longer
    /// recognised, so choose a time longer than any client goes on retrying. By default tasks are
    /// kept for ever.
    pub fn retention(mut self, time: Duration) -> Self {
        self.retention = Some(time);
        self
    }

    /// Refuses a 1.0 method that comes with no `A2A-Version`, as section 3.6.2 of the specification
    /// asks. By default it is served as 1.0.
    pub fn strict_versions(mut self) -> Self {
        self.strict_versions = true;
        self
    }

    /// Leaves 0.3's members out of the card even when a request names no version, for readers that
    /// refuse members which they do not know. Clients on a 0.3 SDK then cannot read the card.
    pub fn without_combined_card(mut self) -> Self {
        self.combined_card = false;
        self
    }

    /// Serves routes of your own beside the agent's, such as one that signals an approval. They
    /// are open to anyone unless they call [`Handle::authenticate`].
    pub fn routes(mut self, routes: impl FnOnce(Handle) -> Router + Send + 'static) -> Self {
        self.routes.push(Box::new(routes));
        self
    }

    /// Listens on `address` and serves until the future is dropped.
    pub async fn serve(self, address: impl ToSocketAddrs) -> Result<(), ServeError> {
        let _running = self.bind(address).await?;
        std::future::pending().await
    }

    /// Listens on `address` and serves in the background, until the result is dropped.
    pub async fn bind(mut self, address: impl ToSocketAddrs) -> Result<Running, ServeError> {
        if (self.has_certificate_credentials() || self.client_ca.is_some())
            && (self.tls_files.is_none() || self.client_ca.is_none())
        {
            return Err(ServeError::new("client certificates need both `tls` and `client_ca`"));
        }
        let files = self.tls_files.take().map(|(chain, key)| Files {
            chain,
            key,
            client_ca: self.client_ca.take(),
        });
        let tls = files.map(Tls::load).transpose().map_err(ServeError::new)?;
        let cannot_listen = |error| ServeError::new(format!("cannot listen: {error}"));
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let local = listener.local_addr().map_err(cannot_listen)?;
        if !local.ip().is_unspecified() {
            let scheme = if tls.is_some() { "https" } else { "http" };
            self.public_url.get_or_insert_with(|| format!("{scheme}://{local}"));
        }
        let (handle, mut router) = self.mount().await?;
        if let Some(tls) = &tls {
            handle.service.engine.spawn(tls.clone().watch());
            router = tls::with_hsts(router);
        }
        Ok(Running::start(listener, local, tls, handle, router))
    }

    /// Starts the agent without listening, and returns the routes to mount in your own axum app.
    /// It runs until the handle and the router are dropped.
    pub async fn start(self) -> Result<(Handle, Router), ServeError> {
        if self.has_certificate_credentials()
            || self.client_ca.is_some()
            || self.tls_files.is_some()
        {
            return Err(ServeError::new(
                "`tls` and client certificates need the server's own listener: \
                 use `bind` or `serve`",
            ));
        }
        self.mount().await
    }

    fn has_certificate_credentials(&self) -> bool {
        self.credentials
            .iter()
            .any(|(credential, _)| matches!(credential, Credential::Certificate(_)))
    }

    async fn mount(mut self) -> Result<(Handle, Router), ServeError> {
        let url = base_url(self.public_url.as_deref())?;
        if !is_private_channel(&url) {
            tracing::warn!(
                %url,
                "the card names plain HTTP; serve TLS, or put a proxy that ends it in front"
            );
        }
        let admission = Arc::new(Admission::new(
            self.authenticator(&url)?,
            &self.limits,
            self.agent.commit_hook.clone(),
        ));
        let interfaces =
            Interfaces { url: url.clone(), bindings: self.bindings, has_legacy_rest: false };
        if interfaces.list().is_empty() {
            return Err(ServeError::new(
                "no binding can be served: name JSON-RPC or HTTP+JSON in `bindings`, \
                 since gRPC needs its feature and a URL with no path",
            ));
        }
        let keys = match self.keys {
            Some(keys) => keys,
            None => Arc::new(Keys::load(self.storage.clone()).await?),
        };
        let cards =
            Cards::new(&self.agent, &interfaces, admission.authenticator().schemes(), keys.clone());
        let artifacts = Arc::unwrap_or_clone(self.agent.artifacts).schemas_of(&cards.full);
        self.agent.artifacts = Arc::new(artifacts.map_err(ServeError::new)?);
        let engine = Engine::start(self.agent.clone(), self.storage.clone())
            .await
            .map_err(ServeError::new)?;
        if let Some(time) = self.retention {
            engine.retain_for(time);
        }
        engine.spawn(keys.clone().watch());
        engine.spawn(admission.clone().sweep());
        admission.authenticator().follow_keys().for_each(|following| engine.spawn(following));
        let by_http = || Arc::new(HttpCourier::new(self.webhooks.clone(), keys.clone())) as _;
        let courier = self.courier.unwrap_or_else(by_http);
        let service = Arc::new(Service {
            outbox: Outbox::start(&engine, courier, self.storage.key, self.webhooks),
            strict_versions: self.strict_versions,
            combined_card: self.combined_card,
            engine,
            agent: self.agent,
            admission,
            streams: Arc::new(Semaphore::new(self.limits.max_streams.min(Semaphore::MAX_PERMITS))),
            pending: Arc::new(Semaphore::new(
                self.limits.max_pending_messages.min(Semaphore::MAX_PERMITS),
            )),
            limits: self.limits,
            keys,
            cards,
            interfaces,
            mount: None,
        });
        let handle = Handle::new(service.clone(), url);
        let mut router = binding::router(&service, service.clone());
        for routes in self.routes {
            router = router.merge(routes(handle.clone()));
        }
        tracing::trace!(?router, "mounted");
        Ok((handle, router))
    }

    fn authenticator(&self, url: &Url) -> Result<Authenticator, ServeError> {
        let memory = Arc::new(ProviderKeys(self.storage.clone()));
        let mut authenticator = Authenticator::remembering(memory);
        for (credential, identity) in &self.credentials {
            authenticator.insert(credential, identity.clone()).map_err(ServeError::new)?;
        }
        for provider in &self.providers {
            let mut provider = provider.clone();
            if let Some(path) = self.confined_route {
                let audience = format!("{}{path}", url.as_str().trim_end_matches('/'));
                provider = with_default_confined_audience(provider, audience);
            }
            authenticator.trust(provider).map_err(ServeError::new)?;
        }
        if authenticator.is_empty()
            && (self.agent.extend_card.is_some() || !self.agent.restrictions.is_empty())
        {
            return Err(ServeError::new(
                "restricted skills and an extended card are for authenticated callers: \
                 give the server a `bearer` token or another credential",
            ));
        }
        Ok(authenticator)
    }
}

/// Makes a server sign with keys that are already loaded, such as those that the gate uses for its
/// receipts.
pub fn with_keys(server: Server, keys: Arc<Keys>) -> Server {
    Server { keys: Some(keys), ..server }
}

/// The server, with its pushes given to `courier` and not posted.
pub fn with_courier(server: Server, courier: Arc<dyn Courier>) -> Server {
    Server { courier: Some(courier), ..server }
}

/// Makes the route at `path` an OAuth resource of its own, with its own token audience. See
/// [`ServiceAccess::admit_confined`](crate::ServiceAccess::admit_confined).
pub fn with_confined_route(server: Server, path: &'static str) -> Server {
    Server { confined_route: Some(path), ..server }
}

/// Parses the URL that the card will name. It is never taken from a request's `Host` header,
/// because the server signs the card.
fn base_url(public_url: Option<&str>) -> Result<Url, ServeError> {
    let text = public_url.ok_or_else(|| {
        ServeError::new("the card must name an address that callers can reach: set `public_url`")
    })?;
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.query().is_none()
            && url.fragment().is_none()
            && url.username().is_empty()
            && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_usable).ok_or_else(|| {
        ServeError::new(
            "`public_url` must be an http or https URL with no query or password, \
             such as https://agent.example.com",
        )
    })
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Server").field("agent", &self.agent.card.name).finish_non_exhaustive()
    }
}
