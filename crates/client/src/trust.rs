//! The trust policy. Nothing here does I/O.

use std::time::Duration;

use countersign_protocol::{JWKS_PATH, Version};
use countersign_trust::KeySet;
use countersign_trust::card::SignatureForm;
use countersign_trust::http::{is_loopback, is_on, is_private_channel};
use url::Url;

use crate::error::{ClientError, Result};

/// What a card must satisfy before anything is sent to its agent.
///
/// By default a card comes over HTTPS, or over HTTP from this machine. It may be unsigned, but a
/// signature must verify against keys from the card's own origin. Only interfaces on the card's
/// own host are used, so a card cannot send your credential elsewhere.
#[derive(Clone, Debug)]
pub struct Trust {
    allows_http: bool,
    same_origin: bool,
    requires_signature: bool,
    pub(crate) forms: Vec<SignatureForm>,
    pinned: Option<KeySet>,
    revoked: Vec<String>,
    jwks_url: Option<String>,
    domains: Vec<String>,
    pub(crate) versions: Vec<Version>,
    pub(crate) version_fallback: bool,
    pub(crate) max_card_age: Duration,
}

impl Default for Trust {
    fn default() -> Self {
        Self {
            allows_http: false,
            same_origin: false,
            requires_signature: false,
            forms: vec![SignatureForm::Served, SignatureForm::Spec, SignatureForm::Pruned],
            pinned: None,
            revoked: Vec::new(),
            jwks_url: None,
            domains: Vec::new(),
            versions: vec![Version::V1_0, Version::V0_3],
            version_fallback: false,
            max_card_age: Duration::from_secs(300),
        }
    }
}

/// Where the keys for a card come from.
pub(crate) enum KeySource {
    Pinned(KeySet),
    Urls(Vec<Url>),
}

impl Trust {
    /// Uses only interfaces with the card's own scheme, host and port, so that a credential for
    /// that origin goes nowhere else.
    pub fn same_origin(mut self) -> Self {
        self.same_origin = true;
        self
    }

    /// Refuses an unsigned card.
    pub fn require_signed(mut self) -> Self {
        self.requires_signature = true;
        self
    }

    /// Requires a signature by one of these keys, and fetches no others.
    pub fn pin(mut self, keys: KeySet) -> Self {
        let earlier = self.pinned.take().unwrap_or_default();
        self.pinned = Some(KeySet::new(earlier.keys().iter().chain(keys.keys()).cloned()));
        self.require_signed()
    }

    /// Requires a signature by a key of the JWKS at this URL. Pinned keys take precedence.
    pub fn jwks_url(mut self, url: impl Into<String>) -> Self {
        self.jwks_url = Some(url.into());
        self.require_signed()
    }

    /// Refuses the key with this id, wherever it is published or pinned.
    pub fn revoke(mut self, key_id: impl Into<String>) -> Self {
        self.revoked.push(key_id.into());
        self
    }

    /// Refuses [`SignatureForm::Pruned`] signatures, which leave empty values unprotected.
    /// It is independent of [`allow_schemeless_signatures`](Self::allow_schemeless_signatures).
    pub fn strict_signatures(mut self) -> Self {
        self.forms.retain(|form| *form != SignatureForm::Pruned);
        self
    }

    /// Accepts [`SignatureForm::Schemeless`] signatures. The verified card then has no security
    /// schemes.
    pub fn allow_schemeless_signatures(mut self) -> Self {
        self.forms.push(SignatureForm::Schemeless);
        self
    }

    /// Allows plain HTTP to other machines. Anyone on the path can then read and change everything.
    pub fn allow_http(mut self) -> Self {
        self.allows_http = true;
        self
    }

    /// Allows a host, or with `*.example.com` its subdomains. Once any is allowed, the card, its
    /// keys and its interfaces must all be on allowed hosts.
    pub fn allow_domain(mut self, domain: impl Into<String>) -> Self {
        self.domains.push(domain.into().to_ascii_lowercase());
        self
    }

    /// Sets the versions of A2A to speak, best first. By default 1.0, then 0.3.
    pub fn versions(mut self, versions: impl IntoIterator<Item = Version>) -> Self {
        self.versions = versions.into_iter().collect();
        self
    }

    /// Tries 0.3 when an endpoint that the card lists as 1.0 does not know 1.0's methods.
    pub fn allow_version_fallback(mut self) -> Self {
        self.version_fallback = true;
        self
    }

    /// Caps how long a card is used before it is checked again. Five minutes by default.
    pub fn max_card_age(mut self, age: Duration) -> Self {
        self.max_card_age = age;
        self
    }

    pub(crate) fn requires_signature(&self) -> bool {
        self.requires_signature
    }

    fn is_on_allowed_domain(&self, url: &Url) -> bool {
        is_on(url, &self.domains)
    }

    fn check_channel(&self, url: &Url) -> Result<(), String> {
        if is_private_channel(url) || self.allows_http && url.scheme() == "http" {
            return Ok(());
        }
        Err(format!(
            "{} is not HTTPS, and plain HTTP is allowed only on this machine",
            url.origin().ascii_serialization()
        ))
    }

