//! `/mcp/NAME`, with a stand-in server and a client of our own. `real/exposed.rs` has the real
//! ones.

mod crossing;
mod reads;
mod relay;
mod seeing;
pub mod tasks;
mod waiting;

use serde_json::{Value, json};

fn call(tool: &str, arguments: Value) -> Value {
    json!({ "name": tool, "arguments": arguments })
}

#[track_caller]
fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// What the gate's own tool error says of a request: its reason code, and whether it ran.
fn standing(result: &Value) -> (&str, &str) {
    let said = |name| result["_meta"]["countersign/task"][name].as_str().unwrap_or_default();
    assert_eq!(result["isError"], true, "{result}");
    (said("reason"), said("ran"))
}
