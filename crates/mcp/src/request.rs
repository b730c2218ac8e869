//! Reading a client's JSON-RPC message, of any revision. No I/O.

use countersign_backend::mcp::wire;
use countersign_backend::{RpcError, Wants};
use countersign_protocol::{TraceContext, json};
use http::HeaderMap;
use serde_json::{Value, json};

use crate::session;

/// The revisions that the gate speaks, oldest first.
pub(crate) const VERSIONS: [&str; 3] = ["2025-06-18", wire::LAST_WITH_HANDSHAKE, wire::STATELESS];
/// Clients of these are served as those of 2025-06-18 are, so they cannot send batches.
pub(crate) const OLDER_VERSIONS: [&str; 2] = ["2024-11-05", "2025-03-26"];
pub(crate) const TASKS: &str = "io.modelcontextprotocol/tasks";

pub(crate) enum Message {
    Request(Request),
    Notification {
        method: String,
        params: Value,
    },
    /// The answer to a request for sampling or elicitation.
    Response {
        id: Value,
        answer: Result<Value, RpcError>,
    },
}

#[derive(Default)]
pub(crate) struct Request {
    pub id: Value,
    pub method: String,
    /// An object.
    pub params: Value,
    pub is_stateless: bool,
    /// Empty if it has none.
    pub session_id: String,
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Message {
    /// The error comes with the id to answer under.
    pub fn read(body: &[u8], headers: &HeaderMap) -> Result<Self, Box<(Value, RpcError)>> {
        let invalid =
            |id: &Value, why| Box::new((id.clone(), RpcError::new(RpcError::INVALID_REQUEST, why)));
        let mut message: Value =
            serde_json::from_slice(json::without_bom(body)).map_err(|error| {
                (Value::Null, RpcError::new(RpcError::PARSE, format!("not valid JSON: {error}")))
            })?;
        if !message.is_object() {
            return Err(invalid(&Value::Null, "a message is one JSON object, and not a batch"));
        }
        let [id, method, params] = ["id", "method", "params"].map(|name| message[name].take());
        let params = if params.is_null() { json!({}) } else { params };
        let has_id = id.is_string() || id.is_number();
        let method = match method {
            Value::String(method) if params.is_object() && (has_id || id.is_null()) => method,
            Value::Null if has_id => {
                let answer = match message.get("error") {
                    Some(error) => {
                        Err(json::from_value(error).unwrap_or(RpcError::internal("it failed")))
                    }
                    None => Ok(message["result"].take()),
                };
                return Ok(Self::Response { id, answer });
            }
            _ => {
                return Err(invalid(
                    &id,
                    "a request has a `method`, an `id`, and an object of `params`",
                ));
            }
        };
        if !has_id {
            return Ok(Self::Notification { method, params });
        }
        let session_id = header(headers, wire::SESSION_HEADER).unwrap_or_default().into();
        let mut request = Request { id, method, params, is_stateless: false, session_id };
        match request.check_revision(headers) {
            Ok(()) => Ok(Self::Request(request)),
            Err(error) => Err((request.id, error).into()),
        }
    }
}

impl Request {
    /// Finds out whether it is stateless. If so, its headers must agree with its body, since a
    /// proxy may have routed or judged it by them.
    fn check_revision(&mut self, headers: &HeaderMap) -> Result<(), RpcError> {
        let (in_header, in_body) =
            (header(headers, wire::VERSION_HEADER), self.meta(wire::VERSION).as_str());
        let is_known =
            |version: &&str| VERSIONS.contains(version) || OLDER_VERSIONS.contains(version);
        if self.method == "initialize" {
            return Ok(());
        }
        if let Some(unknown) = in_body.or(in_header).filter(|version| !is_known(version)) {
            let problem = "the gate does not speak this revision of MCP";
            let data = json!({ "supported": VERSIONS, "requested": unknown });
            return Err(RpcError { data, ..RpcError::new(RpcError::UNSUPPORTED_VERSION, problem) });
        }
        let mismatch = |name: &str| {
            let problem = format!("the header {name} is missing, or differs from the body");
            Err(RpcError::new(RpcError::HEADER_MISMATCH, problem))
        };
        match (in_header == Some(wire::STATELESS), in_body == Some(wire::STATELESS)) {
            (false, false) => return Ok(()),
            (true, _) if in_body.is_none() || !self.meta(wire::CAPABILITIES).is_object() => {
                let (version, capabilities) = (wire::VERSION, wire::CAPABILITIES);
                return Err(RpcError::invalid_params(format!(
                    "`_meta` needs {version} and {capabilities}"
                )));
            }
            (true, true) => self.is_stateless = true,
            _ => return mismatch(wire::VERSION_HEADER),
        }
        for (name, expected) in &wire::routing_headers(&self.method, &self.params) {
            if headers.get(name).and_then(wire::decode) != wire::decode(expected) {
                return mismatch(name.as_str());
            }
        }
        Ok(())
    }

