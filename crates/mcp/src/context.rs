//! One request, with all that serving it needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::Engine;
use countersign_gate::Gate;
use countersign_gate::proxy::Answer;
use countersign_protocol::{Call, Error, ErrorKind, Reply, Task, TaskState, Timestamp};
use countersign_server::{Handle, ServiceAccess, engine_of};
use countersign_trust::Caller;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::lines::{Key, Lines};
use crate::repeats::HandedOver;
use crate::request::Request;
use crate::session::Session;

/// The longest that a call waits for a task. Some clients give up on a call after a minute.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(45);

pub(crate) type Read = BoxFuture<'static, Result<Answer, Error>>;

/// What all requests share.
pub(crate) struct Shared {
    pub gate: Arc<Gate>,
    pub handle: Handle,
    /// How long ended tasks are kept, unless that is for ever.
    pub retention: Option<Duration>,
    pub lines: Lines,
    pub handed_over: HandedOver,
    /// The calls that a `notifications/cancelled` can name, by session and request id.
    pub in_flight: Mutex<HashMap<Key, Arc<CancellationToken>>>,
    /// The reads that wait for a stateless client to come back with answers.
    pub parked: Mutex<HashMap<Key, Read>>,
    /// Has the key of each session whose subscriptions this process has just changed.
    pub changed_sessions: broadcast::Sender<String>,
    /// One permit for each stream of changes that may be open.
    pub streams: Semaphore,
}

pub(crate) struct Context {
    pub shared: Arc<Shared>,
    pub caller: Caller,
    pub http: Parts,
    pub request: Request,
    /// Takes messages to the client ahead of the answer. Unset if it takes no server-sent events.
    pub outlet: Option<mpsc::Sender<String>>,
}

impl Context {
    pub fn engine(&self) -> &Arc<Engine> {
        engine_of(&self.shared.handle)
    }

    /// The request's session at this exposed server.
    pub fn session(&self, server: &str) -> Session<'_> {
        Session::new(self.engine(), &self.caller, server, &self.request.session_id)
    }

    /// Sends the client a message ahead of the answer, if it takes any.
    pub async fn say(&self, message: String) {
        if let Some(outlet) = &self.outlet {
            let _ = outlet.send(message).await;
        }
    }

    /// Makes an A2A call under the caller's own identity.
    pub async fn call(&self, call: Call) -> Result<Task, Error> {
        // MCP carries trace context in `_meta`.
        let mut headers = self.http.headers.clone();
        for (name, value) in self.request.trace().iter().flat_map(|trace| trace.headers()) {
            headers.extend(
                HeaderValue::from_str(value)
                    .ok()
                    .map(|value| (HeaderName::from_static(name), value)),
            );
        }
        let task =
            match ServiceAccess(&self.shared.handle).call(&self.caller, &headers, call).await? {
                Reply::Task(task) => Some(task),
                Reply::Sent(sent) => sent.into_task(),
                _ => None,
            };
        task.ok_or_else(|| Error::new(ErrorKind::Internal, "the gate answered with no task"))
    }

    pub async fn task(&self, task_id: &str) -> Result<Task, Error> {
        self.call(Call::GetTask(task_id.into())).await
    }

    pub async fn cancel(&self, task_id: &str) -> Result<Task, Error> {
        self.call(Call::Cancel(task_id.into())).await
    }

    /// Waits up to `limit` for the task to reach a wanted state, and returns it as it then stands.
    /// A gate that is stopping does not wait for a paused task.
    pub async fn wait(
        &self,
        task: Task,
        limit: Duration,
        wanted: fn(TaskState) -> bool,
    ) -> Result<Task, Error> {
        if wanted(task.status.state) {
            return Ok(task);
        }
        // The wait ends when the caller's credential expires, since it may see nothing after that.
        let limit =
            self.caller.expires().map_or(limit, |expiry| limit.min(expiry.since(Timestamp::now())));
        let engine = self.engine();
        let stopping = async {
            engine.draining().await;
            engine.settled(&task.id).await
        };
        tokio::select! {
            _ = timeout(limit, engine.reaches(&task.id, wanted)) => {}
            _ = stopping => {}
        }
        self.task(&task.id).await
    }

    /// Writes a refusal for want of a scope to the audit trail, and returns it.
    pub async fn refuse(&self, refusal: Error) -> Error {
        let audited = self.engine().audit_refusal(&self.caller, &refusal).await;
        audited.map_or_else(Error::from, |()| refusal)
    }
}
