//! The client of Slack's Web API.

use std::collections::HashMap;
use std::time::Duration;

use countersign_protocol::Timestamp;
use countersign_trust::http::{describe, read_body};
use http::StatusCode;
use http::header::RETRY_AFTER;
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use url::Url;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds on the wait that Slack asks for.
const PAUSE_SECONDS: (u64, u64) = (1, 3600);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Settings {
    pub api_url: Url,
    pub app_token: String,
    pub bot_token: String,
    pub channel: String,
    pub remind_before: Duration,
}

pub struct Slack {
    pub(super) settings: Settings,
    http: reqwest::Client,
    pub(super) gate_url: String,
    /// By method, when Slack allows it to be called again. Its rate limits are for each method.
    pauses: Mutex<HashMap<&'static str, Timestamp>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SlackError {
    #[error("Slack limits the rate of {0} until {1}")]
    Paused(&'static str, Timestamp),
    /// The method, and Slack's code for the error.
    #[error("Slack answered {0} with {1}")]
    Refused(&'static str, String),
    #[error("{0}")]
    Unreachable(String),
}

impl SlackError {
    pub fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused(_, given) if given == code)
    }
}

/// What Slack says of the channel.
pub struct Channel {
    pub is_archived: bool,
    pub has_bot: bool,
}

/// Adds members to a message, such as the channel that it goes to.
pub(super) fn with_members(
    mut message: Value,
    members: impl IntoIterator<Item = (&'static str, Value)>,
) -> Value {
    for (name, value) in members {
        message[name] = value;
    }
    message
}

impl Slack {
    pub fn new(settings: Settings, http: reqwest::Client, gate_url: String) -> Self {
        Self { settings, http, gate_url, pauses: Mutex::default() }
    }

    async fn call(
        &self,
        token: &str,
        method: &'static str,
        prepare: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value, SlackError> {
        if let Some(until) =
            self.pauses.lock().get(method).filter(|until| Timestamp::now() < **until)
        {
            return Err(SlackError::Paused(method, *until));
        }
        let url = format!("{}/{method}", self.settings.api_url.as_str().trim_end_matches('/'));
        let unreachable = |error| SlackError::Unreachable(describe(error));
        let request = prepare(self.http.post(url).bearer_auth(token).timeout(TIMEOUT));
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status == StatusCode::TOO_MANY_REQUESTS {
            let asked = response.headers().get(RETRY_AFTER);
            let seconds = asked.and_then(|header| header.to_str().ok()?.trim().parse().ok());
            let seconds = seconds.unwrap_or(0).clamp(PAUSE_SECONDS.0, PAUSE_SECONDS.1);
            let until = Timestamp::now() + Duration::from_secs(seconds);
            self.pauses.lock().insert(method, until);
            return Err(SlackError::Paused(method, until));
        }
        let body = read_body(response, MAX_RESPONSE_BYTES).await.map_err(unreachable)?;
        let body = body.map_err(|error| SlackError::Unreachable(error.to_string()))?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if reply["ok"] == true {
            return Ok(reply);
        }
        Err(SlackError::Refused(method, reply["error"].as_str().unwrap_or(status.as_str()).into()))
    }

    /// Asks for the address of a socket.
    pub(super) async fn open_connection(&self) -> Result<Value, SlackError> {
        let token = &self.settings.app_token;
        self.call(token, "apps.connections.open", |request| request.json(&json!({}))).await
    }

    pub(super) async fn call_as_bot(
        &self,
        method: &'static str,
        message: &Value,
    ) -> Result<Value, SlackError> {
        self.call(&self.settings.bot_token, method, |request| request.json(message)).await
    }

    /// Checks that Slack accepts both tokens. This posts nothing, and opens no socket.
    pub async fn try_tokens(&self) -> Result<(), SlackError> {
        self.call_as_bot("auth.test", &json!({})).await?;
        self.open_connection().await.map(drop)
    }

    pub async fn channel(&self) -> Result<Channel, SlackError> {
        let Settings { bot_token, channel, .. } = &self.settings;
        // This method takes no JSON.
        let ask = |request: RequestBuilder| request.query(&[("channel", channel)]);
        let about = &self.call(bot_token, "conversations.info", ask).await?["channel"];
        Ok(Channel {
            is_archived: about["is_archived"] == true,
            has_bot: about["is_member"] != false,
        })
    }
}
