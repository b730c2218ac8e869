//! The interfaces of a card that this client can use.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use countersign_protocol::{AgentInterface, Binding, Version, header};
use http::{HeaderMap, HeaderValue};
use url::Url;

use crate::discovery::with_scheme;
use crate::error::{ClientError, Result};
use crate::options::Options;
use crate::verified_card::VerifiedCard;

/// An interface that has passed the trust policy, with the HTTP clients that reach it.
pub(crate) struct Endpoint {
    pub binding: Binding,
    version: Version,
    /// Set once the endpoint has turned out to speak 0.3, whatever its card says.
    pub(super) fell_back: AtomicBool,
    pub url: Url,
    pub(super) tenant: String,
    pub(super) http: reqwest::Client,
    #[cfg(feature = "grpc")]
    pub(super) http2: tokio::sync::OnceCell<reqwest::Client>,
}

impl Endpoint {
    /// The card's usable interfaces, best first. Only those of the best version are kept, so that
    /// failing over never loses the features of a newer protocol.
    pub fn all(
        card: &VerifiedCard,
        http: &reqwest::Client,
        options: &Options,
    ) -> Result<Vec<Self>> {
        let mut usable = Vec::new();
        let mut refusals = Vec::new();
        for interface in &card.card().supported_interfaces {
            match Self::new(interface, card, http, options) {
                Ok(Some(endpoint)) => usable.push(endpoint),
                Ok(None) => {}
                Err(why) => refusals.push(format!(
                    "its {} interface is refused: {why}",
                    interface.protocol_binding
                )),
            }
        }
        let best = options
            .trust
            .versions
            .iter()
            .find(|version| usable.iter().any(|endpoint| endpoint.version == **version));
        usable.retain(|endpoint| Some(&endpoint.version) == best);
        usable.sort_by_key(|endpoint| {
            options.bindings.iter().position(|binding| *binding == endpoint.binding)
        });
        match (usable.is_empty(), refusals.is_empty()) {
            (false, _) => Ok(usable),
            (true, false) => Err(ClientError::Untrusted(refusals.join("; "))),
            (true, true) => {
                let offered = card.card().supported_interfaces.iter().map(|interface| {
                    format!("{} {}", interface.protocol_binding, interface.protocol_version)
                });
                let offered: Vec<_> = offered.collect();
                Err(ClientError::UnusableCard(format!(
                    "it offers no binding and version that this client may use; \
                     it offers {offered:?}"
                )))
            }
        }
    }

    /// The endpoint for an interface, or `None` if its binding or version is unsupported or was not
    /// asked for. An error says why its address is refused.
    fn new(
        interface: &AgentInterface,
        card: &VerifiedCard,
        http: &reqwest::Client,
        options: &Options,
    ) -> Result<Option<Self>, String> {
        let binding = Binding::from_name(&interface.protocol_binding)
            .filter(|binding| options.bindings.is_empty() || options.bindings.contains(binding));
        let version = Version::from_name(&interface.protocol_version)
            .filter(|version| options.trust.versions.contains(version));
        let (binding, version) = match binding.zip(version) {
            Some(spoken @ ((Binding::JsonRpc, _) | (Binding::Rest, Version::V1_0))) => spoken,
            Some(spoken @ (Binding::Grpc, Version::V1_0)) if cfg!(feature = "grpc") => spoken,
            _ => return Ok(None),
        };
        let url = match binding {
            // A gRPC address does not say whether to use TLS, so use the scheme of the card's URL.
            Binding::Grpc if !interface.url.contains("://") => match &card.url {
                Some(card_url) => Url::parse(&format!("{}://{}", card_url.scheme(), interface.url)),
                None => with_scheme(&interface.url),
            },
            _ => Url::parse(&interface.url),
        };
        let url = url.map_err(|error| format!("its address is not a URL: {error}"))?;
        options.trust.check_interface(&url, card.url.as_ref())?;
        Ok(Some(Self {
            binding,
            version,
            fell_back: AtomicBool::new(false),
            url,
            tenant: interface.tenant.clone(),
            http: http.clone(),
            #[cfg(feature = "grpc")]
            http2: Default::default(),
        }))
    }

    pub fn version(&self) -> Version {
        if self.fell_back.load(Relaxed) { Version::V0_3 } else { self.version }
    }
}

/// The headers with `A2A-Version` added, unless the caller has set it.
pub(super) fn with_version(headers: &HeaderMap, version: Version) -> HeaderMap {
    let mut headers = headers.clone();
    headers.entry(header::VERSION).or_insert(HeaderValue::from_static(version.name()));
    headers
}
