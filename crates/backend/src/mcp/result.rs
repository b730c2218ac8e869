//! From an MCP server's result to an [`Output`].

use countersign_protocol::json;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::screen::UNPARSED;
use crate::output::{parse, raw};
use crate::{CallError, Output};

/// A result that the screen passed through rmcp as one string, because it has many values.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unparsed {
    content: Option<Box<RawValue>>,
    structured_content: Option<Box<RawValue>>,
    is_error: Option<bool>,
}

pub(super) fn output_of(result: &CallToolResult) -> Result<Output, CallError> {
    let content = Some(json::to_value(&result.content));
    let mut output = Output::new(content, raw(result.structured_content.as_ref()));
    let mut is_error = result.is_error;
    if result.meta.as_ref().is_some_and(|meta| meta.contains_key(UNPARSED)) {
        let Ok(real) = serde_json::from_str::<Unparsed>(&output.text()) else {
            return Ok(Output::oversized());
        };
        let content = real.content.map_or(Some(json!([])), |content| parse(&content));
        output = Output::new(content, real.structured_content);
        is_error = real.is_error;
    }
    if is_error == Some(true) {
        return Err(CallError::Failed(output.text().trim().into()));
    }
    Ok(output)
}
