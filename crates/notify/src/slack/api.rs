//! The client of Slack's Web API.

use std::time::Duration;

use countersign_trust::http::{describe, read_body};
use serde_json::{Value, json};
use url::Url;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Settings {
    pub api_url: Url,
    pub app_token: String,
    pub bot_token: String,
    pub channel: String,
    pub remind_before: Duration,
}

pub struct Slack {
    pub settings: Settings,
    pub http: reqwest::Client,
    pub gate_url: String,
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
    pub(super) async fn call(
        &self,
        token: &str,
        method: &str,
        body: &Value,
    ) -> Result<Value, String> {
        let url = format!("{}/{method}", self.settings.api_url.as_str().trim_end_matches('/'));
        let response = self
            .http
            .post(url)
            .bearer_auth(token)
            .json(body)
            .timeout(TIMEOUT)
            .send()
            .await
            .map_err(describe)?;
        let status = response.status();
        let body = read_body(response, MAX_RESPONSE_BYTES)
            .await
            .map_err(describe)?
            .map_err(|error| error.to_string())?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if reply["ok"] == true {
            return Ok(reply);
        }
        Err(format!(
            "Slack answered {method} with {}",
            reply["error"].as_str().unwrap_or(status.as_str())
        ))
    }

    /// Checks that Slack accepts both tokens. This posts nothing, and opens no socket.
    pub async fn try_tokens(&self) -> Result<(), String> {
        self.call_as_bot("auth.test", json!({})).await?;
        self.call(&self.settings.app_token, "apps.connections.open", &json!({})).await.map(drop)
    }

    pub(super) async fn call_as_bot(&self, method: &str, message: Value) -> Result<Value, String> {
        self.call(&self.settings.bot_token, method, &message).await
    }
}
