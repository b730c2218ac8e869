//! Posting with a Standard Webhooks signature.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_protocol::Timestamp;
use countersign_trust::http::describe;
use countersign_trust::{KeyRing, digest, webhook};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Signs and sends `body`. The delivery's id is a digest of `id_fields`, which must be the same on
/// every attempt.
pub async fn signed_post(
    request: reqwest::RequestBuilder,
    ring: &KeyRing,
    secret: Option<&webhook::SharedSecret>,
    id_fields: &[&str],
    body: String,
) -> Result<(), String> {
    let id =
        format!("msg_{}", BASE64_URL_SAFE_NO_PAD.encode(digest::fingerprint_fields(id_fields)));
    let now = Timestamp::now();
    let seconds = now.as_millis() / 1000;
    let signature = webhook::sign(&ring.webhook_keys(now), secret, &id, seconds, body.as_bytes())
        .map_err(|error| error.to_string())?;
    let request = request
        .timeout(TIMEOUT)
        .header(webhook::ID, id)
        .header(webhook::TIMESTAMP, seconds)
        .header(webhook::SIGNATURE, signature);
    let status = request.body(body).send().await.map_err(describe)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}
