//! Whom a call is for, how long it may take, and how the backend reaches them while it runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::TraceContext;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Redactor, RpcError};

/// The default is for a read that the gate makes for itself.
#[derive(Clone, Default)]
pub struct CallContext {
    /// The requester's tenant and name.
    pub caller: Option<(String, String)>,
    pub trace: Option<TraceContext>,
    pub listener: Option<Arc<dyn Listener>>,
    /// Replaces the backend's `timeout`.
    pub time_limit: Option<TimeLimit>,
    /// Replaces the backend's redactor, with one that knows this call's secret arguments too.
    pub redactor: Option<Arc<dyn Redactor>>,
}

/// How long a call may take. As text, it also tells the operator where to change that.
#[derive(Clone, Debug)]
pub struct TimeLimit {
    pub length: Duration,
    /// The config table whose `timeout` sets it, or would.
    pub table: String,
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} (`timeout` in [{}] sets that limit)", self.length, self.table)
    }
}

/// The caller's end of one call. Methods and parameters are in MCP's form whatever the backend, and
/// the gate's credentials have been redacted from them.
#[async_trait]
pub trait Listener: Send + Sync {
    fn wants(&self) -> Wants;

    /// Passes on progress or a log message. It must not block.
    fn notify(&self, method: &str, params: Value);

    /// Passes on a request for sampling or elicitation, and waits for the caller's answer.
    async fn ask(&self, method: &str, params: Value) -> Result<Value, RpcError>;

    /// Resolves once the caller has asked to stop the call.
    async fn canceled(&self);
}

/// What a caller takes during a call. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wants {
    pub progress: bool,
    pub logs: bool,
    pub sampling: bool,
    pub elicitation: bool,
}

impl Wants {
    /// Whether it includes requests with this method.
    pub fn answers(self, method: &str) -> bool {
        match method {
            "sampling/createMessage" => self.sampling,
            "elicitation/create" => self.elicitation,
            _ => false,
        }
    }
}
