//! The only place that makes HTTP clients. None follows a redirect, so a credential reaches only
//! the URL that it was meant for.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, json};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy, Response};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::addresses::is_localhost;
use crate::{SetupError, WebhookPolicy};

/// A client for URLs that the operator or user chose.
///
/// It honours `HTTPS_PROXY` and `NO_PROXY`. Plain HTTP is never proxied, since the proxy could read
/// the credential.
pub fn builder() -> ClientBuilder {
    let variable =
        ["HTTPS_PROXY", "https_proxy"].into_iter().find_map(|name| std::env::var(name).ok());
    let proxy = variable
        .and_then(|url| Proxy::https(url).ok())
        .map(|proxy| proxy.no_proxy(NoProxy::from_env()));
    match proxy {
        Some(proxy) => direct().proxy(proxy),
        None => direct(),
    }
}

/// A client's own certificate, and the authorities that it trusts beside the system's.
#[derive(Clone, Default)]
pub struct ClientTls {
    /// A certificate chain and its key, in PEM.
    pub identity: Option<Vec<u8>>,
    /// More authorities to trust, in PEM.
    pub roots: Vec<u8>,
}

impl ClientTls {
    /// Like [`builder`], with these settings.
    pub fn builder(&self) -> Result<ClientBuilder, SetupError> {
        let roots = Certificate::from_pem_bundle(json::without_bom(&self.roots)).ok();
        let roots = roots.filter(|parsed| parsed.is_empty() == self.roots.is_empty());
        let roots = roots
            .ok_or_else(|| SetupError("the authorities must be certificates in PEM".into()))?;
        let identity = self.identity.as_deref().map(reqwest::Identity::from_pem).transpose();
        let identity = identity.map_err(|_| {
            SetupError(
                "a client certificate needs its chain and its unencrypted key, in PEM".into(),
            )
        })?;
        let builder = builder().tls_certs_merge(roots);
        Ok(match identity {
            Some(identity) => builder.identity(identity),
            None => builder,
        })
    }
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

/// A client for URLs that a caller chose. It connects only to resolved addresses that the policy
/// allows. Literal addresses never reach a resolver, so also pass each URL through
/// [`check_webhook_url`](crate::check_webhook_url).
pub fn guarded(policy: WebhookPolicy) -> reqwest::Result<Client> {
    direct().dns_resolver(Arc::new(GuardedResolver(policy))).build()
}

struct GuardedResolver(WebhookPolicy);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = self.0.clone();
        Box::pin(async move {
            let mut allowed = Vec::new();
            if policy.may_resolve(name.as_str()) {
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

/// Whether the URL's host is one of `domains`, where `*.example.com` stands for every subdomain.
pub fn is_on(url: &Url, domains: &[String]) -> bool {
    let host = url.host_str().unwrap_or_default();
    domains.iter().map(|domain| domain.to_ascii_lowercase()).any(|domain| {
        match domain.strip_prefix('*') {
            Some(suffix) if suffix.starts_with('.') => host.ends_with(suffix),
            _ => host == domain,
        }
    })
}

/// Whether a credential sent to the URL is safe from the network: HTTPS, or HTTP on this machine.
pub fn is_private_channel(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

/// Reads a body of at most `max` bytes. A larger one gives the inner error, and is not read to its
/// end.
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

/// Measures server-sent events as they arrive, by counting the bytes since the last blank line. The
/// parser itself would buffer an event of any size.
#[derive(Default)]
pub struct EventMeter {
    bytes: usize,
    line_has_text: bool,
}

impl EventMeter {
    /// Counts the next chunk, and returns the largest size that an event reached within it.
    pub fn largest_with(&mut self, chunk: &[u8]) -> usize {
        let mut largest = 0;
        for byte in chunk {
            self.bytes += 1;
            largest = largest.max(self.bytes);
            match byte {
                b'\n' if !self.line_has_text => self.bytes = 0,
                b'\n' => self.line_has_text = false,
                b'\r' => {}
                _ => self.line_has_text = true,
            }
        }
        largest
    }
}

/// Fetches a small public document, such as a JWKS. The URL must be HTTPS or on loopback.
pub async fn get_json<T: DeserializeOwned>(url: &Url) -> Result<T, SetupError> {
    get_json_with(builder(), url).await
}

pub(crate) async fn get_json_with<T: DeserializeOwned>(
    client: ClientBuilder,
    url: &Url,
) -> Result<T, SetupError> {
    const TIMEOUT: Duration = Duration::from_secs(5);
    const MAX_BYTES: usize = 1 << 20;
    let place = &url[..url::Position::AfterPath];
    let wrong = |problem: String| SetupError(format!("{place}: {problem}"));
    if !is_private_channel(url) {
        return Err(wrong("it is not HTTPS".into()));
    }
    let get = async {
        let response = client.timeout(TIMEOUT).build()?.get(url.clone()).send().await?;
        read_body(response.error_for_status()?, MAX_BYTES).await
    };
    let body = get.await.map_err(|error| wrong(describe(error)))?;
    body.and_then(|body| json::parse(&body, json::DEFAULT_MAX_DEPTH))
        .map_err(|error| wrong(error.to_string()))
}

/// A header that is hidden from debug output. `None` if it has a character that HTTP does not
/// allow.
pub fn secret_header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some((name.try_into().ok()?, value))
}

/// A failure's root cause. The URL is left out, since its query may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

/// The message of the innermost error in a chain.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
