//! Reading the claims of a JWT.

use serde_json::Value;

/// Limits the work that an unauthenticated caller's token can cause.
const MAX_TOKEN_BYTES: usize = 32 << 10;
/// OpenID Connect's own limit on the length of a subject.
const MAX_NAME_BYTES: usize = 255;

/// A JWT's claims, with nothing checked.
pub fn unverified_claims(token: &[u8]) -> Option<Value> {
    (token.len() <= MAX_TOKEN_BYTES)
        .then(|| jsonwebtoken::dangerous::insecure_decode_claims(token).ok())?
}

/// The audiences in a token's `aud` claim.
pub fn audiences(claims: &Value) -> impl Iterator<Item = &str> {
    strings(&claims["aud"])
}

/// A string, or the strings of an array.
pub(super) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}

pub(super) fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    let found = if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) };
    found.unwrap_or(&Value::Null)
}

/// A claim that is fit to be a name: a short, non-empty string with no control characters.
pub(super) fn name_claim<'a>(claims: &'a Value, which: &str) -> Option<&'a str> {
    claim(claims, which).as_str().filter(|name| {
        (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
    })
}
