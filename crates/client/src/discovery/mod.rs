//! Finding a card, fetching its keys, and checking it again when it is old.

mod policy;
mod verified;

use std::time::{Duration, Instant};

use countersign_protocol::{AgentCard, CARD_PATH, Limits, Timestamp, header, json};
use countersign_trust::{KeySet, card, http as guarded};
use http::header::{CACHE_CONTROL, ETAG, EXPIRES, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_cache_semantics::{CacheOptions, CachePolicy};
use serde_json::Value;
use url::Url;

use self::policy::KeySource;
pub use self::policy::Trust;
pub use self::verified::{CardChange, CardSignature, VerifiedCard};
use crate::builder::Options;
use crate::error::network;
use crate::{ClientError, Result};

const LEGACY_CARD_PATH: &str = "/.well-known/agent.json";
/// The life of a card whose server says nothing of caching.
const DEFAULT_LIFE: Duration = Duration::from_secs(60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) enum Source {
    Address(String),
    Document(Value),
}

pub(crate) struct Discovery {
    /// The places to try, in order. Empty for a document.
    places: Vec<Url>,
    document: Option<Value>,
    trust: Trust,
    limits: Limits,
    pub http: reqwest::Client,
}

/// A card, with when to check it again.
#[derive(Clone)]
pub(crate) struct Fetched {
    pub card: VerifiedCard,
    pub keys: KeySet,
    pub fresh_until: Instant,
    etag: Option<HeaderValue>,
}

enum Found {
    Json(Value, HeaderMap),
    Unchanged(HeaderMap),
    Missing(String),
    /// Something is there, or may be, and it was not given to us.
    Refused(ClientError),
}

impl Discovery {
    pub fn new(source: Source, options: &Options) -> Result<Self> {
        let (places, document) = match source {
            Source::Address(address) => (places(&address)?, None),
            Source::Document(document) => (Vec::new(), Some(document)),
        };
        places
            .iter()
            .try_for_each(|url| options.trust.check_address(url))
            .map_err(ClientError::Untrusted)?;
        let http = options
            .http()?
            .build()
            .map_err(|error| ClientError::Setup(guarded::describe(error)))?;
        Ok(Self {
            places,
            document,
            trust: options.trust.clone(),
            limits: options.limits.clone(),
            http,
        })
    }

    /// An unchanged card is verified again too, since its key may have been revoked.
    pub async fn fetch(&self, known: Option<&Fetched>) -> Result<Fetched> {
        let (served, url, headers) = match &self.document {
            Some(document) => (document.clone(), None, HeaderMap::new()),
            None => self.download(known).await?,
        };
        let (card, keys) = self.verify(served, url).await?;
        // Otherwise whoever can edit the card could simply remove the signatures.
        if card.signature().is_none() && known.is_some_and(|known| known.card.signature().is_some())
        {
            return Err(ClientError::Untrusted(
                "it was signed before, and is not signed now".into(),
            ));
        }
        let fresh_until = Instant::now() + life(&headers).min(self.trust.max_card_age);
        Ok(Fetched { card, keys, fresh_until, etag: headers.get(ETAG).cloned() })
    }

    async fn download(&self, known: Option<&Fetched>) -> Result<(Value, Option<Url>, HeaderMap)> {
        let mut tried = Vec::new();
        let home = known.and_then(|known| known.card.url.as_ref());
        for url in home.map_or(&self.places[..], std::slice::from_ref) {
            match (self.get(url, known.and_then(|known| known.etag.as_ref())).await?, known) {
                (Found::Json(card, headers), _) if card["name"].is_string() => {
                    return Ok((card, Some(url.clone()), headers));
                }
                (Found::Unchanged(mut headers), Some(known)) => {
                    headers.extend(known.etag.clone().map(|etag| (ETAG, etag)));
                    return Ok((known.card.served().clone(), Some(url.clone()), headers));
                }
                // Looking further could end at another agent's card. Only the address itself, which
                // may be an endpoint that takes no GET, can answer in any way.
                (Found::Refused(error), _) if home.is_some() || url.path().ends_with(".json") => {
                    return Err(error);
                }
                (Found::Missing(why), _) => tried.push(format!("{} {why}", url.path())),
                _ => tried.push(format!("{} is not a card", url.path())),
            }
        }
        Err(ClientError::CardNotFound(tried.join("; ")))
    }

    pub async fn verify(&self, served: Value, url: Option<Url>) -> Result<(VerifiedCard, KeySet)> {
        let card: AgentCard = json::from_value(&served).map_err(verified::unusable)?;
        let mut keys = KeySet::default();
        if !card.signatures.is_empty() {
            // A card that the user handed over is at home where its first interface is.
            let interface = || {
                Url::parse(&card.supported_interfaces.first()?.url)
                    .ok()
                    .filter(|it| self.trust.check_address(it).is_ok())
            };
            keys =
                self.keys(url.clone().or_else(interface).as_ref(), &card::key_urls(&card)).await?;
        }
        let keys = self.trust.mark_revoked(&keys);
        Ok((VerifiedCard::verify(served, &card, &keys, &self.trust, url)?, keys))
    }

    async fn keys(&self, home: Option<&Url>, hints: &[String]) -> Result<KeySet> {
        let urls = match self.trust.key_source(home, hints)? {
            KeySource::Pinned(keys) => return Ok(keys),
            KeySource::Urls(urls) => urls,
        };
        for url in &urls {
            match self.get(url, None).await? {
                Found::Json(document, _) if document["keys"].is_array() => {
                    return Ok(json::from_value(&document)?);
                }
                Found::Refused(error) if error.is_transient() => return Err(error),
                _ => {}
            }
        }
        Err(ClientError::Untrusted(
            "it is signed, but no trusted place publishes its keys; pin them, or name their issuer"
                .into(),
        ))
    }

    async fn get(&self, url: &Url, etag: Option<&HeaderValue>) -> Result<Found> {
        let mut request = self.http.get(url.clone()).timeout(FETCH_TIMEOUT);
        if let Some(version) = self.trust.versions.iter().max() {
            request = request.header(header::VERSION, version.name());
        }
        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = request.send().await.map_err(network)?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(match status {
            StatusCode::NOT_MODIFIED => Found::Unchanged(headers),
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::GONE => {
                Found::Missing(format!("answered {status}"))
            }
            _ if !status.is_success() => {
                let advice = if status.is_redirection() {
                    ", which is not followed; use the final URL"
                } else {
                    ""
                };
                let passes = status.is_server_error()
                    || matches!(
                        status,
                        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
                    );
                let error =
                    if passes { ClientError::Unreachable } else { ClientError::CardNotFound };
                Found::Refused(error(format!("{} answered {status}{advice}", url.path())))
            }
            _ => {
                let body = guarded::read_body(response, self.limits.max_bytes)
                    .await
                    .map_err(network)??;
                match json::parse(&body, self.limits.max_depth) {
                    Ok(value) => Found::Json(value, headers),
                    Err(error) => Found::Missing(format!("is {error}")),
                }
            }
        })
    }
}

/// A bare host means HTTPS, unless it is this machine.
pub fn with_scheme(address: &str) -> Result<Url, url::ParseError> {
    if address.contains("://") {
        return Url::parse(address);
    }
    let plain = Url::parse(&format!("http://{address}"))?;
    if guarded::is_loopback(&plain) { Ok(plain) } else { Url::parse(&format!("https://{address}")) }
}

/// Where a card may be, given a host, a base URL or the card's own URL.
fn places(address: &str) -> Result<Vec<Url>> {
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
        let mut place = url.clone();
        place.set_path(&path);
        place
    };
    Ok(paths.into_iter().map(at).collect())
}

fn life(headers: &HeaderMap) -> Duration {
    if !headers.contains_key(CACHE_CONTROL) && !headers.contains_key(EXPIRES) {
        return DEFAULT_LIFE;
    }
    let mut response = http::Response::new(());
    response.headers_mut().clone_from(headers);
    let now = Timestamp::now().into();
    let private = CacheOptions { shared: false, ..CacheOptions::default() };
    CachePolicy::new_options(&http::Request::new(()), &response, now, private).time_to_live(now)
}
