//! The fuzz target for the client's own parsers.

use std::path::{Component, Path};

use countersign_trust::http::EventMeter;

use crate::discovery::with_scheme;
use crate::files::safe_name;

/// Runs each parser on this text, and panics if one breaks its invariants.
pub fn text(text: &str) {
    let name = safe_name(text);
    assert!(matches!(
        Path::new(&name).components().collect::<Vec<_>>()[..],
        [Component::Normal(_)]
    ));
    assert!(!name.starts_with(['.', '-']) && !name.contains(char::is_control));

    let mut meter = EventMeter::default();
    let in_chunks = text.as_bytes().chunks(3).map(|chunk| meter.largest_with(chunk)).max();
    assert_eq!(in_chunks.unwrap_or(0), EventMeter::default().largest_with(text.as_bytes()));
    let _ = with_scheme(text);
}
