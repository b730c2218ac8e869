//! The only place that makes HTTP clients. None follows a redirect, so a credential reaches only
//! the URL that it was meant for.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, json};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response};
use url::{Host, Url};

use crate::WebhookPolicy;
use crate::addresses::is_localhost;

/// A client for URLs that the operator or user chose.
///
/// It honours `HTTPS_PROXY` and `NO_PROXY`. Plain HTTP goes direct: a proxy would read the credential.
pub fn builder() -> ClientBuilder {
    let variable =
        ["HTTPS_PROXY", "https_proxy"].into_iter().find_map(|name| std::env::var(name).ok());
    let proxy = variable
        .and_then(|url| Proxy::https(url).ok())
        .map(|proxy| proxy.no_proxy(NoProxy::from_env()));
    proxy.into_iter().fold(direct(), ClientBuilder::proxy)
}

#[expect(clippy::disallowed_methods, reason = "this is the guarded constructor")]
fn direct() -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
}

/// A client for URLs that a caller chose. Literal addresses never reach a resolver, so pass each
/// URL through [`WebhookPolicy::check`] as well.
pub fn guarded(policy: WebhookPolicy) -> reqwest::Result<Client> {
    direct().dns_resolver(Arc::new(GuardedResolver(policy))).build()
}

struct GuardedResolver(WebhookPolicy);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = self.0.clone();
        Box::pin(async move {
            let mut allowed = Vec::new();
            if policy.resolves(name.as_str()) {
                let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
                allowed.extend(found.filter(|address| policy.allows(address.ip())));
            }
            if allowed.is_empty() {
                return Err("the name has no address that the webhook policy allows".into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

/// Whether the URL names this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => is_localhost(name),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Whether a credential sent to the URL is safe from the network: HTTPS, or HTTP on this machine.
pub fn is_private_channel(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

/// Reads a body. The inner error is for one of more than `max` bytes, which is not read to its end.
pub async fn read_body(
    mut response: Response,
    max: usize,
) -> reqwest::Result<Result<Vec<u8>, Error>> {
    let mut body = Vec::new();
    let mut fits = response.content_length().is_none_or(|length| length <= max as u64);
    while fits && let Some(chunk) = response.chunk().await? {
        fits = body.len() + chunk.len() <= max;
        body.extend(chunk);
    }
    Ok(if fits { Ok(body) } else { Err(json::too_large("the response", max)) })
}

/// A failure's root cause. The URL is left out, since its query may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

/// The words of the last error in a chain.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error).to_string()
}
