//! Finding a card, fetching its keys, and revalidating both when the cached card expires.

use std::time::{Duration, Instant};

use countersign_protocol::{AgentCard, CARD_PATH, Limits, Timestamp, header, json};
use countersign_trust::http::{describe, is_loopback, read_body};
use countersign_trust::{KeySet, card};
use http::header::{CACHE_CONTROL, ETAG, EXPIRES, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_cache_semantics::{CacheOptions, CachePolicy};
use serde_json::Value;
use url::Url;

use crate::error::{ClientError, Result, network};
use crate::options::Options;
use crate::trust::{KeySource, Trust};
use crate::verified_card::{VerifiedCard, unusable};

const LEGACY_CARD_PATH: &str = "/.well-known/agent.json";
/// How long a card is cached if its response has no caching headers.
const DEFAULT_TTL: Duration = Duration::from_secs(60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) enum CardSource {
    Address(String),
    Document(Value),
}

pub(crate) struct Discovery {
    /// The URLs to try, in order. Empty if the card was given as a document.
    candidate_urls: Vec<Url>,
    document: Option<Value>,
    trust: Trust,
    limits: Limits,
    pub http: reqwest::Client,
}

/// A verified card and its keys, with what is needed to revalidate them.
#[derive(Clone)]
pub(crate) struct CachedCard {
    pub card: VerifiedCard,
    pub keys: KeySet,
    pub fresh_until: Instant,
    etag: Option<HeaderValue>,
}

/// The result of a GET for a card or a key set.
enum FetchOutcome {
    Json(Value, HeaderMap),
    Unchanged(HeaderMap),
    Missing(String),
    /// The server returned an error that does not show whether the document exists.
    Failed(ClientError),
}

impl Discovery {
    pub fn new(source: CardSource, options: &Options) -> Result<Self> {
        let (candidate_urls, document) = match source {
            CardSource::Address(address) => (candidate_urls(&address)?, None),
            CardSource::Document(document) => (Vec::new(), Some(document)),
        };
        candidate_urls
            .iter()
            .try_for_each(|url| options.trust.check_address(url))
            .map_err(ClientError::Untrusted)?;
        let http = options.http()?.build().map_err(|error| ClientError::Setup(describe(error)))?;
        Ok(Self {
            candidate_urls,
            document,
            trust: options.trust.clone(),
            limits: options.limits.clone(),
            http,
        })
    }

    /// Fetches and verifies the card. One that is unchanged since `previous` is verified again too,
    /// since its key may have been revoked.
    pub async fn fetch(&self, previous: Option<&CachedCard>) -> Result<CachedCard> {
        let (served, url, headers) = match &self.document {
            Some(document) => (document.clone(), None, HeaderMap::new()),
            None => self.download(previous).await?,
        };
        let (card, keys) = self.verify(served, url).await?;
        // A card that was signed must stay signed. Otherwise whoever can edit it could simply
        // remove the signatures.
        if card.signature().is_none()
            && previous.is_some_and(|previous| previous.card.signature().is_some())
        {
            return Err(ClientError::Untrusted(
                "it was signed before, and is not signed now".into(),
            ));
        }
        let fresh_until = Instant::now() + time_to_live(&headers).min(self.trust.max_card_age);
        Ok(CachedCard { card, keys, fresh_until, etag: headers.get(ETAG).cloned() })
    }

    async fn download(
        &self,
        previous: Option<&CachedCard>,
    ) -> Result<(Value, Option<Url>, HeaderMap)> {
        let mut tried = Vec::new();
        let card_url = previous.and_then(|previous| previous.card.url.as_ref());
        let etag = previous.and_then(|previous| previous.etag.as_ref());
        for url in card_url.map_or(&self.candidate_urls[..], std::slice::from_ref) {
            match (self.get(url, etag).await?, previous) {
                (FetchOutcome::Json(card, headers), _) if card["name"].is_string() => {
                    return Ok((card, Some(url.clone()), headers));
                }
                (FetchOutcome::Unchanged(mut headers), Some(previous)) => {
                    headers.extend(previous.etag.clone().map(|etag| (ETAG, etag)));
                    return Ok((previous.card.served().clone(), Some(url.clone()), headers));
                }
                // Stop here, because a later URL could have another agent's card. The exception is
                // the given address itself on the first fetch: it may be an endpoint that rejects
                // GET with any status.
                (FetchOutcome::Failed(error), _)
                    if card_url.is_some() || url.path().ends_with(".json") =>
                {
                    return Err(error);
                }
                (FetchOutcome::Missing(why), _) => tried.push(format!("{} {why}", url.path())),
                _ => tried.push(format!("{} is not a card", url.path())),
            }
        }
        Err(ClientError::CardNotFound(tried.join("; ")))
    }

    pub async fn verify(&self, served: Value, url: Option<Url>) -> Result<(VerifiedCard, KeySet)> {
        let card: AgentCard = json::from_value(&served).map_err(unusable)?;
        let mut keys = KeySet::default();
        if !card.signatures.is_empty() {
            // A card that was given as a document has no URL, so its first interface decides where
            // to look for its keys.
            let interface = || {
                Url::parse(&card.supported_interfaces.first()?.url)
                    .ok()
                    .filter(|url| self.trust.check_address(url).is_ok())
            };
            keys =
                self.keys(url.clone().or_else(interface).as_ref(), &card::key_urls(&card)).await?;
        }
        let keys = self.trust.mark_revoked(&keys);
        Ok((VerifiedCard::verify(served, &card, &keys, &self.trust, url)?, keys))
    }

    async fn keys(&self, card_url: Option<&Url>, hints: &[String]) -> Result<KeySet> {
        let urls = match self.trust.key_source(card_url, hints)? {
            KeySource::Pinned(keys) => return Ok(keys),
            KeySource::Urls(urls) => urls,
        };
        for url in &urls {
            match self.get(url, None).await? {
                FetchOutcome::Json(document, _) if document["keys"].is_array() => {
                    return Ok(json::from_value(&document)?);
                }
                FetchOutcome::Failed(error) if error.is_transient() => return Err(error),
                _ => {}
            }
        }
        Err(ClientError::Untrusted(
            "it is signed, but no trusted place publishes its keys; pin them, or name their issuer"
                .into(),
        ))
    }

    async fn get(&self, url: &Url, etag: Option<&HeaderValue>) -> Result<FetchOutcome> {
        let mut request = self.http.get(url.clone()).timeout(FETCH_TIMEOUT);
        if let Some(version) = self.trust.versions.iter().max() {
            request = request.header(header::VERSION, version.name());
        }
        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = request.send().await.map_err(network)?;
        let status = response.status();
        let headers = response.headers().clone();
        Ok(match status {
            StatusCode::NOT_MODIFIED => FetchOutcome::Unchanged(headers),
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::GONE => {
                FetchOutcome::Missing(format!("answered {status}"))
            }
            _ if !status.is_success() => {
                let advice = if status.is_redirection() {
                    ", which is not followed; use the final URL"
                } else {
                    ""
                };
                let is_transient = status.is_server_error()
                    || matches!(
                        status,
                        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
                    );
                let error =
                    if is_transient { ClientError::Unreachable } else { ClientError::CardNotFound };
                FetchOutcome::Failed(error(format!("{} answered {status}{advice}", url.path())))
            }
            _ => {
                let body = read_body(response, self.limits.max_bytes).await.map_err(network)??;
                match json::parse(&body, self.limits.max_depth) {
                    Ok(value) => FetchOutcome::Json(value, headers),
                    Err(error) => FetchOutcome::Missing(format!("is {error}")),
                }
            }
        })
    }
}

/// Parses an address as a URL. One with no scheme gets HTTPS, or HTTP if it is a loopback address.
pub fn with_scheme(address: &str) -> Result<Url, url::ParseError> {
    if address.contains("://") {
        return Url::parse(address);
    }
    let plain = Url::parse(&format!("http://{address}"))?;
    if is_loopback(&plain) { Ok(plain) } else { Url::parse(&format!("https://{address}")) }
}

/// The URLs at which to look for a card, given a host, a base URL or the card's own URL.
fn candidate_urls(address: &str) -> Result<Vec<Url>> {
    let url = with_scheme(address.trim()).map_err(|error| {
        ClientError::Setup(format!("the agent's address is not a URL: {error}"))
    })?;
    if url.path().ends_with(".json") {
        return Ok(vec![url]);
    }
    let base = url.path().trim_end_matches('/');
    let below =
        |prefix: &str| [CARD_PATH, LEGACY_CARD_PATH].map(|path| format!("{prefix}{path}")).to_vec();
    // The origin's card may be another agent's, so everything under the given path comes first.
    let paths = if base.is_empty() {
        below("")
    } else {
        [below(base), vec![url.path().into()], below("")].concat()
    };
    let at = |path: String| {
        let mut candidate = url.clone();
        candidate.set_path(&path);
        candidate
    };
    Ok(paths.into_iter().map(at).collect())
}

fn time_to_live(headers: &HeaderMap) -> Duration {
    if !headers.contains_key(CACHE_CONTROL) && !headers.contains_key(EXPIRES) {
        return DEFAULT_TTL;
    }
    let mut response = http::Response::new(());
    response.headers_mut().clone_from(headers);
    let now = Timestamp::now().into();
    let private = CacheOptions { shared: false, ..CacheOptions::default() };
    CachePolicy::new_options(&http::Request::new(()), &response, now, private).time_to_live(now)
}
