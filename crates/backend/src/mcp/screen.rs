//! Screens each message from an MCP server before rmcp parses it, to bound memory use. No I/O.
//!
//! rmcp builds a tree of whatever it reads, and copies it several times. So a tool's result of many
//! small values is passed through rmcp as one string, from which the gate later parses only what it
//! needs.

use countersign_protocol::json::Size;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::output::MAX_VALUES;

/// The longest message that is read at all.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A result with more values than this is left unparsed.
const MAX_PARSED_VALUES: usize = 10_000;
/// Marks, in a result's `_meta`, that its one text block is the real result.
pub(super) const UNPARSED: &str = "countersign/unparsed";
/// The message of the error that stands in for an answer past a limit.
pub(super) const OVERSIZED: &str = "the answer is too large for the gate to read";

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Id>,
    method: Option<IgnoredAny>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<ErrorWithoutData>,
}

/// A JSON-RPC error without its `data`, which the gate does not use.
#[derive(Deserialize, Serialize)]
struct ErrorWithoutData {
    code: i64,
    message: String,
}

/// A request's id. The gate sends numbers, and some servers return them as strings.
type Id = rmcp::model::NumberOrString;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultKind {
    content: Option<IgnoredAny>,
    structured_content: Option<IgnoredAny>,
}

/// What to hand to rmcp in place of this message. `None` drops it.
pub(super) fn screen(message: String) -> Option<String> {
    let values = Size::of(message.as_bytes()).values;
    if values <= MAX_PARSED_VALUES {
        return Some(message);
    }
    let Envelope { id, method, result, error } = serde_json::from_str(&message).ok()?;
    let is_tool_result = |result: &&RawValue| {
        serde_json::from_str::<ResultKind>(result.get())
            .is_ok_and(|kind| kind.content.or(kind.structured_content).is_some())
    };
    match (id.filter(|_| method.is_none()), result.filter(is_tool_result)) {
        (Some(id), Some(result)) => {
            let content = json!([{ "type": "text", "text": result.get() }]);
            let result = json!({ "content": content, "_meta": { UNPARSED: true } });
            Some(json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string())
        }
        (Some(id), None) if error.is_some() => {
            Some(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string())
        }
        _ if values <= MAX_VALUES => Some(message),
        (id, _) => id.map(|id| oversized(&id).to_string()),
    }
}

/// The answer that stands in for one past a limit.
pub(super) fn oversized(id: &Id) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32603, "message": OVERSIZED } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screened(message: &Value) -> Option<Value> {
        screen(message.to_string()).map(|text| serde_json::from_str(&text).unwrap())
    }

    #[test]
    fn a_result_of_many_values_becomes_one_string_and_a_long_text_stays() {
        let result = json!({ "structuredContent": { "rows": vec![0; MAX_PARSED_VALUES] } });
        let wrapped = screened(&json!({ "result": result, "id": 7 })).unwrap();
        assert_eq!(
            (&wrapped["id"], &wrapped["result"]["content"][0]["text"]),
            (&json!(7), &json!(result.to_string()))
        );
        let text =
            json!({ "id": 7, "result": { "content": [{ "text": "[{,".repeat(MAX_VALUES) }] } });
        assert_eq!(screened(&text), Some(text));
    }

    #[test]
    fn any_other_message_past_the_limit_is_cut_down_or_dropped() {
        let (many, too_many) = (vec![0; MAX_PARSED_VALUES], vec![0; MAX_VALUES]);
        let listing = json!({ "id": 7, "result": { "tools": many } });
        assert_eq!(screened(&listing), Some(listing));
        let listing = json!({ "id": 7, "result": { "tools": too_many } });
        assert_eq!(screened(&listing), Some(oversized(&Id::Number(7))));
        let error = json!({ "id": 7, "error": { "code": 1, "message": "no", "data": too_many } });
        assert_eq!(screened(&error).unwrap()["error"], json!({ "code": 1, "message": "no" }));
        assert_eq!(screened(&json!({ "id": 7, "method": "ping", "params": too_many })), None);
    }
}
