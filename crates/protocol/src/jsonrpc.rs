//! The JSON-RPC 2.0 envelope.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Error, ErrorKind, error, json};

/// A request whose parameters have not been read yet.
#[derive(Debug)]
pub struct Request<'a> {
    /// The method's name.
    pub method: String,
    /// The parameters' JSON text.
    pub params: &'a [u8],
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(default)]
    jsonrpc: Value,
    #[serde(default)]
    id: Value,
    #[serde(default)]
    method: Value,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Request<'a> {
    /// Reads a request. `id` is set as soon as it is known, so that an error response can carry it.
    pub fn parse(body: &'a [u8], max_depth: usize, id: &mut Value) -> Result<Self, Error> {
        let invalid = |problem| Err(Error::new(ErrorKind::InvalidRequest, problem));
        let is_object = json::without_bom(body).trim_ascii_start().starts_with(b"{");
        let envelope = match json::parse::<Envelope>(body, max_depth) {
            Ok(envelope) if is_object => envelope,
            Err(error) if error.kind() != ErrorKind::InvalidParams => return Err(error),
            _ => {
                return invalid(
                    "the body must be one JSON-RPC request object; batches are not supported",
                );
            }
        };
        if !matches!(envelope.id, Value::String(_) | Value::Number(_) | Value::Null) {
            return invalid("`id` must be a string or a number");
        }
        *id = envelope.id;
        if envelope.jsonrpc != "2.0" {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        let Value::String(method) = envelope.method else {
            return invalid("`method` must be a string");
        };
        Ok(Self { method, params: envelope.params.map_or(b"{}", |params| params.get().as_bytes()) })
    }
}

/// Writes a request.
pub fn request(id: u64, method: &str, params: &impl Serialize) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{}}}"#,
        json::to_string(params)
    )
}

/// Writes a successful response.
pub fn success<T: Serialize>(id: &Value, result: &T) -> String {
    #[derive(Serialize)]
    struct Success<'a, T> {
        jsonrpc: &'static str,
        id: &'a Value,
        result: &'a T,
    }
    json::to_string(&Success { jsonrpc: "2.0", id, result })
}

/// Writes an error response.
pub fn failure(id: &Value, error: &Error) -> String {
    let error =
        json!({ "code": error.kind().code(), "message": error.message(), "data": error.details() });
    json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string()
}

/// Reads the response to request `id` as its result or its error.
pub fn read_response(mut response: Value, id: u64) -> Result<Value, Error> {
    let invalid = |problem: &str| Error::new(ErrorKind::InvalidAgentResponse, problem);
    let ours = response["id"].as_f64() == Some(id as f64);
    let failure = &response["error"];
    // The id is null if the server could not read the request.
    if failure.is_object() && (ours || response["id"].is_null()) {
        let kind = ErrorKind::find(|mapping| failure["code"] == mapping.rpc)
            .unwrap_or(ErrorKind::Internal);
        let message = failure["message"].as_str().unwrap_or("the agent gave no message");
        return Err(error::received(kind, message, failure.get("data")));
    }
    if !ours {
        return Err(invalid("the agent's answer does not carry the JSON-RPC id of our request"));
    }
    response
        .get_mut("result")
        .map(Value::take)
        .ok_or_else(|| invalid("the agent's answer has neither a result nor an error"))
}
