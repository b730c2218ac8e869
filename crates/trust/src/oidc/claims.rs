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

/// Whether a token's `aud` claim has this audience.
pub fn is_for(claims: &Value, audience: &str) -> bool {
    strings(&claims["aud"]).any(|named| named == audience)
}

/// Whether a JWT is an ID token, which says who signed in to a client and gives no access. Few
/// providers mark that outright, so this also goes by the claims that only one of the kinds has.
/// `kind` is the header's `typ`.
pub(super) fn is_id_token(kind: Option<&str>, claims: &Value, client_id: Option<&str>) -> bool {
    let has_any = |names: &[&str]| names.iter().any(|name| claims.get(name).is_some());
    if kind.is_some_and(|kind| kind.to_ascii_lowercase().ends_with("at+jwt")) {
        return false;
    }
    // Some providers copy the nonce into access tokens, and some make the client their audience.
    let is_for_a_client = has_any(&["nonce"])
        || has_entra_form(claims)
        || client_id.is_some_and(|id| is_for(claims, id));
    claims["typ"] == "ID"
        || claims["token_use"] == "id"
        || has_any(&["at_hash", "c_hash"])
        || is_for_a_client && !has_any(&["scope", "scp", "azpacr", "appidacr"])
}

/// Whether a token has the claims that all of Entra ID's do.
pub(super) fn has_entra_form(claims: &Value) -> bool {
    ["uti", "ver"].iter().all(|name| claims.get(name).is_some())
}

/// The error completes the sentence "the token …".
pub(super) fn check_email(claims: &Value) -> Result<(), &'static str> {
    if claims["email_verified"] == false {
        return Err("has an email address that the provider has not verified");
    }
    Ok(())
}

/// Whether a token has a marker in place of this claim, as Entra ID's do past 200 groups.
pub(super) fn has_overage(claims: &Value, name: &str) -> bool {
    claim(claims, name).is_null()
        && (claims["_claim_names"].get(name).is_some()
            || name == "groups" && claims["hasgroups"] == true)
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

#[test]
fn an_id_token_is_told_from_an_access_token_in_each_providers_form() {
    use serde_json::json;

    for (kind, claims, expected) in [
        ("JWT", json!({ "aud": "gate", "nonce": "n" }), true),
        ("JWT", json!({ "aud": "gate", "at_hash": "h", "scope": "approve" }), true),
        ("JWT", json!({ "aud": "gate", "typ": "ID" }), true),
        ("JWT", json!({ "aud": "gate", "token_use": "id" }), true),
        ("JWT", json!({ "aud": ["console"], "roles": ["sre"] }), true),
        ("JWT", json!({ "aud": "gate", "uti": "u", "ver": "2.0", "roles": ["sre"] }), true),
        ("JWT", json!({ "aud": "console", "scp": "approve" }), false),
        ("JWT", json!({ "aud": "console", "azpacr": "1", "roles": ["bots"] }), false),
        ("JWT", json!({ "aud": "gate", "typ": "Bearer", "nonce": "n", "scope": "" }), false),
        ("JWT", json!({ "aud": "gate", "sub": "system:serviceaccount:a:b" }), false),
        ("at+jwt", json!({ "aud": "console" }), false),
    ] {
        assert_eq!(is_id_token(Some(kind), &claims, Some("console")), expected, "{claims}");
    }
}
