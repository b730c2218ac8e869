//! How a command fails: the error envelope and exit codes of the A2A CLI specification.

use std::fmt::Display;
use std::process::ExitCode;

use countersign_client::ClientError;
use countersign_protocol::{Error, ErrorKind};
use serde_json::json;

use crate::print::{self, Format};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Words in the errors of the two usual TLS mistakes, from rustls and hyper, each with its hint.
const TLS_HINTS: [(&str, &str); 2] = [
    ("UnknownIssuer", "if its authority is a private one, name that with --cacert FILE"),
    ("invalid HTTP version", "it may serve TLS; begin its address with https://"),
];

#[derive(Debug)]
pub struct Failure {
    exit: u8,
    code: Box<str>,
    message: String,
    hint: Option<String>,
    a2a_code: Option<i64>,
    task_id: Option<Box<str>>,
    /// The command has printed its one result, so no envelope may follow it.
    after_result: bool,
}

impl Failure {
    fn new(exit: u8, code: impl Into<String>, message: impl Display) -> Self {
        Self {
            exit,
            code: code.into().into(),
            message: message.to_string(),
            hint: None,
            a2a_code: None,
            task_id: None,
            after_result: false,
        }
    }

    pub fn other(message: impl Display) -> Self {
        Self::new(1, "A2ACLI_ERR_INTERNAL", message)
    }

    /// A failure with a code that the specification does not have: `COUNTERSIGN_` and then `code`.
    pub fn with_code(code: &str, message: impl Display) -> Self {
        Self::new(1, format!("COUNTERSIGN_{code}"), message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(2, "A2ACLI_ERR_USAGE", message)
    }

    pub fn unreachable(message: impl Display) -> Self {
        Self::new(3, "A2ACLI_ERR_UNREACHABLE", message)
    }

    pub fn timed_out(message: impl Display) -> Self {
        Self::new(5, "A2ACLI_ERR_TIMEOUT", message)
    }

    /// A failure for a command that has printed its result, when that result should give a nonzero
    /// exit code: a failed check, say, or an unfinished task under `--fail`.
    pub fn after_result(message: impl Display) -> Self {
        Self { after_result: true, ..Self::other(message) }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Names the task that the command had started or was following.
    pub fn about_task(mut self, id: Option<&str>) -> Self {
        self.task_id = id.map(Into::into);
        self
    }

    /// Adds to the message what followed from the failure.
    pub fn and(mut self, consequence: impl Display) -> Self {
        self.message = format!("{}; {consequence}", self.message);
        self
    }

    pub fn advice(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub fn report(self, format: Format) -> ExitCode {
        eprintln!("error: {}", print::line(&self.message));
        if let Some(hint) = &self.hint {
            eprintln!("  help: {}", print::line(hint));
        }
        if format == Format::Json && !self.after_result {
            let mut error = json!({
                "code": self.code,
                "message": self.message,
                "hint": self.hint,
                "a2aCode": self.a2a_code,
            });
            if let Some(id) = self.task_id {
                error["taskId"] = json!(id);
            }
            print::json_line(&json!({ "error": error }));
        }
        self.exit.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = match error.kind() {
            ErrorKind::Unauthenticated => Self::new(4, "A2ACLI_ERR_AUTH_FAILED", &error)
                .hint("pass a token with --bearer or in A2ACLI_BEARER, or run `countersign login`"),
            ErrorKind::Parse => Self::new(1, "JSONParseError", &error),
            ErrorKind::Internal => Self::new(1, "InternalError", &error),
            kind => Self::new(1, format!("{kind:?}Error"), &error),
        };
        Self { a2a_code: Some(error.kind().code()), ..failure }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Protocol(error) => error.into(),
            ClientError::CardNotFound(_) => Self::new(3, "A2ACLI_ERR_CARD_NOT_FOUND", error),
            ClientError::UnusableCard(_) | ClientError::Untrusted(_) => {
                Self::new(1, "A2ACLI_ERR_CARD_INVALID", error)
            }
            ClientError::ArtifactRefused(_) => Self::with_code("ARTIFACT_REFUSED", error),
            ClientError::Setup(_) => Self::usage(error),
            _ => {
                let failure = Self::unreachable(error);
                let hint = TLS_HINTS.iter().find(|(words, _)| failure.message.contains(words));
                Self { hint: hint.map(|(_, hint)| hint.to_string()), ..failure }
            }
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}
