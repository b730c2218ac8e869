//! The servers that the gate calls: an MCP server that records each effect, and a webhook.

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
use crate::net::serve;

/// Tools take up to this long, so that faults land in the middle of reads and calls.
const SLOWEST_TOOL: Duration = Duration::from_millis(200);

pub(crate) struct StandIns {
    pub url: String,
    pub observations: Arc<Mutex<Observations>>,
}

#[derive(Default)]
pub(crate) struct Observations {
    /// Each request's effects, by the request's number.
    pub effects: HashMap<usize, Vec<Effect>>,
    /// When each request's precondition was last read.
    last_checks: HashMap<usize, Instant>,
    /// Each task's notifications in order of arrival, without repeats.
    pub pushes: HashMap<String, Vec<Event>>,
    deliveries: HashSet<String>,
}

impl Observations {
    fn use_tool(&mut self, params: &Value) -> Value {
        let number = params["arguments"]["number"].as_u64().unwrap_or(u64::MAX) as usize;
        let at = Instant::now();
        match params["name"].as_str() {
            Some("find") => return json!({ "done": self.effects.contains_key(&number) }),
            Some("effect") => {
                let checked = self.last_checks.get(&number);
                let since_check = checked.map_or(Duration::MAX, |checked| at - *checked);
                self.effects.entry(number).or_default().push(Effect { at, since_check });
            }
            _ => drop(self.last_checks.insert(number, at)),
        }
        json!({ "weather": "fine" })
    }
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
        let status = &event.get("task").unwrap_or(&event["statusUpdate"])["status"];
        let artifact = &event["artifactUpdate"]["artifact"];
        Self {
            digest: digest::of(event),
            state: status["state"]
                .as_str()
                .map(|state| state.trim_start_matches("TASK_STATE_").into()),
            plan: artifact["metadata"]["planDigest"]
                .as_str()
                .filter(|_| artifact["artifactId"] == "plan")
                .map(Into::into),
            withdraws_plan: event["statusUpdate"]["metadata"].to_string().contains("\"plan\""),
        }
    }

    pub fn is_final(&self) -> bool {
        matches!(self.state.as_deref(), Some("COMPLETED" | "FAILED" | "REJECTED" | "CANCELED"))
    }
}

type RouteState = (Arc<Mutex<Observations>>, Arc<Mutex<Rng>>);

impl StandIns {
    pub async fn start(seed: u64) -> Result<Self> {
        let observations = Arc::<Mutex<Observations>>::default();
        let routes = Router::new()
            .route("/mcp", post(mcp))
            .route("/webhook", post(push))
            .with_state((observations.clone(), Arc::new(Rng::with_seed(seed).into())));
        Ok(Self { url: serve(routes).await?, observations })
    }

    pub fn has_final_event(&self, task_id: &str) -> bool {
        self.observations
            .lock()
            .pushes
            .get(task_id)
            .is_some_and(|events| events.iter().any(Event::is_final))
    }
}

async fn mcp(
    State((observations, rng)): State<RouteState>,
    Json(request): Json<Value>,
) -> Response {
    let (member, answer) = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => (
            "result",
            json!({
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "world", "version": "1" },
            }),
        ),
        "tools/list" => {
            let schema =
                json!({ "type": "object", "properties": { "number": { "type": "integer" } } });
            let tools = ["effect", "look", "find"]
                .map(|name| json!({ "name": name, "inputSchema": schema }));
            ("result", json!({ "tools": tools }))
        }
        "tools/call" => {
            let result = observations.lock().use_tool(&request["params"]);
            let delay = SLOWEST_TOOL.mul_f64(rng.lock().f64());
            tokio::time::sleep(delay).await;
            let text = json!({ "type": "text", "text": result.to_string() });
            ("result", json!({ "content": [text], "structuredContent": result }))
        }
        _ => ("error", json!({ "code": -32601, "message": "there is no such method" })),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], member: answer })).into_response()
}

async fn push(
    State((observations, _)): State<RouteState>,
    headers: HeaderMap,
    Json(event): Json<Value>,
) {
    let body =
        event.as_object().and_then(|members| members.values().next()).unwrap_or(&Value::Null);
    let task_id = body.get("taskId").unwrap_or(&body["id"]).as_str().unwrap_or_default();
    let id = headers.get(webhook::ID).and_then(|id| id.to_str().ok()).unwrap_or_default();
    let mut observations = observations.lock();
    if observations.deliveries.insert(id.into()) {
        observations.pushes.entry(task_id.into()).or_default().push(Event::read(&event));
    }
}