    /// Checks where a card is fetched from.
    pub(crate) fn check_address(&self, url: &Url) -> Result<(), String> {
        self.check_channel(url)?;
        if !self.domains.is_empty() && !self.is_on_allowed_domain(url) {
            return Err(format!(
                "{} is not among the allowed domains",
                url.host_str().unwrap_or_default()
            ));
        }
        Ok(())
    }

    /// Checks the URL of one of a card's interfaces. `card` is where the card was fetched from, or
    /// `None` if it was given as a document.
    pub(crate) fn check_interface(
        &self,
        interface: &Url,
        card: Option<&Url>,
    ) -> Result<(), String> {
        self.check_address(interface)?;
        if self.same_origin && card.is_none_or(|card| card.origin() != interface.origin()) {
            return Err(
                "it is not at the card's own origin, which alone may have the credential".into()
            );
        }
        let same_host = |card: &Url| {
            card.host() == interface.host() || is_loopback(card) && is_loopback(interface)
        };
        if self.domains.is_empty() && !card.is_none_or(same_host) {
            let host = interface.host_str().unwrap_or_default();
            return Err(format!(
                "it is on {host}, which is not the card's own host; allow both domains to use it"
            ));
        }
        Ok(())
    }

    /// Decides where to get a card's keys. `card_url` is where the card was found, and `hints` are
    /// the `jku` headers of its signatures.
    pub(crate) fn key_source(&self, card_url: Option<&Url>, hints: &[String]) -> Result<KeySource> {
        if let Some(pinned) = &self.pinned {
            return Ok(KeySource::Pinned(pinned.clone()));
        }
        if let Some(url) = &self.jwks_url {
            let url = Url::parse(url).map_err(|error| {
                ClientError::Setup(format!("the keys' URL is not a URL: {error}"))
            })?;
            self.check_channel(&url).map_err(ClientError::Untrusted)?;
            return Ok(KeySource::Urls(vec![url]));
        }
        let allowed = |url: &Url| {
            card_url.is_some_and(|card_url| card_url.origin() == url.origin())
                || self.is_on_allowed_domain(url) && self.check_channel(url).is_ok()
        };
        let mut urls: Vec<_> =
            hints.iter().filter_map(|hint| Url::parse(hint).ok()).filter(allowed).take(1).collect();
        let defaults = card_url
            .into_iter()
            .flat_map(|card_url| ["jwks.json", JWKS_PATH].map(|path| card_url.join(path)));
        for url in defaults.flatten() {
            if !urls.contains(&url) {
                urls.push(url);
            }
        }
        Ok(KeySource::Urls(urls))
    }

    pub(crate) fn mark_revoked(&self, keys: &KeySet) -> KeySet {
        KeySet::new(keys.keys().iter().cloned().map(|mut key| {
            if self.revoked.iter().any(|id| key["kid"] == **id) {
                key["revoked"] = true.into();
            }
            key
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn plain_http_is_for_this_machine_unless_allowed() {
        for (address, by_default) in [
            ("http://127.0.0.1:1", true),
            ("http://[::1]", true),
            ("http://a.example", false),
            ("http://localhost.a.example", false),
        ] {
            assert_eq!(
                Trust::default().check_address(&url(address)).is_ok(),
                by_default,
                "{address}"
            );
            assert!(Trust::default().allow_http().check_address(&url(address)).is_ok());
        }
    }

    #[test]
    fn an_interface_is_on_the_cards_host_or_an_allowed_domain() {
        let card = url("https://agent.a.example/.well-known/agent-card.json");
        let listed = Trust::default().allow_domain("*.a.example");
        for (interface, by_default, when_listed) in [
            ("https://agent.a.example:8443/rpc", true, true),
            ("https://api.a.example", false, true),
            ("http://agent.a.example", false, false),
            ("https://nota.example", false, false),
            ("https://agent.a.example.b.example", false, false),
            ("https://agent.a.example@b.example", false, false),
            ("http://127.0.0.1:6443", false, false),
        ] {
            let allowed =
                |trust: &Trust| trust.check_interface(&url(interface), Some(&card)).is_ok();
            assert_eq!(
                (allowed(&Trust::default()), allowed(&listed)),
                (by_default, when_listed),
                "{interface}"
            );
        }
    }

    #[test]
    fn a_jku_is_followed_only_to_the_cards_origin_or_an_allowed_domain() {
        let card_url = url("https://a.example/.well-known/agent-card.json");
        let first = |trust: Trust, hint: &str| match trust
            .key_source(Some(&card_url), &[hint.into()])
            .unwrap()
        {
            KeySource::Urls(urls) => urls[0].to_string(),
            KeySource::Pinned(_) => unreachable!("nothing is pinned"),
        };
        assert_eq!(first(Trust::default(), "https://a.example/keys"), "https://a.example/keys");
        assert_eq!(
            first(Trust::default(), "https://b.example/keys"),
            "https://a.example/.well-known/jwks.json"
        );
        assert_eq!(
            first(Trust::default().allow_domain("b.example"), "https://b.example/keys"),
            "https://b.example/keys"
        );
        assert_eq!(
            first(
                Trust::default().jwks_url("https://c.example/.well-known/jwks.json"),
                "https://a.example/keys"
            ),
            "https://c.example/.well-known/jwks.json"
        );
    }
}
