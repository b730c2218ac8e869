//! Routes, headers, times, URLs, signatures, keys, file names and imported values.

use axum::http::HeaderValue;
use countersign_client::fuzz;
use countersign_protocol::{Timestamp, TraceContext, Version, media, rest};
use countersign_store::check_postgres_url;
use countersign_trust::{
    KeySet, MasterKey, SigningKey, WebhookPolicy, check_webhook_url, statement, webhook,
};

use crate::limits::MAX_DEPTH;

pub fn run(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    crate::import::run(first, rest);
    for method in ["GET", "POST", "DELETE"] {
        let _ = rest::Route::find(method, first).and_then(|route| route.call(rest, b"", MAX_DEPTH));
    }
    if let Some(trace) = TraceContext::parse(first, Some(rest)) {
        assert_eq!(trace.trace_id().len(), 32);
        assert!(trace.headers().all(|(_, value)| HeaderValue::from_str(value).is_ok()));
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    let _ = (
        Version::from_name(text),
        media::covers(first, rest),
        check_webhook_url(&WebhookPolicy::default(), text),
    );
    let keys = KeySet::from_json(rest.as_bytes()).unwrap_or_default();
    assert!(statement::verify(first, "receipt", &keys).is_err());
    webhook::verify(&keys, first, "id", 0, b"", Timestamp::default());
    let _ = (text.parse::<MasterKey>(), SigningKey::from_pem(input));
    // Skip URLs with certificate options, which would read any file that the input names.
    if !text.contains('%') && !text.contains("cert") && !text.contains("verify") {
        let _ = check_postgres_url(text);
    }
    fuzz::text(text);
}
