//! The card and the keys, which anyone may read.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use countersign_protocol::{Version, header, json};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use http::request::Parts;

use super::headers::{header_text, stated_version};
use super::response::JSON;
use crate::service::Service;

/// Short, so that a revoked key or a withdrawn skill is soon noticed.
const CARD_CACHE_CONTROL: &str = "max-age=60";

pub(super) async fn card(State(service): State<Arc<Service>>, request: Parts) -> Response {
    // A request for an unknown version is not refused, because the card is how a client learns
    // which versions are supported.
    let unstated = if service.combined_card { Version::V0_3 } else { Version::V1_0 };
    let version = stated_version(&request).ok().flatten().unwrap_or(unstated);
    let card = match service.cards.public(version) {
        Ok(card) => card,
        Err(error) => {
            return (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response();
        }
    };
    let headers = [
        (CACHE_CONTROL, CARD_CACHE_CONTROL),
        (VARY, header::VERSION),
        (ETAG, &card.etag),
        (LAST_MODIFIED, &card.signed_at),
    ];
    if header_text(&request.headers, IF_NONE_MATCH)
        .is_some_and(|tags| tags == "*" || tags.contains(&card.etag))
    {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, [(CONTENT_TYPE, JSON)], card.body.clone()).into_response()
}

pub(super) async fn keys(State(service): State<Arc<Service>>) -> Response {
    // Forbid caching, since a cached set could lack the key that has just signed a card.
    let headers = [(CONTENT_TYPE, JSON), (CACHE_CONTROL, "no-cache")];
    (headers, json::to_string(&service.keys.latest().await.public_keys())).into_response()
}
