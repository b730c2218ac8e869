//! How to start or reach an MCP server.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::DuplexStream;

use crate::http::Endpoint;
use crate::{Environment, Wants};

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
    Stdio {
        command: Vec<String>,
        environment: Environment,
    },
    Http(Box<Endpoint>),
    /// Connects to a server in this process, which speaks as on stdio. The simulator has one.
    InProcess(Arc<dyn Fn() -> DuplexStream + Send + Sync>),
}
