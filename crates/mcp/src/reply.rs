//! Answering a request in its own revision: as JSON, or as a stream once there is something to say
//! before the answer.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use countersign_backend::RpcError;
use countersign_backend::mcp::wire;
use countersign_engine::store::StoreError;
use countersign_gate::display::sentence;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::escape_line_breaks;
use futures_util::future::BoxFuture;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::request::{OLDER_VERSIONS, Request, TASKS, VERSIONS};

/// How often an idle stream gets a comment, so that no proxy closes it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The results that a stateless client is told how long it may keep.
const CACHEABLE: [&str; 6] = [
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
];

pub(crate) type Outcome = Result<Value, Failure>;

pub(crate) enum Failure {
    Rpc(RpcError),
    /// The caller has no right to the call. MCP has this answered with an HTTP error.
    Refused(Error),
    /// The client has canceled the request, or its stream has no more to say.
    NoAnswer,
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        Self::Rpc(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::PermissionDenied => Self::Refused(error),
            ErrorKind::InvalidParams | ErrorKind::TaskNotFound => {
                RpcError::invalid_params(error.to_string()).into()
            }
            _ => RpcError::internal(error.to_string()).into(),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}

/// A tool's result that tells the model of a problem.
pub fn tool_error(text: impl Into<String>) -> Value {
    json!({ "content": [{ "type": "text", "text": text.into() }], "isError": true })
}

/// The gate's error as a tool's result, unless it is a refusal.
pub(crate) fn as_tool_error(error: Error) -> Outcome {
    match error.kind() {
        ErrorKind::PermissionDenied => Err(error.into()),
        _ => Ok(tool_error(sentence(&error))),
    }
}

/// The answer to `initialize` or to `server/discover`.
pub(crate) fn greeting(
    method: &str,
    params: &Value,
    server_info: Value,
    mut capabilities: Value,
    instructions: Value,
) -> Value {
    let mut result = if method == "initialize" {
        let asked = params["protocolVersion"].as_str().unwrap_or_default();
        let is_spoken = asked != wire::STATELESS
            && (VERSIONS.contains(&asked) || OLDER_VERSIONS.contains(&asked));
        let version = if is_spoken { asked } else { wire::LAST_WITH_HANDSHAKE };
        json!({ "protocolVersion": version, "serverInfo": server_info })
    } else {
        capabilities["extensions"] = json!({ TASKS: {} });
        json!({ "supportedVersions": VERSIONS, "_meta": { wire::SERVER_INFO: server_info } })
    };
    result["capabilities"] = capabilities;
    if instructions.is_string() {
        result["instructions"] = instructions;
    }
    result
}

/// What the stdio relay greets a client with while it cannot ask the gate.
pub fn greeting_without_gate(method: &str, params: &Value, is_exposed: bool) -> Value {
    let tools = if is_exposed { json!({ "listChanged": true }) } else { json!({}) };
    greeting(method, params, wire::implementation(), json!({ "tools": tools }), Value::Null)
}

/// A result with what the client's revision needs, and without what it would refuse.
pub fn in_revision(method: &str, is_stateless: bool, mut result: Value) -> Value {
    let Value::Object(members) = &mut result else { return result };
    if is_stateless {
        let is_complete = members.entry("resultType").or_insert("complete".into()) == "complete";
        // What a caller may see depends on who it is, and on a policy that can change.
        if is_complete && CACHEABLE.contains(&method) {
            members.extend([("ttlMs".into(), 0.into()), ("cacheScope".into(), "private".into())]);
        }
        return result;
    }
    // Only the stateless revision has structured results that are not objects.
    if let Some(data) = members.get("structuredContent").filter(|data| !data.is_object()) {
        let text = json!([{ "type": "text", "text": data.to_string() }]);
        members.remove("structuredContent");
        if members.get("content") == Some(&json!([])) {
            members.insert("content".into(), text);
        }
    }
    let tools =
        members.get_mut("tools").and_then(Value::as_array_mut).filter(|_| method == "tools/list");
    for tool in tools.into_iter().flatten().filter_map(Value::as_object_mut) {
        tool.retain(|name, value| name != "outputSchema" || value["type"] == "object");
    }
    result
}

/// An error under the HTTP status that its revision gives it.
pub(crate) fn error_response(
    id: &Value,
    error: RpcError,
    is_malformed: bool,
    is_stateless: bool,
) -> Response {
    let status = match error.code {
        _ if is_malformed => StatusCode::BAD_REQUEST,
        RpcError::NO_METHOD if is_stateless => StatusCode::NOT_FOUND,
        RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY if is_stateless => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    };
    (status, [(CONTENT_TYPE, "application/json")], wire::response(id, &Err(error))).into_response()
}

/// What is needed of a request to answer it.
pub(crate) struct Reply {
    id: Value,
    method: String,
    is_stateless: bool,
    can_stream: bool,
}

impl Reply {
    pub fn to(request: &Request, can_stream: bool) -> Self {
        let Request { id, method, is_stateless, .. } = request;
        Self { id: id.clone(), method: method.clone(), is_stateless: *is_stateless, can_stream }
    }

