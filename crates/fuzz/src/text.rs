//! Routes, headers, times, URLs, signatures, keys and file names.

use countersign_protocol::{Timestamp, TraceContext, Version, media, rest};
use countersign_trust::{KeySet, MasterKey, SigningKey, WebhookPolicy, statement, webhook};

pub fn run(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    for method in ["GET", "POST", "DELETE"] {
        let _ = rest::Route::find(method, first).and_then(|it| it.call(rest, b"", crate::DEPTH));
    }
    if let Some(trace) = TraceContext::parse(first, Some(rest)) {
        assert_eq!(trace.trace_id().len(), 32);
        assert!(trace.headers().all(|(_, value)| axum::http::HeaderValue::from_str(value).is_ok()));
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    let _ = (
        Version::from_name(text),
        media::covers(first, rest),
        countersign_trust::check_webhook_url(&WebhookPolicy::default(), text),
    );
    let keys = KeySet::from_json(rest.as_bytes()).unwrap_or_default();
    assert!(statement::verify(first, "receipt", &keys).is_err());
    webhook::verify(&keys, first, "id", 0, b"", Timestamp::default());
    let _ = (text.parse::<MasterKey>(), SigningKey::from_pem(input));
    // These would have it read whatever file the input names.
    if !text.contains('%') && !text.contains("cert") && !text.contains("verify") {
        let _ = countersign_store::check_postgres_url(text);
    }
    countersign_client::fuzz::text(text);
}
