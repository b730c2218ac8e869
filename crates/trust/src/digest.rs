//! SHA-256 over canonical JSON (RFC 8785).

use std::borrow::Cow;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Context, SHA256};
use countersign_protocol::{Content, Message, Metadata, Part, Terms, json};
use serde::Serialize;
use serde_json::Value;

use crate::MasterKey;

/// The RFC 8785 bytes of a value.
pub fn canonical(value: &impl Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).expect("JSON with string keys has a canonical form")
}

/// A value's digest: `sha256:HEX` of its canonical bytes.
///
/// RFC 8785 rounds integers past 2^53, so two such values can share a digest.
pub fn of(value: &impl Serialize) -> String {
    of_bytes(&canonical(value))
}

/// A file's digest: `sha256:HEX` of its bytes.
pub fn of_bytes(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(sha256(bytes)))
}

/// The SHA-256 of some bytes.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref());
    hash
}

/// A 128-bit keyed hash of a message, by which a retry is recognised. It ignores the order of
/// members, and the message's terms, since a retry may compute a new deadline. Unlike [`of`], it
/// keeps large integers exact, and nobody without the key can test a guess against it.
///
/// Stores keep these, so the text that is hashed must not change.
pub fn fingerprint(message: &Message, key: &MasterKey) -> [u8; 16] {
    let is_plain = |part: &Part| part.metadata.is_empty() && part.as_data().is_none();
    let mut message = Cow::Borrowed(message);
    if !(message.metadata.is_empty() && message.parts.iter().all(is_plain)) {
        let Message { metadata, parts, .. } = message.to_mut();
        metadata.remove(Terms::URI);
        normalize_members(metadata);
        for part in parts {
            normalize_members(&mut part.metadata);
            if let Content::Data(data) = &mut part.content {
                normalize(data);
            }
        }
    }
    let mac = key.mac("fingerprint", json::to_string(&message).as_bytes());
    let mut hash = [0; 16];
    hash.copy_from_slice(&mac.as_ref()[..16]);
    hash
}

fn normalize(value: &mut Value) {
    value.sort_all_objects();
    json::whole_doubles_to_integers(value);
}

fn normalize_members(members: &mut Metadata) {
    members.sort_keys();
    members.values_mut().for_each(normalize);
}

/// A 128-bit hash of a sequence of strings, which also depends on where each one ends.
pub fn fingerprint_fields(fields: &[&str]) -> [u8; 16] {
    let mut context = Context::new(&SHA256);
    for field in fields {
        context.update(&(field.len() as u64).to_be_bytes());
        context.update(field.as_bytes());
    }
    let mut hash = [0; 16];
    hash.copy_from_slice(&context.finish().as_ref()[..16]);
    hash
}

/// Whether two secrets are equal, in time that does not depend on where they differ.
pub fn secrets_match(a: &str, b: &str) -> bool {
    verify_slices_are_equal(&sha256(a.as_bytes()), &sha256(b.as_bytes())).is_ok()
}
/// An HMAC of `value`'s canonical bytes, so that nobody without the key can test a guess against
/// it.
pub fn keyed_digest(key: &MasterKey, purpose: &str, value: &impl Serialize) -> String {
    format!("hmac-sha256:{}", hex::encode(key.mac(purpose, &canonical(value))))
}
