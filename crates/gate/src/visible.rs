//! Text from another party, made safe to show: it can neither steer a terminal nor hide or reorder words.

use std::fmt::Write;

/// Controls, and the characters that hide text or reorder it.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// The escapes are JSON's, so escaping JSON text leaves the same JSON.
pub fn escape(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !is_unsafe(c) || keep.contains(&c) => safe.push(c),
            '\n' => safe.push_str("\\n"),
            _ => c
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| _ = write!(safe, "\\u{unit:04x}")),
        }
    }
    safe
}

/// Indented JSON, which still has to be escaped.
pub fn pretty(value: &impl serde::Serialize) -> String {
    format!("{:#}", countersign_protocol::json::to_value(value))
}

/// Text made safe, on one line.
pub fn line(text: &str) -> String {
    escape(text, &[])
}
