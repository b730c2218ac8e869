//! SHA-256 over canonical JSON (RFC 8785).

use aws_lc_rs::digest::{Context, SHA256};
use serde::Serialize;
use serde_json::Value;

use crate::MasterKey;

/// The RFC 8785 bytes of a value.
pub fn canonical(value: &impl Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).expect("JSON with string keys has a canonical form")
}

/// Names a value as `sha256:HEX` of its canonical bytes.
///
/// RFC 8785 rounds integers past 2^53, so two such values can share a name.
pub fn of(value: &impl Serialize) -> String {
    format!("sha256:{}", hex::encode(sha256(&canonical(value))))
}

/// The SHA-256 of some bytes.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref());
    hash
}

/// 128 bits that tell JSON values apart, whatever the order of their members. Unlike [`of`], it
/// keeps large integers exact, and nobody without the key can test a guess against it.
pub fn fingerprint(mut value: Value, key: &MasterKey) -> [u8; 16] {
    value.sort_all_objects();
    countersign_protocol::json::whole_doubles_to_integers(&mut value);
    let mut hash = [0; 16];
    hash.copy_from_slice(&key.mac("fingerprint", value.to_string().as_bytes()).as_ref()[..16]);
    hash
}

/// 128 bits that tell sequences of strings apart.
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
    aws_lc_rs::constant_time::verify_slices_are_equal(&sha256(a.as_bytes()), &sha256(b.as_bytes()))
        .is_ok()
}
