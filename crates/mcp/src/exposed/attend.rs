//! Waiting for a call, while passing on to the client what happens during it.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use countersign_backend::mcp::wire;
use countersign_trust::Identity;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::context::{Context, LONGEST_WAIT, Shared};
use crate::lines::{Key, Line, News, key};
use crate::session::severity;

fn request_key(caller: &Identity, server: &str, session_id: &str, request_id: &Value) -> Key {
    key(caller, format!("{server} {session_id} {request_id}"))
}

/// Acts on a `notifications/cancelled`. A caller can cancel only a request of its own session.
pub(crate) fn cancel(
    shared: &Shared,
    caller: &Identity,
    server: &str,
    session_id: &str,
    request_id: &Value,
) {
    if let Some(request) =
        shared.in_flight.lock().get(&request_key(caller, server, session_id, request_id))
    {
        request.cancel();
    }
}

/// A request that its client can cancel for as long as this lives.
pub(super) struct InFlight<'a> {
    context: &'a Context,
    server: &'a str,
    key: Key,
    canceled: Arc<CancellationToken>,
    /// When it stops waiting for a task.
    pub deadline: Instant,
    /// The least severity of the log messages that the client wants, once that has been looked up.
    level: Option<usize>,
    /// The questions that have been sent to it.
    asked: HashSet<String>,
}

pub(super) struct Attendance {
    pub line: Arc<Line>,
    news: mpsc::Receiver<News>,
}

impl Attendance {
    pub fn new(line: Arc<Line>) -> Self {
        Self { news: line.attend(), line }
    }
}

pub(super) enum Waited<T> {
    Done(T),
    /// The server has questions for a stateless client, which gets them as this result.
    Asked(Value),
    Canceled,
}

impl<'a> InFlight<'a> {
    pub fn new(context: &'a Context, server: &'a str) -> Self {
        let Context { shared, caller, request, .. } = context;
        let (key, canceled) =
            (request_key(caller, server, &request.session_id, &request.id), Arc::default());
        shared.in_flight.lock().insert(key.clone(), Arc::clone(&canceled));
        let deadline = Instant::now() + LONGEST_WAIT;
        Self { context, server, key, canceled, deadline, level: None, asked: HashSet::new() }
    }

    pub fn is_canceled(&self) -> bool {
        self.canceled.is_cancelled()
    }

    pub async fn wait<T>(
        &mut self,
        Attendance { line, news }: &mut Attendance,
        work: impl Future<Output = T>,
    ) -> Waited<T> {
        let mut work = pin!(work);
        let done = loop {
            let next = tokio::select! {
                biased;
                () = self.canceled.cancelled() => return Waited::Canceled,
                done = &mut work => break done,
                Some(next) = news.recv() => next,
            };
            match next {
                News::Notification { method, params } => self.notify(&method, params).await,
                News::Question => {
                    if let Some(result) = self.ask(line).await {
                        return Waited::Asked(result);
                    }
                }
            }
        };
        for _ in 0..news.len() {
            if let Ok(News::Notification { method, params }) = news.try_recv() {
                self.notify(&method, params).await;
            }
        }
        Waited::Done(done)
    }

    async fn notify(&mut self, method: &str, mut params: Value) {
        let request = &self.context.request;
        let wants = request.wants(self.context.outlet.is_some());
        let is_wanted = match method {
            wire::PROGRESS => {
                params["progressToken"] = request.meta("progressToken").clone();
                wants.progress
            }
            _ => wants.logs && severity(&params["level"]).unwrap_or(0) >= self.level().await,
        };
        if is_wanted {
            self.context.say(wire::notification(method, &params)).await;
        }
    }

    async fn level(&mut self) -> usize {
        let context = self.context;
        if self.level.is_none() && context.request.is_stateless {
            self.level = severity(context.request.meta(wire::LOG_LEVEL));
        } else if self.level.is_none() {
            let preferences = context.session(self.server).preferences().await;
            self.level = preferences.ok().and_then(|set| severity(&set.level));
        }
        *self.level.get_or_insert(0)
    }

    /// Sends the open questions as requests. For a stateless client, it returns them as a result.
    async fn ask(&mut self, line: &Line) -> Option<Value> {
        let Context { request, outlet, .. } = self.context;
        let questions = line.questions_for(request.wants(outlet.is_some()));
        if request.is_stateless {
            let result = |questions| {
                json!({
                    "resultType": "input_required",
                    "inputRequests": questions,
                    "requestState": line.id(),
                })
            };
            return (!questions.is_empty()).then(|| result(questions));
        }
        for (id, question) in questions {
            if self.asked.insert(id.clone()) {
                let method = question["method"].as_str().unwrap_or_default();
                self.context.say(wire::request(&id.into(), method, &question["params"])).await;
            }
        }
        None
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.context.shared.in_flight.lock();
        // Clients with no session can have the same request id at once.
        if in_flight.get(&self.key).is_some_and(|newest| Arc::ptr_eq(newest, &self.canceled)) {
            in_flight.remove(&self.key);
        }
    }
}
