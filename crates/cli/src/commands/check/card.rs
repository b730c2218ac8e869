//! The checks of the card itself.

use std::time::Duration;

use countersign_client::VerifiedCard;
use countersign_trust::http::{ClientTls, describe};
use http::header::{CACHE_CONTROL, ETAG};
use serde_json::json;

use super::verdict::{Verdict, fail, skip, warn};
use crate::commands::card;

pub fn required_members(card: &VerifiedCard) -> Verdict {
    let served = card.served();
    let mut missing = Vec::new();
    for name in [
        "name",
        "description",
        "version",
        "capabilities",
        "defaultInputModes",
        "defaultOutputModes",
        "skills",
    ] {
        missing
            .extend((served[name].is_null() || served[name] == json!([])).then(|| name.to_owned()));
    }
    missing
        .extend(card.card().supported_interfaces.is_empty().then(|| "supportedInterfaces".into()));
    for (index, skill) in served["skills"].as_array().into_iter().flatten().enumerate() {
        let absent =
            ["id", "name", "description", "tags"].into_iter().filter(|name| skill[name].is_null());
        missing.extend(absent.map(|name| format!("skills[{index}].{name}")));
    }
    if missing.is_empty() {
        Ok("every required member is there".into())
    } else {
        fail(format!("missing or empty: {}", missing.join(", ")))
    }
}

pub fn signature(card: &VerifiedCard) -> Verdict {
    match card.signature() {
        Some(_) => Ok(card::signature(card)),
        None => skip("the card is not signed; --require-signed makes that a failure"),
    }
}

pub async fn caching(card: &VerifiedCard, tls: &ClientTls, limit: Duration) -> Verdict {
    let Some(url) = card.url() else { return skip("the card came from a file") };
    let http = tls.builder().or_else(fail)?;
    let fetch = async { http.build()?.get(url).timeout(limit).send().await };
    let response = fetch.await.or_else(|error| fail(describe(error)))?;
    match [CACHE_CONTROL, ETAG].into_iter().find(|name| !response.headers().contains_key(name)) {
        Some(name) => warn(format!("the card has no {name} header")),
        None => Ok("the card has Cache-Control and an ETag".into()),
    }
}
