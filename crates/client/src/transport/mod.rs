//! Carrying one call to one endpoint.

mod jsonrpc;
mod response;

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
    pub version: Version,
    url: Url,
    tenant: String,
    http: reqwest::Client,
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
            Some(spoken @ (Binding::JsonRpc, Version::V1_0)) => spoken,
            _ => return Ok(None),
        };
        let url = Url::parse(&interface.url)
            .map_err(|error| format!("its address is not a URL: {error}"))?;
        options.trust.check_interface(&url, card.url.as_ref())?;
        Ok(Some(Self {
            binding,
            version,
            url,
            tenant: interface.tenant.clone(),
            http: http.clone(),
        }))
    }

    pub async fn call(
        &self,
        call: &mut Call,
        headers: &HeaderMap,
        options: &Options,
    ) -> Result<Replies> {
        if !self.tenant.is_empty() {
            call.tenant_mut().clone_from(&self.tenant);
        }
        let mut headers = headers.clone();
        headers.insert(header::VERSION, HeaderValue::from_static(self.version.name()));
        jsonrpc::call(self, call, headers, options).await
    }
}
