//! The card, derived from what is served, and signed with today's keys.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use countersign_engine::Definition;
use countersign_protocol::{
    AgentCard, AgentExtension, AgentInterface, AgentSkill, Binding, Error, ErrorKind, JWKS_PATH,
    SecurityRequirement, SecurityScheme, Terms, Timestamp, Version, json, schemas, v03,
};
use countersign_trust::{KeyRing, card, digest};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use crate::keys::Keys;

pub(crate) struct Cards {
    /// The card with every skill, unlisted ones too.
    pub whole: AgentCard,
    /// The public card, unsigned.
    card: AgentCard,
    jwks_url: String,
    keys: Arc<Keys>,
    cache: Mutex<Vec<Arc<Published>>>,
}

/// The public card as one version's clients get it.
pub(crate) struct Published {
    pub body: Bytes,
    pub etag: String,
    /// An HTTP date.
    pub signed_at: String,
    version: Version,
    ring: Arc<KeyRing>,
    until: Option<Timestamp>,
}

impl Cards {
    pub fn new(
        agent: &Definition,
        url: &Url,
        schemes: Vec<(String, SecurityScheme)>,
        keys: Arc<Keys>,
    ) -> Self {
        let base = url.as_str().trim_end_matches('/');
        let mut card = agent.card.clone();
        card.supported_interfaces = interfaces(url);
        card.capabilities.streaming = Some(true);
        card.capabilities.push_notifications = Some(true);
        card.capabilities.extended_agent_card =
            (agent.extend_card.is_some() || !agent.restrictions.is_empty()).then_some(true);
        let terms = "A caller may set a task's correlation id, deadline and budget";
        card.capabilities.extensions.push(AgentExtension::new(Terms::URI, terms));
        let any_scheme = |scope: Option<&String>| {
            schemes.iter().map(|(name, _)| SecurityRequirement::new(name, scope.cloned())).collect()
        };
        card.security_requirements = any_scheme(None);
        for skill in &mut card.skills {
            if let Some(restriction) = agent.restrictions.get(&skill.id) {
                skill.security_requirements = any_scheme(Some(&restriction.scope));
            }
        }
        card.security_schemes.extend(schemes);
        let mut whole = card.clone();
        schemas::retain_skills(&mut card, |id| {
            agent.restrictions.get(id).is_none_or(|it| it.listed)
        });
        for card in [&mut card, &mut whole].into_iter().filter(|it| it.skills.is_empty()) {
            card.skills.push(AgentSkill::new(&card.name, &card.description));
        }
        Self { whole, card, jwks_url: format!("{base}{JWKS_PATH}"), keys, cache: Mutex::default() }
    }

    pub fn public(&self, version: Version) -> Result<Arc<Published>, Error> {
        let (ring, now) = (self.keys.ring(), Timestamp::now());
        let mut cache = self.cache.lock();
        cache.retain(|it| Arc::ptr_eq(&it.ring, &ring) && it.until.is_none_or(|until| now < until));
        if let Some(published) = cache.iter().find(|it| it.version == version) {
            return Ok(published.clone());
        }
        let body = Bytes::from(self.sign(&self.card, version)?.to_string());
        let etag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&digest::sha256(&body)[..16]));
        let signed_at = httpdate::fmt_http_date(now.into());
        let published = Arc::new(Published {
            body,
            etag,
            signed_at,
            version,
            until: ring.next_expiry(now),
            ring,
        });
        cache.push(published.clone());
        Ok(published)
    }

    pub fn sign(&self, card: &AgentCard, version: Version) -> Result<Value, Error> {
        let mut served =
            if version == Version::V0_3 { v03::card::combined(card) } else { json::to_value(card) };
        card::sign(
            &mut served,
            &self.keys.ring().card_keys(Timestamp::now()),
            Some(&self.jwks_url),
        )
        .map_err(|error| {
            Error::new(ErrorKind::Internal, format!("the card could not be signed: {error}"))
        })?;
        Ok(served)
    }
}

fn interfaces(url: &Url) -> Vec<AgentInterface> {
    let rest = format!("{}{}", url.as_str().trim_end_matches('/'), crate::binding::rest::PATH);
    let mut interfaces = vec![
        AgentInterface::new(url.as_str(), Binding::JsonRpc, Version::V1_0),
        AgentInterface::new(rest, Binding::Rest, Version::V1_0),
    ];
    // A gRPC address has no path, so an agent below one cannot be reached that way.
    if let (true, "/", Some(host), Some(port)) =
        (cfg!(feature = "grpc"), url.path(), url.host_str(), url.port_or_known_default())
    {
        interfaces.push(AgentInterface::new(
            format!("{host}:{port}"),
            Binding::Grpc,
            Version::V1_0,
        ));
    }
    interfaces.push(AgentInterface::new(url.as_str(), Binding::JsonRpc, Version::V0_3));
    interfaces
}
