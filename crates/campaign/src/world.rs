//! What lies outside the gate: an MCP server that records each effect, and a webhook.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use countersign_trust::{digest, webhook};
use fastrand::Rng;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::Result;

/// Tools take up to this long, so that faults land in the middle of reads and calls.
const SLOWEST_TOOL: Duration = Duration::from_millis(200);

pub(crate) struct World {
    pub url: String,
    pub seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
pub(crate) struct Seen {
    /// Each request's effects, by the request's number.
    pub effects: HashMap<usize, Vec<Effect>>,
    /// When each request's precondition was last read.
    looks: HashMap<usize, Instant>,
    /// Each task's notifications in order of arrival, less repeats.
    pub pushes: HashMap<String, Vec<Event>>,
    deliveries: HashSet<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Effect {
    pub at: Instant,
    /// How long before that the gate last read the request's precondition.
    pub since_check: Duration,
}

/// What the checker needs of one event of a task.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Event {
    pub digest: String,
    pub state: Option<String>,
    /// The digest of the plan that it publishes.
    pub plan: Option<String>,
    pub withdraws_plan: bool,
}

impl Event {
    pub fn read(event: &Value) -> Self {
        let (status, artifact) = (
            event.get("task").unwrap_or(&event["statusUpdate"]),
            &event["artifactUpdate"]["artifact"],
        );
        Self {
            digest: digest::of(event),
            state: status["status"]["state"]
                .as_str()
                .map(|it| it.trim_start_matches("TASK_STATE_").into()),
            plan: artifact["metadata"]["planDigest"]
                .as_str()
                .filter(|_| artifact["artifactId"] == "plan")
                .map(Into::into),
            withdraws_plan: event["statusUpdate"]["metadata"].to_string().contains("\"plan\""),
        }
    }

    pub fn is_last(&self) -> bool {
        matches!(self.state.as_deref(), Some("COMPLETED" | "FAILED" | "REJECTED" | "CANCELED"))
    }
}

type Shared = (Arc<Mutex<Seen>>, Arc<Mutex<Rng>>);

impl World {
    pub async fn start(seed: u64) -> Result<Self> {
        let seen = Arc::<Mutex<Seen>>::default();
        let routes = Router::new()
            .route("/mcp", post(mcp))
            .route("/webhook", post(push))
            .with_state((seen.clone(), Arc::new(Rng::with_seed(seed).into())));
        Ok(Self { url: crate::serve(routes).await?, seen })
    }

    pub fn has_heard_the_end_of(&self, task_id: &str) -> bool {
        self.seen.lock().pushes.get(task_id).is_some_and(|it| it.iter().any(Event::is_last))
    }
}

async fn mcp(State((seen, rng)): State<Shared>, Json(request): Json<Value>) -> Response {
    let (member, answer) = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => (
            "result",
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "world", "version": "1" } }),
        ),
        "tools/list" => {
            let schema =
                json!({ "type": "object", "properties": { "number": { "type": "integer" } } });
            (
                "result",
                json!({ "tools": [{ "name": "effect", "inputSchema": schema }, { "name": "look", "inputSchema": schema }] }),
            )
        }
        "tools/call" => {
            if let Some(number) = request["params"]["arguments"]["number"].as_u64() {
                let (number, at, mut seen) = (number as usize, Instant::now(), seen.lock());
                if request["params"]["name"] == "effect" {
                    let since_check =
                        seen.looks.get(&number).map_or(Duration::MAX, |look| at - *look);
                    seen.effects.entry(number).or_default().push(Effect { at, since_check });
                } else {
                    seen.looks.insert(number, at);
                }
            }
            let delay = SLOWEST_TOOL.mul_f64(rng.lock().f64());
            tokio::time::sleep(delay).await;
            ("result", json!({ "content": [{ "type": "text", "text": "fine" }] }))
        }
        _ => ("error", json!({ "code": -32601, "message": "there is no such method" })),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], member: answer })).into_response()
}

async fn push(State((seen, _)): State<Shared>, headers: HeaderMap, Json(event): Json<Value>) {
    let body = event.as_object().and_then(|it| it.values().next()).unwrap_or(&Value::Null);
    let task_id = body.get("taskId").unwrap_or(&body["id"]).as_str().unwrap_or_default();
    let (id, mut seen) =
        (headers.get(webhook::ID).and_then(|it| it.to_str().ok()).unwrap_or_default(), seen.lock());
    if seen.deliveries.insert(id.into()) {
        seen.pushes.entry(task_id.into()).or_default().push(Event::read(&event));
    }
}
