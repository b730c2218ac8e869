//! A stand-in for Slack's Web API and Socket Mode, written from Slack's documentation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use countersign_trust::random_token;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Gate, eventually, serve};

pub const APP_TOKEN: &str = "xapp-1-marker-app";
pub const BOT_TOKEN: &str = "xoxb-marker-bot";

#[derive(Clone, Default)]
pub struct Slack {
    url: String,
    /// The channel's messages as they are now. A message's `ts` is its index.
    pub messages: Arc<Mutex<Vec<Value>>>,
    pub ephemerals: Arc<Mutex<Vec<Value>>>,
    /// Until when `chat.postMessage` is over its rate, and how often it has been refused for that.
    pub limited: Arc<Mutex<(Option<Instant>, usize)>>,
    /// What `conversations.info` answers, if not that the bot is in the channel.
    pub channel_info: Arc<Mutex<Option<Value>>>,
    socket: Arc<tokio::sync::Mutex<Option<WebSocket>>>,
}

impl Slack {
    pub async fn start() -> Self {
        let mut slack = Self::default();
        let routes = Router::new().route("/api/{method}", post(method)).route("/link", get(link));
        serve(|url| {
            slack.url = url.into();
            routes.with_state(slack.clone())
        })
        .await;
        slack
    }

    /// Adds Slack to a gate's config. `oncall`, `backup` and `lead` are `U0ONCALL` and so on.
    pub fn connect(&self, gate: &Gate) {
        self.connect_with(gate, &["oncall", "backup", "lead"]);
    }

    /// The same for a gate that has only these of those identities.
    pub fn connect_with(&self, gate: &Gate, identities: &[&str]) {
        gate.write("app.token", APP_TOKEN);
        gate.write("bot.token", BOT_TOKEN);
        let table = "[notify.slack]\n\
                     app_token = { file = \"app.token\" }\n\
                     bot_token = { file = \"bot.token\" }\n\
                     channel = \"C1\"";
        gate.edit_config("[agent]", &format!("{table}\napi_url = \"{}/api\"\n\n[agent]", self.url));
        for name in identities {
            gate.add_to_identity(name, &format!("slack = \"U0{}\"", name.to_uppercase()));
        }
    }

    /// Waits until the message at `index` holds these words.
    pub async fn shows(&self, index: usize, words: &str) -> Value {
        let found = || {
            self.messages
                .lock()
                .get(index)
                .filter(|message| message.to_string().contains(words))
                .cloned()
        };
        eventually(&format!("Slack shows {words:?}"), async || found().is_some()).await;
        found().unwrap()
    }

    pub fn button<'a>(message: &'a Value, action: &str) -> Option<&'a Value> {
        let mut elements = message["blocks"]
            .as_array()?
            .iter()
            .filter_map(|block| block["elements"].as_array())
            .flatten();
        elements.find(|element| element["action_id"] == action)
    }

    async fn push(&self, envelope: Value) -> WebSocket {
        eventually("the gate is connected", async || self.socket.lock().await.is_some()).await;
        let mut socket = self.socket.lock().await.take().unwrap();
        socket.send(Message::text(envelope.to_string())).await.unwrap();
        socket
    }

    /// Clicks a button as `user`, and waits until the gate has acknowledged the click.
    pub async fn click(&self, user: &str, message: &Value, action: &str) {
        let (id, button) = (random_token(), Self::button(message, action).unwrap());
        let payload = json!({
            "type": "block_actions",
            "user": { "id": user },
            "channel": { "id": "C1" },
            "actions": [button],
        });
        let mut socket = self
            .push(json!({ "type": "interactive", "envelope_id": id, "payload": payload }))
            .await;
        let acknowledgement = loop {
            if let Message::Text(text) = socket.recv().await.unwrap().unwrap() {
                break text;
            }
        };
        assert_eq!(
            serde_json::from_str::<Value>(&acknowledgement).unwrap(),
            json!({ "envelope_id": id })
        );
        *self.socket.lock().await = Some(socket);
    }

    /// Stops a gate once it has connected, so that the next click goes to another.
    pub async fn drop_connection(&self, mut gate: Gate) {
        eventually("the gate is connected", async || self.socket.lock().await.is_some()).await;
        gate.kill().await;
        self.socket.lock().await.take();
    }

    pub async fn ask_to_reconnect(&self) {
        self.push(json!({ "type": "disconnect", "reason": "refresh_requested" })).await;
    }
}

fn is_within_limits(message: &Value) -> bool {
    let blocks = message["blocks"].as_array().unwrap();
    let fits = |block: &Value| {
        let limit = if block["type"] == "header" { 150 } else { 3000 };
        block["text"]["text"]
            .as_str()
            .is_none_or(|text| (1..=limit).contains(&text.chars().count()))
    };
    blocks.len() <= 50 && blocks.iter().all(fits)
}

async fn method(
    State(slack): State<Slack>,
    Path(method): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: String,
) -> Response {
    let (until, refusals) = &mut *slack.limited.lock();
    let left =
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()));
    if method == "chat.postMessage" && !left.is_zero() {
        *refusals += 1;
        let wait = [("retry-after", left.as_secs() + 1)];
        let body = Json(json!({ "ok": false, "error": "ratelimited" }));
        return (StatusCode::TOO_MANY_REQUESTS, wait, body).into_response();
    }
    // A method that only reads takes no JSON.
    let body = match method.as_str() {
        "conversations.info" => json!({ "channel": query.unwrap().strip_prefix("channel=") }),
        _ => body.parse().unwrap(),
    };
    answer(&slack, method, &headers, body).into_response()
}

fn answer(slack: &Slack, method: String, headers: &HeaderMap, body: Value) -> Json<Value> {
    let token = if method == "apps.connections.open" { APP_TOKEN } else { BOT_TOKEN };
    let (mut messages, mut answer) =
        (slack.messages.lock(), json!({ "ok": true, "channel": "C1" }));
    let refuse = |error| Json(json!({ "ok": false, "error": error }));
    match method.as_str() {
        _ if headers["authorization"] != format!("Bearer {token}") => {
            return refuse("invalid_auth");
        }
        "apps.connections.open" => {
            answer["url"] =
                format!("{}/link?ticket=marker-ticket", slack.url.replace("http", "ws")).into()
        }
        "auth.test" => {}
        _ if body["channel"] != "C1" => return refuse("channel_not_found"),
        "conversations.info" => {
            let usual =
                json!({ "ok": true, "channel": { "is_member": true, "is_archived": false } });
            answer = slack.channel_info.lock().clone().unwrap_or(usual);
        }
        _ if !is_within_limits(&body) => return refuse("invalid_blocks"),
        _ if body["blocks"].to_string().chars().count() > 12_000 => {
            return refuse("msg_blocks_too_long");
        }
        "chat.postMessage" => {
            answer["ts"] = messages.len().to_string().into();
            messages.push(body);
        }
        "chat.update" => {
            let index: usize = body["ts"].as_str().unwrap().parse().unwrap();
            messages[index] = body;
        }
        "chat.postEphemeral" => slack.ephemerals.lock().push(body),
        _ => return refuse("unknown_method"),
    }
    Json(answer)
}

async fn link(State(slack): State<Slack>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        socket
            .send(Message::text(json!({ "type": "hello", "num_connections": 1 }).to_string()))
            .await
            .unwrap();
        *slack.socket.lock().await = Some(socket);
    })
}
