//! Keeping secrets out of what is shown, and erasing what was stored.
//!
//! `secrets` finds a secret by its value, in any text. `masks` finds one by its place in some JSON.

pub mod erasure;
mod masks;
mod secrets;

/// What stands in for anything that is hidden.
pub(crate) use countersign_engine::gate_api::HIDDEN;

pub(crate) use self::masks::SecretFields;
pub(crate) use self::secrets::Secrets;