    /// Runs `work`, which sends to `said` what the client is to get before the answer. An empty
    /// message only opens the stream. `work` is dropped if the client hangs up.
    pub async fn send(
        self,
        mut work: BoxFuture<'static, Outcome>,
        mut said: mpsc::Receiver<String>,
    ) -> Result<Response, Error> {
        let (first, mut done) = tokio::select! {
            biased;
            outcome = &mut work => (said.try_recv().ok(), Some(outcome)),
            Some(first) = said.recv() => (Some(first), None),
        };
        let is_silent = matches!(done, Some(Err(Failure::NoAnswer))) && self.can_stream;
        if let Some(outcome) = done.take_if(|_| first.is_none() && !is_silent) {
            return self.as_json(outcome);
        }
        let events = async_stream::stream! {
            yield event(first.unwrap_or_default());
            while done.is_none() {
                tokio::select! {
                    Some(message) = said.recv() => yield event(message),
                    outcome = &mut work => done = Some(outcome),
                    () = tokio::time::sleep(KEEP_ALIVE) => yield event(String::new()),
                }
            }
            while let Ok(message) = said.try_recv() {
                yield event(message);
            }
            if let Some(answer) = done.and_then(|outcome| self.answer(outcome)) {
                yield event(wire::response(&self.id, &answer));
            }
        };
        let headers = [(CONTENT_TYPE, wire::EVENT_STREAM), (CACHE_CONTROL, "no-store")];
        Ok((headers, [("x-accel-buffering", "no")], Body::from_stream(events)).into_response())
    }

    fn as_json(&self, outcome: Outcome) -> Result<Response, Error> {
        if let Err(Failure::Refused(error)) = outcome {
            return Err(error);
        }
        let canceled = || Err(RpcError::internal("the request was canceled"));
        Ok(match self.answer(outcome).unwrap_or_else(canceled) {
            Err(error) => error_response(&self.id, error, false, self.is_stateless),
            result => ([(CONTENT_TYPE, "application/json")], wire::response(&self.id, &result))
                .into_response(),
        })
    }

    fn answer(&self, outcome: Outcome) -> Option<Result<Value, RpcError>> {
        Some(match outcome {
            Ok(result) => Ok(in_revision(&self.method, self.is_stateless, result)),
            Err(Failure::Rpc(error))
                if self.is_stateless && error.code == RpcError::NO_RESOURCE =>
            {
                Err(RpcError { code: RpcError::INVALID_PARAMS, ..error })
            }
            Err(Failure::Rpc(error)) => Err(error),
            Err(Failure::Refused(error)) => {
                Err(RpcError::new(RpcError::INVALID_REQUEST, error.to_string()))
            }
            Err(Failure::NoAnswer) => return None,
        })
    }
}

/// A message as a server-sent event. An empty one is a comment.
fn event(message: String) -> Result<String, Infallible> {
    Ok(match &*message {
        "" => ":\n\n".into(),
        _ => format!("event: message\ndata: {}\n\n", escape_line_breaks(message)),
    })
}
