//! Where each binding is served, as the card lists it.

use countersign_protocol::{AgentInterface, Binding, Version};
use url::Url;

/// The path of the REST binding, below the agent's base URL. It cannot be the root, because its
/// first segment may be a tenant's name, which would clash with other routes.
pub(crate) const REST_PATH: &str = "/rest";

/// Where one agent is served, and how.
#[derive(Clone)]
pub(crate) struct Interfaces {
    /// The agent's base URL.
    pub url: Url,
    /// Best first.
    pub bindings: Vec<Binding>,
    /// Whether 0.3 is served on HTTP+JSON too. A server's own agent cannot do that: its
    /// `/rest/v1/…` has always meant 1.0, for the tenant `v1`.
    pub has_legacy_rest: bool,
}

impl Interfaces {
    pub fn has(&self, binding: Binding) -> bool {
        self.bindings.contains(&binding)
    }

    /// The base URL, with no slash at the end.
    pub fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// The card's list, best first.
    pub fn list(&self) -> Vec<AgentInterface> {
        let has_legacy = |binding: &&Binding| match binding {
            Binding::Rest => self.has_legacy_rest,
            other => **other == Binding::JsonRpc,
        };
        let current = self.bindings.iter().map(|binding| (*binding, Version::V1_0));
        let legacy =
            self.bindings.iter().filter(has_legacy).map(|binding| (*binding, Version::V0_3));
        let interface = |(binding, version)| {
            Some(AgentInterface::new(self.address(binding)?, binding, version))
        };
        current.chain(legacy).filter_map(interface).collect()
    }

    fn address(&self, binding: Binding) -> Option<String> {
        let url = &self.url;
        match binding {
            Binding::JsonRpc => Some(url.as_str().into()),
            Binding::Rest => Some(format!("{}{REST_PATH}", self.base())),
            // A gRPC address has no path, so gRPC cannot reach an agent whose URL has one.
            Binding::Grpc if cfg!(feature = "grpc") && url.path() == "/" => {
                Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
            }
            _ => None,
        }
    }
}
