//! What can go wrong for a client.

use countersign_protocol::{Error, ErrorKind};
use countersign_trust::http::describe;

pub(crate) type Result<T, E = ClientError> = std::result::Result<T, E>;

/// What can go wrong for a client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The agent refused the request, or its response breaks the protocol or a limit.
    #[error(transparent)]
    Protocol(#[from] Error),
    /// No connection was made, so the agent received nothing.
    #[error("cannot reach the agent: {0}")]
    Unreachable(String),
    /// The connection broke, and the agent may have received the request. An agent on this library
    /// answers the same message, with the same id, with its first task. Most others run it again.
    #[error("the connection to the agent broke: {0}")]
    Interrupted(String),
    /// A stream ended before its task did, and could not be resumed.
    #[error("lost track of task {task_id}, which may still be running: {cause}")]
    #[non_exhaustive]
    CutOff {
        /// The id of the task, with which to get it later.
        task_id: String,
        /// The last failure.
        cause: String,
    },
    /// There is no card at any of the usual places.
    #[error("found no agent card: {0}")]
    CardNotFound(String),
    /// The card is malformed, or offers nothing that this client can use.
    #[error("the agent card cannot be used: {0}")]
    UnusableCard(String),
    /// The card, its signature or its address fails the trust policy.
    #[error("the agent card is not trusted: {0}")]
    Untrusted(String),
    /// An artifact or a file failed the [`ArtifactPolicy`](countersign_trust::ArtifactPolicy), for
    /// this reason. The request itself was carried out.
    #[error("the agent's answer was withheld: an artifact {0}")]
    ArtifactRefused(String),
    /// The client was given a URL, header or token that cannot be sent.
    #[error("{0}")]
    Setup(String),
}

impl ClientError {
    /// The kind of protocol error, if this is one.
    pub fn kind(&self) -> Option<ErrorKind> {
        if let Self::Protocol(error) = self { Some(error.kind()) } else { None }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Interrupted(_) | Self::CutOff { .. })
            || matches!(self.kind(), Some(ErrorKind::Unavailable | ErrorKind::RateLimited))
    }
}

pub(crate) fn network(error: reqwest::Error) -> ClientError {
    let origin = error
        .url()
        .map(|url| format!("{}: ", url.origin().ascii_serialization()))
        .unwrap_or_default();
    let variant =
        if error.is_connect() { ClientError::Unreachable } else { ClientError::Interrupted };
    variant(format!("{origin}{}", describe(error)))
}

pub(crate) fn malformed(problem: impl Into<String>) -> ClientError {
    Error::new(ErrorKind::InvalidAgentResponse, problem).into()
}

/// The error for a reply that belongs to another operation than the one that was called.
pub(crate) fn wrong_result() -> ClientError {
    malformed("the agent answered with the wrong kind of result")
}
