//! What a tool returned. Its size is checked before any of it is parsed.

use countersign_protocol::json::{self, Size};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::pointer;

/// The most JSON values that the gate parses out of one answer.
pub(crate) const MAX_VALUES: usize = 200_000;
/// A result must fit in its task's one response, beside the request and the plan.
const MAX_RESULT_BYTES: usize = 4 << 20;
/// The most that `\u` escapes can multiply the length of non-ASCII text by.
const ESCAPE_GROWTH: usize = 3;

/// A tool's result, in MCP's form whatever the backend: content blocks, and perhaps structured
/// data.
pub struct Output {
    /// `None` if the answer is past a limit.
    content: Option<Value>,
    structured: Option<Box<RawValue>>,
}

/// Why [`Output::pick`] found nothing to return.
#[derive(Debug, PartialEq)]
pub enum PickError {
    Absent,
    TooLarge,
}

/// `None` if the text has more than [`MAX_VALUES`] values.
pub(crate) fn parse(text: &RawValue) -> Option<Value> {
    let fits = Size::of(text.get().as_bytes()).values <= MAX_VALUES;
    fits.then(|| serde_json::from_str(text.get()).ok())?
}

pub(crate) fn raw(value: Option<&Value>) -> Option<Box<RawValue>> {
    to_raw_value(value?).ok()
}

impl Output {
    /// The member that is `true` in the placeholder for an answer that was past a limit.
    pub const OVERSIZED_KEY: &str = "oversized";
    /// The member that is `true` in the value of [`reconciled`](Self::reconciled).
    pub const RECONCILED_KEY: &str = "reconciled";

    /// `content` is `None` if it was too large to parse.
    pub(crate) fn new(content: Option<Value>, structured: Option<Box<RawValue>>) -> Self {
        Self { content, structured }
    }

    /// An answer that came, and was too large to read.
    pub(crate) fn oversized() -> Self {
        Self { content: None, structured: None }
    }

    /// What stands in for an answer that was lost, once a read has shown the call's effect.
    pub fn reconciled() -> Value {
        json!({ "content": [], Self::RECONCILED_KEY: true })
    }

    pub fn from_value(mut value: Value) -> Self {
        let structured = raw(value.get("structuredContent"));
        Self { content: value.get_mut("content").map(Value::take), structured }
    }

    /// The result as JSON: `{"content": […], "structuredContent": …}`. If it is past a limit, this
    /// is a placeholder with [`OVERSIZED_KEY`](Self::OVERSIZED_KEY).
    pub fn into_value(self) -> Value {
        self.within_limits().unwrap_or_else(|| json!({ "content": [], Self::OVERSIZED_KEY: true }))
    }

    fn within_limits(self) -> Option<Value> {
        let mut result = json!({});
        result["content"] = self.content?;
        if let Some(structured) = self.structured {
            result["structuredContent"] = parse(&structured)?;
        }
        let text = result.to_string();
        let is_shallow = json::check_depth(text.as_bytes(), json::DEFAULT_MAX_DEPTH - 16).is_ok();
        (text.len() <= MAX_RESULT_BYTES && is_shallow).then_some(result)
    }

    /// The text of all its content blocks.
    pub(crate) fn text(&self) -> String {
        let blocks = self.content.iter().filter_map(Value::as_array).flatten();
        blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// The part of the result's data at a JSON Pointer, if its JSON is no longer than `max_bytes`.
    ///
    /// The data is the structured result, if there is one. Otherwise it is the text, which is
    /// parsed if it is a JSON object or array.
    pub fn pick(&self, pointer: &str, max_bytes: usize) -> Result<Value, PickError> {
        let text;
        let root = match (&self.structured, &self.content) {
            (Some(structured), _) => Some(&**structured),
            (None, None) => return Err(PickError::TooLarge),
            (None, Some(_)) => {
                text = self.text();
                let root = json::parse::<&RawValue>(text.as_bytes(), json::DEFAULT_MAX_DEPTH);
                root.ok().filter(|root| root.get().starts_with(['{', '[']))
            }
        };
        let picked = match root {
            Some(root) => {
                let part = pointer::follow(root, pointer).ok_or(PickError::Absent)?;
                let may_fit = Size::of(part.get().as_bytes()).bytes / ESCAPE_GROWTH <= max_bytes;
                may_fit.then(|| parse(part)).flatten()
            }
            None if pointer.is_empty() => Some(self.text().into()),
            None => return Err(PickError::Absent),
        };
        picked.filter(|part| part.to_string().len() <= max_bytes).ok_or(PickError::TooLarge)
    }

    /// All of the data that [`pick`](Self::pick) chooses from.
    pub fn data(&self) -> Result<Value, PickError> {
        self.pick("", usize::MAX)
    }

    /// Like [`data`](Self::data), for tools that write more text after their JSON.
    pub fn leading_json(&self) -> Option<Value> {
        match &self.structured {
            Some(structured) => parse(structured),
            None => {
                parse(serde_json::Deserializer::from_str(&self.text()).into_iter().next()?.ok()?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_part_is_picked_from_data_that_is_too_large_to_parse() {
        let data = json!({ "rows": vec![0; MAX_VALUES], "count": MAX_VALUES });
        let structured = json!({ "content": [], "structuredContent": data });
        for result in [structured, json!({ "content": [{ "text": format!("{data:#}") }] })] {
            let output = Output::from_value(result);
            assert_eq!(output.pick("/count", 10), Ok(json!(MAX_VALUES)));
            assert_eq!(output.pick("/count", 5), Err(PickError::TooLarge));
            assert_eq!(output.pick("/none", 10), Err(PickError::Absent));
            assert_eq!((output.data(), output.leading_json()), (Err(PickError::TooLarge), None));
        }
    }

    #[test]
    fn text_that_is_no_json_object_or_array_stays_text() {
        for text in ["12", "{ broken", "\"quoted\""] {
            let output = Output::from_value(json!({ "content": [{ "text": text }] }));
            assert_eq!(
                (output.data(), output.pick("/0", 9)),
                (Ok(json!(text)), Err(PickError::Absent))
            );
        }
    }
}
