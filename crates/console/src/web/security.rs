//! The middleware around every page: it refuses cross-origin forms, and adds security headers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{HOST, ORIGIN};
use http::{HeaderMap, HeaderValue};
use url::Url;

use super::console::Console;
use super::user::forged_form;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
         img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn protect(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let is_allowed =
        request.method().is_safe() || is_same_origin(request.headers(), console.handle.url());
    let mut response =
        if is_allowed { next.run(request).await } else { console.error_page(forged_form()) };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Whether a form came from the console's own origin, by `Sec-Fetch-Site` or else by `Origin`.
/// Browsers send at least one of them with every form, so a request with neither is let through.
fn is_same_origin(headers: &HeaderMap, gate_url: &str) -> bool {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(HOST.as_str()))
                || Url::parse(gate_url)
                    .is_ok_and(|url| url.origin().ascii_serialization() == origin)
        }
        (None, None) => true,
    }
}