    pub fn meta(&self, key: &str) -> &Value {
        &self.params["_meta"][key]
    }

    /// A parameter that must be a string.
    pub fn text(&self, name: &str) -> Result<&str, RpcError> {
        let text = self.params[name].as_str();
        text.ok_or_else(|| RpcError::invalid_params(format!("`{name}` must be a string")))
    }

    /// A tool call's arguments.
    pub fn arguments(&self) -> Result<Value, RpcError> {
        match &self.params["arguments"] {
            Value::Null => Ok(json!({})),
            arguments @ Value::Object(_) => Ok(arguments.clone()),
            _ => Err(RpcError::invalid_params("`arguments` must be an object")),
        }
    }

    /// What the caller wants the approver to know.
    pub fn reason(&self) -> Option<String> {
        ["countersign/reason", "reason"]
            .iter()
            .find_map(|key| self.meta(key).as_str())
            .map(Into::into)
    }

    pub fn trace(&self) -> Option<TraceContext> {
        TraceContext::parse(self.meta("traceparent").as_str()?, self.meta("tracestate").as_str())
    }

    pub fn takes_tasks(&self) -> bool {
        self.is_stateless && self.meta(wire::CAPABILITIES)["extensions"][TASKS].is_object()
    }

    /// What its client takes while it is served. `can_stream` is whether it takes server-sent
    /// events.
    pub fn wants(&self, can_stream: bool) -> Wants {
        let takes = match self.is_stateless {
            true => session::takes(self.meta(wire::CAPABILITIES)),
            false if can_stream => session::taken_in(&self.session_id),
            false => Wants::default(),
        };
        Wants {
            progress: can_stream && !self.meta("progressToken").is_null(),
            logs: can_stream && (!self.is_stateless || !self.meta(wire::LOG_LEVEL).is_null()),
            ..takes
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateless_request_is_refused_unless_its_headers_and_body_agree() {
        let stateless = |version: &str| json!({ wire::VERSION: version, wire::CAPABILITIES: {} });
        let (new, call) = (wire::STATELESS, "tools/call");
        for (meta, headers, expected) in [
            (stateless(new), [new, call, "=?base64?YQ==?="], Ok(true)),
            (Value::Null, ["2025-03-26", "", ""], Ok(false)),
            (stateless(new), [new, call, "b"], Err(RpcError::HEADER_MISMATCH)),
            (stateless(new), [new, "ping", "a"], Err(RpcError::HEADER_MISMATCH)),
            (stateless(new), ["2025-11-25", call, "a"], Err(RpcError::HEADER_MISMATCH)),
            (Value::Null, [new, call, "a"], Err(RpcError::INVALID_PARAMS)),
            (
                stateless("2099-01-01"),
                ["2099-01-01", call, "a"],
                Err(RpcError::UNSUPPORTED_VERSION),
            ),
        ] {
            let body = wire::request(&json!(1), call, &json!({ "name": "a", "_meta": meta }));
            let names = [wire::VERSION_HEADER, "mcp-method", "mcp-name"].into_iter();
            let pairs = names
                .zip(headers)
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let read = match Message::read(body.as_bytes(), &pairs.collect()) {
                Ok(Message::Request(request)) => Ok(request.is_stateless),
                Ok(_) => panic!("it is a request"),
                Err(refusal) => Err(refusal.1.code),
            };
            assert_eq!(read, expected, "{headers:?}");
        }
    }
}
