//! How to start or reach an MCP server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use countersign_trust::TokenSource;
use secrecy::SecretString;

use crate::Wants;

pub struct Server {
    pub transport: Transport,
    /// How long one call may take.
    pub timeout: Duration,
    /// See [`Info::fingerprint`](crate::Info::fingerprint).
    pub fingerprint: String,
    /// What the server may ask of callers. `None` unless it is exposed to them.
    pub relay: Option<Wants>,
}

pub enum Transport {
    Stdio { command: Vec<String>, env: BTreeMap<String, SecretString>, folder: PathBuf },
    Http { url: url::Url, headers: http::HeaderMap, tokens: Option<Box<TokenSource>> },
}
