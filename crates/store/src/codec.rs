//! Stored values, as JSON text.

use countersign_engine::store::StoreError;
use countersign_protocol::json;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How deeply a stored value may nest. The JSON parser stops at 128 levels, and a value must still
/// be readable once it is wrapped in a response.
const MAX_DEPTH: usize = 116;

pub(crate) fn encode(value: &impl Serialize) -> Result<String, StoreError> {
    let text = json::to_string(value);
    json::check_depth(text.as_bytes(), MAX_DEPTH)
        .map_err(|error| StoreError::Unstorable(error.to_string()))?;
    Ok(text)
}

pub(crate) fn decode<T: DeserializeOwned>(text: &str) -> Result<T, StoreError> {
    // The parser's own message can quote the value, which may be a caller's data.
    serde_json::from_str(text).map_err(|error| {
        StoreError::Failed(format!("a stored value is damaged at byte {}", error.column()))
    })
}
