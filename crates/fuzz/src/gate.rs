//! Policies, seats, templates, masks, tools' schemas and tools' answers.

use countersign_gate::fuzz;
use countersign_protocol::json;

use crate::limits::MAX_DEPTH;

pub fn run(input: &[u8]) {
    fuzz::text(&String::from_utf8_lossy(input));
    if let Ok(value) = json::parse(input, MAX_DEPTH) {
        fuzz::value(&value);
    }
}
