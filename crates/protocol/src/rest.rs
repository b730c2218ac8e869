//! The HTTP+JSON binding's routes and errors. One table serves the server and the client.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::{Call, Error, ErrorKind, Operation, error, json};

/// Each operation's method and path. A client uses an operation's first route. `:subscribe` has
/// two, because the proto says GET and the specification's text says POST.
const ROUTES: [(Operation, &str, &str); 12] = [
    (Operation::Send, "POST", "message:send"),
    (Operation::SendStreaming, "POST", "message:stream"),
    (Operation::Cancel, "POST", "tasks/{id}:cancel"),
    (Operation::Subscribe, "POST", "tasks/{id}:subscribe"),
    (Operation::Subscribe, "GET", "tasks/{id}:subscribe"),
    (Operation::GetTask, "GET", "tasks/{id}"),
    (Operation::ListTasks, "GET", "tasks"),
    (Operation::CreatePushConfig, "POST", "tasks/{taskId}/pushNotificationConfigs"),
    (Operation::ListPushConfigs, "GET", "tasks/{taskId}/pushNotificationConfigs"),
    (Operation::GetPushConfig, "GET", "tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Operation::DeletePushConfig, "DELETE", "tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Operation::GetExtendedCard, "GET", "extendedAgentCard"),
];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Splits a segment such as `{id}:cancel` into its parameter's name and its suffix. `None` if it
/// has no parameter.
fn parameter(segment: &str) -> Option<(&str, &str)> {
    segment.strip_prefix('{')?.split_once('}')
}

fn decode_segment(segment: &str) -> Option<Value> {
    Some(percent_decode_str(segment).decode_utf8().ok()?.into())
}

/// An operation, with the parameters that its path gave.
#[derive(Debug)]
pub struct Route {
    operation: Operation,
    params: Map<String, Value>,
}

impl Route {
    /// Matches a path below the interface's URL, with or without a tenant first.
    pub fn find(method: &str, path: &str) -> Result<Self, Error> {
        let path = path.trim_start_matches('/');
        let with_tenant = || {
            let (tenant, rest) = path.split_once('/')?;
            let mut route = Self::exact(method, rest)?;
            route.params.insert("tenant".into(), decode_segment(tenant)?);
            Some(route)
        };
        Self::exact(method, path)
            .or_else(with_tenant)
            .ok_or_else(|| Error::new(ErrorKind::MethodNotFound, "there is no such route"))
    }

    fn exact(method: &str, path: &str) -> Option<Self> {
        let fits = |pattern: &str| pattern.split('/').count() == path.split('/').count();
        ROUTES.iter().filter(|(_, verb, pattern)| *verb == method && fits(pattern)).find_map(
            |&(operation, _, pattern)| {
                let mut params = Map::new();
                for (expected, given) in pattern.split('/').zip(path.split('/')) {
                    match parameter(expected) {
                        Some((name, suffix)) => {
                            params
                                .insert(name.into(), decode_segment(given.strip_suffix(suffix)?)?);
                        }
                        None if expected == given => {}
                        None => return None,
                    }
                }
                Some(Self { operation, params })
            },
        )
    }

    /// Reads the call from the body, or from the query if there is none. The path overrides both.
    pub fn call(self, query: &str, body: &[u8], max_depth: usize) -> Result<Call, Error> {
        if self.params.is_empty() && !body.is_empty() {
            return self.operation.parse_call(body, max_depth);
        }
        self.call_rewritten(query, body, max_depth, |_, _| {})
    }

    /// Like [`call`](Self::call), for parameters that `rewrite` must first put in 1.0's form.
    pub(crate) fn call_rewritten(
        self,
        query: &str,
        body: &[u8],
        max_depth: usize,
        rewrite: fn(Operation, &mut Map<String, Value>),
    ) -> Result<Call, Error> {
        let mut params: Map<_, _> =
            if body.is_empty() { read_query(query)? } else { json::parse(body, max_depth)? };
        rewrite(self.operation, &mut params);
        params.remove("task_id");
        params.extend(self.params);
        self.operation.call_from_value(&params.into())
    }
}

fn read_query(query: &str) -> Result<Map<String, Value>, Error> {
    let pairs: Vec<(String, String)> =
        serde_urlencoded::from_str(query).map_err(|error| Error::invalid_field("query", error))?;
    let typed = pairs.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| {
        let is_literal = matches!(&*name, "includeArtifacts" | "include_artifacts" | "status");
        let literal = serde_json::from_str(&text.to_ascii_lowercase()).ok().filter(|_| is_literal);
        (name, literal.unwrap_or(Value::String(text)))
    });
    Ok(typed.collect())
}

/// A call as an HTTP request.
#[derive(Debug)]
pub struct Request {
    /// The HTTP method.
    pub method: &'static str,
    /// The path below the interface's URL, from its first slash.
    pub path: String,
    /// The query. Empty when there is none.
    pub query: String,
    /// The JSON body, for a POST.
    pub body: Option<String>,
}

impl Request {
    /// Writes a call.
    pub fn new(call: &Call) -> Result<Self, Error> {
        let (_, method, pattern) = ROUTES
            .into_iter()
            .find(|route| route.0 == call.operation())
            .expect("every operation has a route");
        let Value::Object(mut params) = json::to_value(call) else {
            unreachable!("every call is an object")
        };
        let body = (method == "POST").then(|| json::to_string(&params));
        let tenant = params.contains_key("tenant").then_some("{tenant}");
        let mut path = String::new();
        for segment in tenant.into_iter().chain(pattern.split('/')) {
            let Some((name, suffix)) = parameter(segment) else {
                path += &format!("/{segment}");
                continue;
            };
            // URL normalization removes these segments, which would change the route.
            let value = params
                .remove(name)
                .and_then(|value| value.as_str().map(String::from))
                .filter(|text| !matches!(&**text, "" | "." | ".."));
            let value = value
                .ok_or_else(|| Error::invalid_field(name, "it cannot be empty, `.` or `..`"))?;
            path += &format!("/{}{suffix}", utf8_percent_encode(&value, RESERVED));
        }
        let query = if body.is_none() {
            serde_urlencoded::to_string(&params)
                .map_err(|error| Error::invalid_field("query", error))?
        } else {
            String::new()
        };
        Ok(Self { method, path, query, body })
    }
}

/// Writes an error, as `google.rpc.Status`.
pub fn failure(error: &Error) -> String {
    let mapping = error.kind().mapping();
    let status = if mapping.http == 404 { "NOT_FOUND" } else { mapping.grpc };
    let failure = json!({
        "code": mapping.http,
        "status": status,
        "message": error.message(),
        "details": error.details(),
    });
    json!({ "error": failure }).to_string()
}

/// Reads a response or an event as its result or its error.
pub fn read_response(response: Value) -> Result<Value, Error> {
    let failure = &response["error"];
    if !failure.is_object() {
        return Ok(response);
    }
    let kind = ErrorKind::find(|mapping| failure["status"] == mapping.grpc).or(ErrorKind::find(
        |mapping| failure["code"] == mapping.http || failure["code"] == mapping.rpc,
    ));
    Err(error::received(
        kind.unwrap_or(ErrorKind::Internal),
        failure["message"].as_str().unwrap_or("the agent gave no message"),
        failure.get("details"),
    ))
}
