//! Protocol errors, and how each binding writes them.

use std::fmt::Display;
use std::time::Duration;

use serde_json::{Value, json};

pub(crate) const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
pub(crate) const BAD_REQUEST: &str = "type.googleapis.com/google.rpc.BadRequest";
pub(crate) const RETRY_INFO: &str = "type.googleapis.com/google.rpc.RetryInfo";
pub(crate) const DOMAIN: &str = "a2a-protocol.org";

macro_rules! kinds {
    ($(
        $(#[$doc:meta])*
        $kind:ident = $reason:literal, $rpc:literal, $http:literal, $grpc:literal;
    )*) => {
        /// What went wrong, in the same terms on every binding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        /// Each kind's codes, in the enum's order. A code that several kinds share is read as the
        /// first of them.
        pub(crate) const MAPPINGS: &[Mapping] = &[$(Mapping {
            kind: ErrorKind::$kind,
            reason: $reason,
            rpc: $rpc,
            http: $http,
            grpc: $grpc,
        },)*];
    };
}

pub(crate) struct Mapping {
    pub kind: ErrorKind,
    pub reason: &'static str,
    pub rpc: i64,
    pub http: u16,
    pub grpc: &'static str,
}

kinds! {
    /// A parameter is missing or wrong.
    InvalidParams = "INVALID_PARAMS", -32602, 400, "INVALID_ARGUMENT";
    /// The body is not JSON.
    Parse = "JSON_PARSE", -32700, 400, "INVALID_ARGUMENT";
    /// The body is not a request.
    InvalidRequest = "INVALID_REQUEST", -32600, 400, "INVALID_ARGUMENT";
    /// The agent failed.
    Internal = "INTERNAL", -32603, 500, "INTERNAL";
    /// There is no such task or push config, or it is not the caller's.
    TaskNotFound = "TASK_NOT_FOUND", -32001, 404, "NOT_FOUND";
    /// There is no such method or route.
    MethodNotFound = "METHOD_NOT_FOUND", -32601, 404, "UNIMPLEMENTED";
    /// The agent does not do this, or not in the task's present state.
    UnsupportedOperation = "UNSUPPORTED_OPERATION", -32004, 400, "FAILED_PRECONDITION";
    /// The task has ended, or has begun something that cannot be taken back.
    TaskNotCancelable = "TASK_NOT_CANCELABLE", -32002, 400, "FAILED_PRECONDITION";
    /// The agent calls no webhooks.
    PushNotificationNotSupported =
        "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400, "FAILED_PRECONDITION";
    /// The agent does not read or write that media type.
    ContentTypeNotSupported = "CONTENT_TYPE_NOT_SUPPORTED", -32005, 400, "INVALID_ARGUMENT";
    /// The agent's answer breaks the protocol.
    InvalidAgentResponse = "INVALID_AGENT_RESPONSE", -32006, 500, "INTERNAL";
    /// The agent declares an extended card and has none.
    ExtendedAgentCardNotConfigured =
        "EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, 400, "FAILED_PRECONDITION";
    /// The caller did not ask for an extension that the agent requires.
    ExtensionSupportRequired = "EXTENSION_SUPPORT_REQUIRED", -32008, 400, "FAILED_PRECONDITION";
    /// The agent does not speak that version of A2A.
    VersionNotSupported = "VERSION_NOT_SUPPORTED", -32009, 400, "FAILED_PRECONDITION";
    /// The credential is missing or wrong.
    Unauthenticated = "UNAUTHENTICATED", -31401, 401, "UNAUTHENTICATED";
    /// The caller may not do this.
    PermissionDenied = "PERMISSION_DENIED", -31403, 403, "PERMISSION_DENIED";
    /// A body or event is past a limit of size or nesting.
    TooLarge = "TOO_LARGE", -32600, 413, "RESOURCE_EXHAUSTED";
    /// The caller has sent too many requests, or has too many tasks open. See
    /// [`Error::retry_after`].
    RateLimited = "RATE_LIMITED", -31429, 429, "RESOURCE_EXHAUSTED";
    /// The agent cannot serve now. Send the same request again later.
    Unavailable = "UNAVAILABLE", -32603, 503, "UNAVAILABLE";
}

impl ErrorKind {
    pub(crate) fn mapping(self) -> &'static Mapping {
        &MAPPINGS[self as usize]
    }

    pub(crate) fn find(matches: impl Fn(&Mapping) -> bool) -> Option<Self> {
        MAPPINGS.iter().find(|mapping| matches(mapping)).map(|mapping| mapping.kind)
    }

    /// The `reason` in the error's `ErrorInfo`, such as `TASK_NOT_FOUND`.
    pub fn reason(self) -> &'static str {
        self.mapping().reason
    }

    /// The JSON-RPC error code.
    pub fn code(self) -> i64 {
        self.mapping().rpc
    }

    /// The status on the HTTP+JSON binding.
    pub fn http_status(self) -> u16 {
        self.mapping().http
    }
}

/// An error of the A2A protocol.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    details: Vec<Value>,
}

impl Error {
    /// An error of this kind. The caller reads `message`, so keep secrets out of it.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let info = json!({ "@type": ERROR_INFO, "reason": kind.reason(), "domain": DOMAIN });
        Self { kind, message: message.into(), details: vec![info] }
    }

    /// An [`ErrorKind::InvalidParams`] that names the field at fault.
    pub fn invalid_field(field: impl Display, problem: impl Display) -> Self {
        let mut error = Self::new(ErrorKind::InvalidParams, format!("{field}: {problem}"));
        let violation = json!({ "field": field.to_string(), "description": problem.to_string() });
        error.details.push(json!({ "@type": BAD_REQUEST, "fieldViolations": [violation] }));
        error
    }

    /// Tells the caller how long to wait before it tries again, in whole seconds and at least one.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.details.push(retry_info(wait));
        self
    }

    /// How long to wait before trying again, if the agent said.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self
            .details
            .iter()
            .find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'))?;
        Duration::try_from_secs_f64(seconds.parse().ok()?).ok()
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The human-readable message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The `google.rpc` details, such as `ErrorInfo` and `BadRequest`, in their JSON form.
    pub fn details(&self) -> &[Value] {
        &self.details
    }
}

pub(crate) fn retry_info(wait: Duration) -> Value {
    let seconds = wait.as_millis().div_ceil(1000).max(1);
    json!({ "@type": RETRY_INFO, "retryDelay": format!("{seconds}s") })
}

/// Reads a peer's error. `ErrorInfo.reason` decides the kind, since versions of the specification
/// disagree on status codes.
pub(crate) fn received(fallback: ErrorKind, message: &str, details: Option<&Value>) -> Error {
    let details = match details {
        Some(Value::Array(details)) => details.clone(),
        None | Some(Value::Null) => Vec::new(),
        Some(other) => vec![other.clone()],
    };
    let named = |detail: &Value| {
        ErrorKind::find(|mapping| {
            detail.get("reason").is_some_and(|reason| reason == mapping.reason)
        })
    };
    Error {
        kind: details.iter().find_map(named).unwrap_or(fallback),
        message: message.into(),
        details,
    }
}
