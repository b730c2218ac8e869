//! The settings that the gate and the monitor share as servers: an address, and who may call.

use std::net::{SocketAddr, TcpListener};

use countersign_protocol::{Binding, Limits};
use countersign_server::{Running, Server};
use countersign_trust::{Credential, Identity, Oidc, tls};

use crate::failure::{Failure, Result};

pub struct Listener {
    pub listen: SocketAddr,
    pub public_url: Option<String>,
    /// Unset for all of them.
    pub bindings: Option<Vec<Binding>>,
    pub tls: Option<tls::Files>,
    pub credentials: Vec<(Credential, Identity)>,
    pub providers: Vec<Oidc>,
    pub limits: Limits,
}

impl Listener {
    /// The URL that the card will name, unless the port is left to the system.
    pub fn url(&self) -> Option<String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let own = (self.listen.port() != 0).then(|| format!("{scheme}://{}", self.listen));
        self.public_url.as_deref().map(|url| url.trim_end_matches('/').into()).or(own)
    }

    /// Fails if the port is taken. Call this before opening the store. Otherwise a failed start
    /// could leave a second, empty store, which `freeze` would act on while the running server uses
    /// another.
    pub fn check_port(&self) -> Result {
        let bound = TcpListener::bind(self.listen);
        bound
            .map(drop)
            .map_err(|error| Failure::other(format!("cannot listen on {}: {error}", self.listen)))
    }

    pub async fn bind(self, server: Server) -> Result<Running> {
        let mut server = self.providers.into_iter().fold(server.limits(self.limits), Server::oidc);
        for (credential, identity) in self.credentials {
            server = match credential {
                Credential::Token(token) => server.bearer(token, identity),
                Credential::ApiKey(key) => server.api_key(key, identity),
                Credential::Certificate(name) => server.certificate(name, identity),
            };
        }
        if let Some(tls) = self.tls {
            server = server.tls(tls.chain, tls.key);
            if let Some(authority) = tls.client_ca {
                server = server.client_ca(authority);
            }
        }
        if let Some(bindings) = self.bindings {
            server = server.bindings(bindings);
        }
        if let Some(url) = self.public_url {
            server = server.public_url(url);
        }
        let bound = server.bind(self.listen).await;
        bound.map_err(|error| Failure::other(format!("cannot serve on {}: {error}", self.listen)))
    }
}
