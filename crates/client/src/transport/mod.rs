//! Carrying one call to one endpoint.

#[cfg(feature = "grpc")]
mod grpc;
mod jsonrpc;
pub(crate) mod response;
mod rest;

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use countersign_protocol::{AgentInterface, Binding, Call, Reply, Version, header};
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderValue};
use url::Url;

use crate::builder::Options;
use crate::{ClientError, Result, VerifiedCard};

/// A call's one result, or its events, each with its event id if it has one.
pub(crate) type Replies = BoxStream<'static, Result<(Option<String>, Reply)>>;

pub(crate) struct Endpoint {
    pub binding: Binding,
    version: Version,
    /// Set once the endpoint has turned out to speak 0.3, whatever its card says.
    fell_back: AtomicBool,
    pub url: Url,
    tenant: String,
    http: reqwest::Client,
    #[cfg(feature = "grpc")]
    http2: tokio::sync::OnceCell<reqwest::Client>,
}

impl Endpoint {
    /// The card's usable interfaces, best first, and all of one version: being unable to reach one
    /// is no reason to lose the features of a newer protocol.
    pub fn all(
        card: &VerifiedCard,
        http: &reqwest::Client,
        options: &Options,
    ) -> Result<Vec<Self>> {
        let (mut usable, mut refusals) = (Vec::new(), Vec::new());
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
            .find(|version| usable.iter().any(|it| it.version == **version));
        usable.retain(|it| Some(&it.version) == best);
        usable.sort_by_key(|it| options.bindings.iter().position(|binding| *binding == it.binding));
        match (usable.is_empty(), refusals.is_empty()) {
            (false, _) => Ok(usable),
            (true, false) => Err(ClientError::Untrusted(refusals.join("; "))),
            (true, true) => {
                let offered = card
                    .card()
                    .supported_interfaces
                    .iter()
                    .map(|it| format!("{} {}", it.protocol_binding, it.protocol_version));
                let offered: Vec<_> = offered.collect();
                Err(ClientError::UnusableCard(format!(
                    "it offers no binding and version that this client may use; it offers {offered:?}"
                )))
            }
        }
    }

    /// `None` for an interface that we do not speak or were not asked to use.
    fn new(
        interface: &AgentInterface,
        card: &VerifiedCard,
        http: &reqwest::Client,
        options: &Options,
    ) -> Result<Option<Self>, String> {
        let binding = Binding::from_name(&interface.protocol_binding)
            .filter(|it| options.bindings.is_empty() || options.bindings.contains(it));
        let version = Version::from_name(&interface.protocol_version)
            .filter(|it| options.trust.versions.contains(it));
        let (binding, version) = match binding.zip(version) {
            Some(spoken @ ((Binding::JsonRpc, _) | (Binding::Rest, Version::V1_0))) => spoken,
            Some(spoken @ (Binding::Grpc, Version::V1_0)) if cfg!(feature = "grpc") => spoken,
            _ => return Ok(None),
        };
        let url = match binding {
            // A gRPC address does not say whether it uses TLS. It does if the card did.
            Binding::Grpc if !interface.url.contains("://") => match &card.url {
                Some(home) => Url::parse(&format!("{}://{}", home.scheme(), interface.url)),
                None => crate::discovery::with_scheme(&interface.url),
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

    /// The interface's own tenant overrides the call's.
    pub async fn call(
        &self,
        call: &Call,
        headers: &HeaderMap,
        options: &Options,
    ) -> Result<Replies> {
        let mut call = Cow::Borrowed(call);
        if !self.tenant.is_empty() {
            call.to_mut().tenant_mut().clone_from(&self.tenant);
        }
        match self.binding {
            Binding::Rest => rest::call(self, &call, headers, options).await,
            #[cfg(feature = "grpc")]
            Binding::Grpc => grpc::call(self, &call, headers, options).await,
            _ => jsonrpc::call(self, &call, headers, options).await,
        }
    }
}

fn with_version(headers: &HeaderMap, version: Version) -> HeaderMap {
    let mut headers = headers.clone();
    headers.entry(header::VERSION).or_insert(HeaderValue::from_static(version.name()));
    headers
}
