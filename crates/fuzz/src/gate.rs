//! Policies, seats, templates, masks, tools' schemas and tools' answers.

use countersign_gate::fuzz;
use countersign_protocol::json;

pub fn run(input: &[u8]) {
    fuzz::text(&String::from_utf8_lossy(input));
    if let Ok(value) = json::parse(input, crate::DEPTH) {
        fuzz::value(&value);
    }
}
