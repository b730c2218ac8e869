//! Reads one message from an MCP server, and parses no more of it than is safe. No I/O.

use countersign_protocol::json;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::RpcError;
use crate::output::parse;

/// The longest message that is read at all.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How much of each end of a broken message is searched for its id.
pub(super) const END_BYTES: usize = 256;

#[derive(Debug)]
pub(super) enum Incoming {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// `id` is unset if the answer names no request.
    RpcAnswer {
        id: Option<u64>,
        answer: RpcAnswer,
    },
}

#[derive(Debug)]
pub(super) enum RpcAnswer {
    Result(Box<RawValue>),
    Error(RpcError),
    /// It is too long, or is not JSON-RPC.
    Unreadable,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<IgnoredAny>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct LooseError<'a> {
    code: Option<i64>,
    message: Option<String>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

/// One of the gate's own ids. It sends numbers, and some servers return them as strings.
pub(super) fn own_id(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

impl Incoming {
    /// `None` for what is no message, such as a banner that a server prints.
    pub fn read(text: &[u8]) -> Option<Self> {
        let text = json::without_bom(text).trim_ascii();
        let envelope = serde_json::from_slice(text).ok().filter(|_| text.starts_with(b"{"));
        let Some(Envelope { jsonrpc, id, method, params, result, error }) = envelope else {
            return Self::salvage(text);
        };
        let id = id.and_then(parse);
        let Some(method) = method else {
            let answer = match (error, result) {
                (Some(error), _) => RpcAnswer::Error(read_error(error)),
                (None, Some(result)) => RpcAnswer::Result(result.to_owned()),
                (None, None) => RpcAnswer::Unreadable,
            };
            // Some servers log to their output in JSON, with members such as `id` and `error`.
            let is_rpc = jsonrpc.is_some() || id.is_some() && result.or(error).is_some();
            return is_rpc.then(|| Self::RpcAnswer { id: id.as_ref().and_then(own_id), answer });
        };
        let params = params.and_then(parse).unwrap_or_default();
        Some(match id {
            Some(id) => Self::Request { id, method, params },
            None => Self::Notification { method, params },
        })
    }

    /// What the two ends of a message that cannot be read whole still show: that it is an answer,
    /// and perhaps to what. Servers put the id before the result or after it.
    pub fn salvage(text: &[u8]) -> Option<Self> {
        let start = String::from_utf8_lossy(&text[..text.len().min(END_BYTES)]);
        let end = String::from_utf8_lossy(&text[text.len().saturating_sub(END_BYTES)..]);
        let place = |member| start.find(member).unwrap_or(usize::MAX);
        let (result_at, error_at) = (place("\"result\""), place("\"error\""));
        let before = start.get(..result_at.min(error_at))?;
        let before = before.trim_start().strip_prefix('{').filter(|rest| !rest.contains('{'))?;
        let after =
            end.trim_end().strip_suffix('}').and_then(|rest| rest.rsplit(['}', ']']).next());
        let id = id_among(before).or_else(|| id_among(after.filter(|rest| !rest.contains('{'))?));
        let is_rpc = id.is_some() || before.contains("\"jsonrpc\"");
        let answer = match error_at < result_at {
            true => RpcAnswer::Error(RpcError::internal("its error is too large, or is not JSON")),
            false => RpcAnswer::Unreadable,
        };
        is_rpc.then_some(Self::RpcAnswer { id, answer })
    }
}

/// The id among some members of an object.
fn id_among(members: &str) -> Option<u64> {
    let value = members.split_once("\"id\"")?.1.trim_start().strip_prefix(':')?;
    value.split(',').next()?.trim().trim_matches('"').parse().ok()
}

/// An error of any shape is still an error.
fn read_error(error: &RawValue) -> RpcError {
    match serde_json::from_str(error.get()) {
        Ok(LooseError { code, message, data }) => RpcError {
            code: code.unwrap_or(RpcError::INTERNAL),
            message: message.unwrap_or_default(),
            data: data.and_then(parse).unwrap_or_default(),
        },
        Err(_) => RpcError::internal(error.get()),
    }
}

/// The fuzz entry point.
pub fn fuzz(message: &[u8]) {
    if let Some(Incoming::RpcAnswer { answer: RpcAnswer::Result(result), .. }) =
        Incoming::read(message)
    {
        let whole = crate::Output::of_result(&result).into_value();
        assert!(whole["content"].is_array());
        crate::normal_form::normal_form(&whole["structuredContent"]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::MAX_VALUES;

    #[test]
    fn a_broken_answer_is_still_known_by_its_id_and_other_output_is_ignored() {
        for (text, expected) in [
            (&br#"{"jsonrpc":"2.0","id":7,"result":{"n":NaN,"id":8}}"#[..], Some(Some(7))),
            (br#"{"result":{"rows":[{"id":8}],"n":NaN},"jsonrpc":"2.0","id": "7"}"#, Some(Some(7))),
            (b"{\"id\":7,\"result\":{\"text\":\"\xff\"}}", Some(Some(7))),
            (br#"{"jsonrpc":"2.0","id":7,"result":{"content":[{"te"#, Some(Some(7))),
            (br#"{"jsonrpc":"2.0","id":7}"#, Some(Some(7))),
            (br#"{"jsonrpc":"2.0","result":{"rows":[{"id":8}"#, Some(None)),
            (br#"{"jsonrpc":"2.0","id":7,"method":"ping","params":{"result":NaN}}"#, None),
            (br#"{"level":"info","id":7}"#, None),
            (br#"{"level":"warn","error":"retrying"}"#, None),
            (br#"{"level":20,"req":{"jsonrpc":"2.0","id":7}}"#, None),
            (b"Server running on stdio", None),
        ] {
            let found = Incoming::read(text).map(|message| match message {
                Incoming::RpcAnswer { id, answer: RpcAnswer::Unreadable } => id,
                other => panic!("{other:?}"),
            });
            assert_eq!(found, expected, "{}", text.escape_ascii());
        }
    }

    #[test]
    fn an_error_of_any_shape_or_size_is_an_error() {
        let huge = format!(r#"{{"code":1,"message":"no","data":{:?}}}"#, vec![0; MAX_VALUES]);
        for (error, message) in [
            ("NaN", "its error is too large, or is not JSON"),
            (&*huge, "no"),
            (r#""no""#, r#""no""#),
            (r#"{"message":"no"}"#, "no"),
        ] {
            let text = format!(r#"{{"jsonrpc":"2.0","id":7,"error":{error},"result":null}}"#);
            let Some(Incoming::RpcAnswer { answer: RpcAnswer::Error(error), .. }) =
                Incoming::read(text.as_bytes())
            else {
                panic!("{message} is no error");
            };
            assert_eq!((&*error.message, error.data), (message, Value::Null));
        }
    }
}
