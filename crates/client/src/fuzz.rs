//! The client's own parsers, with what must hold for any input.

use std::path::{Component, Path};

use crate::files::safe_name;
use crate::transport::response::EventMeter;

/// Panics if a parser does something wrong with this text.
pub fn text(text: &str) {
    let name = safe_name(text);
    assert!(matches!(
        Path::new(&name).components().collect::<Vec<_>>()[..],
        [Component::Normal(_)]
    ));
    assert!(!name.starts_with(['.', '-']) && !name.contains(char::is_control));

    let mut meter = EventMeter::default();
    let in_pieces = text.as_bytes().chunks(3).map(|it| meter.largest_with(it)).max();
    assert_eq!(in_pieces.unwrap_or(0), EventMeter::default().largest_with(text.as_bytes()));
    let _ = crate::with_scheme(text);
}
