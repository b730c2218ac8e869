//! The agent's cards, derived from what the server offers and signed with the current keys.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use countersign_engine::Definition;
use countersign_protocol::{
    AgentCard, AgentExtension, AgentSkill, DEDUPLICATION_URI, Error, ErrorKind, JWKS_PATH,
    SecurityRequirement, SecurityScheme, Terms, Timestamp, Version, json, schemas, v03,
};
use countersign_trust::{KeyRing, card, digest};
use parking_lot::Mutex;
use serde_json::Value;

use crate::interfaces::Interfaces;
use crate::keys::Keys;

pub(crate) struct Cards {
    /// The card with every skill, unlisted ones too.
    pub full: AgentCard,
    /// The public card, unsigned.
    card: AgentCard,
    jwks_url: String,
    keys: Arc<Keys>,
    cache: Mutex<Vec<Arc<SignedCard>>>,
}

/// The public card, signed and serialized for one version of A2A.
pub(crate) struct SignedCard {
    pub body: Bytes,
    pub etag: String,
    /// An HTTP date.
    pub signed_at: String,
    version: Version,
    ring: Arc<KeyRing>,
    /// When the next key in `ring` expires, after which the card must be signed again.
    valid_until: Option<Timestamp>,
}

impl Cards {
    pub fn new(
        agent: &Definition,
        interfaces: &Interfaces,
        schemes: Vec<(String, SecurityScheme)>,
        keys: Arc<Keys>,
    ) -> Self {
        let base = interfaces.base();
        let mut card = agent.card.clone();
        card.supported_interfaces = interfaces.list();
        card.capabilities.streaming = Some(true);
        card.capabilities.push_notifications = Some(true);
        card.capabilities.extended_agent_card =
            (agent.extend_card.is_some() || !agent.restrictions.is_empty()).then_some(true);
        let terms = "A caller may set a task's correlation id, deadline and budget";
        card.capabilities.extensions.push(AgentExtension::new(Terms::URI, terms));
        if agent.deduplicate {
            let promise = "A caller's repeated messageId gets its first task, and runs nothing";
            card.capabilities.extensions.push(AgentExtension::new(DEDUPLICATION_URI, promise));
        }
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
        let mut full = card.clone();
        schemas::retain_skills(&mut card, |id| {
            agent.restrictions.get(id).is_none_or(|restriction| restriction.listed)
        });
        for card in [&mut card, &mut full].into_iter().filter(|card| card.skills.is_empty()) {
            card.skills.push(AgentSkill::new(&card.name, &card.description));
        }
        Self { full, card, jwks_url: format!("{base}{JWKS_PATH}"), keys, cache: Mutex::default() }
    }

    /// The signed public card. It is cached until the keys change or one of them expires.
    pub fn public(&self, version: Version) -> Result<Arc<SignedCard>, Error> {
        let ring = self.keys.ring();
        let now = Timestamp::now();
        let mut cache = self.cache.lock();
        cache.retain(|cached| {
            Arc::ptr_eq(&cached.ring, &ring) && cached.valid_until.is_none_or(|until| now < until)
        });
        if let Some(signed) = cache.iter().find(|cached| cached.version == version) {
            return Ok(signed.clone());
        }
        let body = Bytes::from(self.sign(&self.card, version)?.to_string());
        let etag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&digest::sha256(&body)[..16]));
        let signed_at = httpdate::fmt_http_date(now.into());
        let signed = Arc::new(SignedCard {
            body,
            etag,
            signed_at,
            version,
            valid_until: ring.next_expiry(now),
            ring,
        });
        cache.push(signed.clone());
        Ok(signed)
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
