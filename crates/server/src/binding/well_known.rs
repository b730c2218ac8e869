//! The card and the keys, which anyone may read.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use countersign_protocol::{Version, header, json};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use http::request::Parts;

use super::{JSON, header_text, stated_version};
use crate::service::Service;

/// Short, so that a revoked key or a withdrawn skill is soon noticed.
const CACHE: &str = "max-age=60";

pub(super) async fn card(State(service): State<Arc<Service>>, request: Parts) -> Response {
    // A client of an unknown version gets the card too: that is where it learns what we speak.
    let unstated = if service.combined_card { Version::V0_3 } else { Version::V1_0 };
    let version = stated_version(&request).ok().flatten().unwrap_or(unstated);
    let card = match service.cards.public(version) {
        Ok(card) => card,
        Err(error) => {
            return (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response();
        }
    };
    let headers = [
        (CACHE_CONTROL, CACHE),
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
    // A cached set could lack the key that has just signed a card.
    let headers = [(CONTENT_TYPE, JSON), (CACHE_CONTROL, "no-cache")];
    (headers, json::to_string(&service.keys.latest().await.public_keys())).into_response()
}
