//! Media types.

/// The media type of HTTP+JSON bodies and push notifications.
pub const A2A_JSON: &str = "application/a2a+json";

/// A media type without its parameters.
pub fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

/// Whether a declared mode covers a media type. `application/json` covers every `+json` type.
pub fn covers(mode: &str, media_type: &str) -> bool {
    let (mode, media_type) = (essence(mode), essence(media_type));
    // Older clients write `text` for `text/*`.
    let (major, minor) = mode.split_once('/').unwrap_or((mode, "*"));
    mode.eq_ignore_ascii_case(media_type)
        || minor == "*"
            && (major == "*"
                || media_type
                    .split('/')
                    .next()
                    .is_some_and(|given| given.eq_ignore_ascii_case(major)))
        || mode.eq_ignore_ascii_case("application/json") && is_json(media_type)
}

/// Whether a `Content-Type` names JSON: `application/json`, or any type that ends in `+json`.
pub fn is_json(content_type: &str) -> bool {
    let essence = essence(content_type);
    essence.eq_ignore_ascii_case("application/json")
        || essence.rsplit_once('+').is_some_and(|(_, suffix)| suffix.eq_ignore_ascii_case("json"))
}
