//! A card that has passed the trust policy.

use countersign_protocol::{AgentCard, Error, Timestamp, v03};
use countersign_trust::KeySet;
use countersign_trust::card::{self, SignatureForm};
use serde_json::Value;
use url::Url;

use crate::error::{ClientError, Result};
use crate::trust::Trust;

/// A card that has passed a [`Trust`] policy. If it is signed, it holds only what was signed.
#[derive(Clone, Debug)]
pub struct VerifiedCard {
    card: AgentCard,
    served: Value,
    signature: Option<CardSignature>,
    pub(crate) url: Option<Url>,
}

/// The signature that verified.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardSignature {
    /// The key that signed.
    pub key_id: String,
    /// Which bytes it signed.
    pub form: SignatureForm,
}

/// How a refreshed card differs from the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardChange {
    /// A skill or an extension was added, removed or changed. Extensions count because they hold
    /// the published schemas.
    pub skills: bool,
    /// The security schemes or requirements changed.
    pub security: bool,
    /// The endpoints changed.
    pub interfaces: bool,
    /// Another key signed the card, or it was unsigned before.
    pub signer: bool,
}

pub(crate) fn unusable(error: Error) -> ClientError {
    ClientError::UnusableCard(error.to_string())
}

fn parse(trusted: &Value) -> Result<AgentCard> {
    v03::card::read(trusted).map_err(unusable)
}

impl VerifiedCard {
    /// Checks a card against the policy. `card` is `served` parsed as a 1.0 card. `keys` is not
    /// read if the card is unsigned.
    pub(crate) fn verify(
        served: Value,
        card: &AgentCard,
        keys: &KeySet,
        trust: &Trust,
        url: Option<Url>,
    ) -> Result<Self> {
        if card.signatures.is_empty() {
            if trust.requires_signature() {
                return Err(ClientError::Untrusted("it is not signed".into()));
            }
            return Ok(Self { card: parse(&served)?, served, signature: None, url });
        }
        let signed = card::verify(&served, card, keys, &trust.forms, Timestamp::now())
            .map_err(|error| ClientError::Untrusted(error.to_string()))?;
        let signature = Some(CardSignature { key_id: signed.key_id, form: signed.form });
        Ok(Self { card: parse(&signed.payload)?, served, signature, url })
    }

    /// What can be trusted of the card, in the 1.0 model.
    pub fn card(&self) -> &AgentCard {
        &self.card
    }

    /// The card as it was served. It may have members that no signature covers.
    pub fn served(&self) -> &Value {
        &self.served
    }

    /// The signature that verified, or `None` for an unsigned card.
    pub fn signature(&self) -> Option<&CardSignature> {
        self.signature.as_ref()
    }

    /// Where the card was found, unless it was given as a document.
    pub fn url(&self) -> Option<&str> {
        self.url.as_ref().map(Url::as_str)
    }

    /// Whether the agent needs a credential. `None` if the card says that it does not, but the
    /// signature's form would let someone remove a requirement unnoticed.
    pub fn needs_authentication(&self) -> Option<bool> {
        let requirements = &self.card.security_requirements;
        let needed = !requirements.is_empty()
            && requirements.iter().all(|requirement| !requirement.schemes.is_empty());
        let complete = self.signature.as_ref().is_none_or(|signature| {
            matches!(signature.form, SignatureForm::Served | SignatureForm::Spec)
        });
        (needed || complete).then_some(needed)
    }

    pub(crate) fn change_from(&self, old: &Self) -> Option<CardChange> {
        let (new_card, old_card) = (&self.card, &old.card);
        let change = CardChange {
            skills: new_card.skills != old_card.skills
                || new_card.capabilities.extensions != old_card.capabilities.extensions,
            security: new_card.security_schemes != old_card.security_schemes
                || new_card.security_requirements != old_card.security_requirements,
            interfaces: new_card.supported_interfaces != old_card.supported_interfaces,
            signer: self.signature().map(|signature| &signature.key_id)
                != old.signature().map(|signature| &signature.key_id),
        };
        Some(change).filter(|change| *change != CardChange::default())
    }
}
