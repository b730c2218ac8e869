//! What a tool returned. Its size is checked before any of it is parsed.

use std::collections::BTreeMap;

use countersign_protocol::json::{self, Size};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Number, Value, json};

use crate::pointer;

/// The most JSON values that the gate parses out of one answer.
pub(crate) const MAX_VALUES: usize = 200_000;
/// The most of a program's output or of a response's body that the gate keeps.
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 20;
/// A result must fit in its task's one response, beside the request and the plan.
const MAX_RESULT_BYTES: usize = 4 << 20;
/// The most that `\u` escapes can multiply the length of non-ASCII text by.
const ESCAPE_GROWTH: usize = 3;

/// A tool's result, in MCP's form whatever the backend: content blocks, and perhaps structured
/// data.
#[derive(Default)]
pub struct Output {
    /// `None` if the answer is past a limit, or cannot be decoded.
    content: Option<Value>,
    structured: Option<Box<RawValue>>,
    /// The result's other members, such as `isError` and `_meta`.
    rest: Map<String, Value>,
    /// Whether the content only repeats the data, for MCP clients that show nothing else.
    repeats_data: bool,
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

fn raw(value: Option<&Value>) -> Option<Box<RawValue>> {
    to_raw_value(value?).ok()
}

impl Output {
    /// The member that is `true` in the placeholder for an answer that could not be read whole.
    pub const OVERSIZED_KEY: &str = "oversized";
    /// The member that is `true` in the value of [`reconciled`](Self::reconciled).
    pub const RECONCILED_KEY: &str = "reconciled";

    /// An answer that came, and could not be read whole.
    pub(crate) fn unreadable() -> Self {
        Self::default()
    }

    /// Reads a result. Its structured data stays text, so that a part of it can be picked however
    /// large the whole is.
    pub(crate) fn of_result(result: &RawValue) -> Self {
        let Ok(mut members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(result.get())
        else {
            return Self::unreadable();
        };
        let structured = members.remove("structuredContent").filter(|data| data.get() != "null");
        let content = members.remove("content").map_or(Some(Value::Null), parse);
        let content = content.map(|content| match content {
            Value::Array(_) => content,
            Value::Null => json!([]),
            Value::Object(_) => json!([content]),
            Value::String(text) => json!([{ "type": "text", "text": text }]),
            other => json!([{ "type": "text", "text": other.to_string() }]),
        });
        members.retain(|name, _| name != Self::OVERSIZED_KEY && name != Self::RECONCILED_KEY);
        let rest = to_raw_value(&members).ok().and_then(|rest| parse(&rest));
        let (content, rest) = match rest {
            Some(Value::Object(rest)) => (content, rest),
            _ => (None, Map::new()),
        };
        Self { content, structured: structured.map(RawValue::to_owned), rest, repeats_data: false }
    }

    /// A program's output, or a response's body. Its data is the JSON that it holds, or else its
    /// text as a string.
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        // A version such as 1.10 would not survive as a number.
        let is_data = |data: &&RawValue| match data.get().parse::<Number>() {
            Ok(number) => number.to_string() == data.get(),
            Err(_) => data.get().starts_with(['{', '[', '"', 't', 'f']),
        };
        let data = json::parse(text.as_bytes(), json::DEFAULT_MAX_DEPTH).ok().filter(is_data);
        Self {
            structured: data.map(RawValue::to_owned).or_else(|| to_raw_value(&text).ok()),
            content: Some(json!([{ "type": "text", "text": text }])),
            rest: Map::new(),
            repeats_data: true,
        }
    }

    pub(crate) fn rest_mut(&mut self) -> &mut Map<String, Value> {
        &mut self.rest
    }

    /// What stands in for an answer that was lost, once a read has shown the call's effect.
    pub fn reconciled() -> Value {
        json!({ "content": [], Self::RECONCILED_KEY: true })
    }

    pub fn from_value(mut value: Value) -> Self {
        let structured = raw(value.get("structuredContent"));
        Self { content: value.get_mut("content").map(Value::take), structured, ..Self::default() }
    }

    /// Drops all that only an MCP client has a use for.
    pub fn bare(self) -> Self {
        let content = if self.repeats_data { Some(json!([])) } else { self.content };
        Self { content, rest: Map::new(), ..self }
    }

    /// The result as JSON: `{"content": […], "structuredContent": …}`. If it is past a limit for a
    /// task, this is a placeholder with [`OVERSIZED_KEY`](Self::OVERSIZED_KEY).
    pub fn into_value(self) -> Value {
        let whole = self.into_whole().filter(|whole| whole.to_string().len() <= MAX_RESULT_BYTES);
        whole.unwrap_or_else(|| json!({ "content": [], Self::OVERSIZED_KEY: true }))
    }

    /// The result as JSON, of any length that can be parsed. `None` if it cannot be.
    pub fn into_whole(self) -> Option<Value> {
        let mut result = Value::Object(self.rest);
        result["content"] = self.content?;
        if let Some(structured) = self.structured {
            result["structuredContent"] = parse(&structured)?;
        }
        json::check_value_depth(&result, json::DEFAULT_MAX_DEPTH - 16).ok().map(|()| result)
    }

    /// All that the result says in words or data, for an error's message.
    pub fn describe(&self) -> String {
        let text = self.text();
        let is_in_text =
            |data: &Value| serde_json::from_str(&text).ok().and_then(parse).as_ref() == Some(data);
        let data = self.structured.as_deref().and_then(parse).filter(|data| !is_in_text(data));
        let data = data.map(|data| data.to_string()).unwrap_or_default();
        format!("{} {data}", text.trim()).trim().into()
    }

    /// The text of all its content blocks.
    fn text(&self) -> String {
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
    fn output_is_data_if_it_is_json_and_nothing_of_it_would_be_lost() {
        for (bytes, data) in [
            (&b"\xef\xbb\xbf{\"a\": [1]}\r\n"[..], json!({ "a": [1] })),
            (b"true\n", json!(true)),
            (b"12\n", json!(12)),
            (b"1.10\n", json!("1.10\n")),
            (b"1e999", json!("1e999")),
            (b"null", json!("null")),
            (b"{}\n{}\n", json!("{}\n{}\n")),
            (b"caf\xe9", json!("caf\u{fffd}")),
            (b"", json!("")),
        ] {
            assert_eq!(Output::of_bytes(bytes).data(), Ok(data));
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
