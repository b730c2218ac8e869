//! Where each binding is served, as the card lists it.

use countersign_protocol::{AgentInterface, Binding, Version};
use url::Url;

/// The path of the REST binding, below the agent's base URL. It cannot be the root, because its
/// first segment may be a tenant's name, which would clash with other routes.
pub(crate) const REST_PATH: &str = "/rest";

/// The interfaces of an agent whose base URL is `url`, best first.
pub(crate) fn interfaces(url: &Url) -> Vec<AgentInterface> {
    let rest = format!("{}{}", url.as_str().trim_end_matches('/'), REST_PATH);
    let mut interfaces = vec![
        AgentInterface::new(url.as_str(), Binding::JsonRpc, Version::V1_0),
        AgentInterface::new(rest, Binding::Rest, Version::V1_0),
    ];
    // A gRPC address has no path, so gRPC cannot reach an agent whose URL has one.
    if cfg!(feature = "grpc")
        && url.path() == "/"
        && let Some(host) = url.host_str()
        && let Some(port) = url.port_or_known_default()
    {
        let address = format!("{host}:{port}");
        interfaces.push(AgentInterface::new(address, Binding::Grpc, Version::V1_0));
    }
    interfaces.push(AgentInterface::new(url.as_str(), Binding::JsonRpc, Version::V0_3));
    interfaces
}
