//! Slack: one message for each plan, kept up to date, with buttons that come back by Socket Mode.

mod message;
mod socket;

use std::time::Duration;

use async_trait::async_trait;
use countersign_gate::approvals::outbox::Follower;
use countersign_gate::approvals::{Approvals, TaskView};
use countersign_protocol::Timestamp;
use countersign_trust::digest;
use countersign_trust::http::{describe, read_body};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{reminder_time, waiting};
use countersign_gate::display::request_url;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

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

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    posted: Option<Posted>,
    /// How many of the task's records have been looked through for broken glass.
    told: usize,
}

/// The message about one plan. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Posted {
    plan: String,
    channel: Value,
    ts: Value,
    /// The digest of what it says now.
    content: String,
    reminded: bool,
}

fn with(mut message: Value, members: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    members.into_iter().for_each(|(name, value)| message[name] = value);
    message
}

impl Slack {
    async fn call(&self, token: &str, method: &str, body: &Value) -> Result<Value, String> {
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
        let body = read_body(response, MAX_ANSWER_BYTES)
            .await
            .map_err(describe)?
            .map_err(|it| it.to_string())?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if answer["ok"] == true {
            return Ok(answer);
        }
        Err(format!(
            "Slack answered {method} with {}",
            answer["error"].as_str().unwrap_or(status.as_str())
        ))
    }

    /// Posts nothing, and opens no socket.
    pub async fn try_tokens(&self) -> Result<(), String> {
        self.chat("auth.test", json!({})).await?;
        self.call(&self.settings.app_token, "apps.connections.open", &json!({})).await.map(drop)
    }

    async fn chat(&self, method: &str, message: Value) -> Result<Value, String> {
        self.call(&self.settings.bot_token, method, &message).await
    }

    /// A message that someone has deleted stays deleted.
    async fn update(&self, posted: &Posted, message: Value) -> Result<(), String> {
        let place = [("channel", posted.channel.clone()), ("ts", posted.ts.clone())];
        match self.chat("chat.update", with(message, place)).await {
            Err(error) if !error.ends_with("message_not_found") => Err(error),
            _ => Ok(()),
        }
    }

    /// A reply that the whole channel sees.
    async fn announce(&self, posted: &Posted, message: Value) -> Result<(), String> {
        let place = [
            ("channel", posted.channel.clone()),
            ("thread_ts", posted.ts.clone()),
            ("reply_broadcast", true.into()),
        ];
        self.chat("chat.postMessage", with(message, place)).await.map(drop)
    }

    async fn tell(&self, story: &TaskView, memo: &mut Memo) -> Result<Option<Timestamp>, String> {
        let Some(request) = &story.request else { return Ok(None) };
        let (plan, link) =
            (&request.summary.digest, request_url(&self.gate_url, &request.summary.task_id));
        // A message that cannot be updated must not hold back what is new.
        let mut updated = Ok(());
        if let Some(older) = memo.posted.take_if(|it| it.plan != *plan) {
            updated = self.update(&older, message::replaced(&link)).await;
        }
        let message = message::request(story, request, &link);
        let content = digest::of(&message);
        let posted = match &mut memo.posted {
            Some(posted) if posted.content == content => posted,
            Some(posted) => {
                updated = self.update(posted, message).await.map(|()| posted.content = content);
                posted
            }
            none => {
                let answer = self
                    .chat(
                        "chat.postMessage",
                        with(message, [("channel", json!(self.settings.channel))]),
                    )
                    .await?;
                let (channel, ts) = (answer["channel"].clone(), answer["ts"].clone());
                none.insert(Posted { plan: plan.clone(), channel, ts, content, reminded: false })
            }
        };
        for (index, record) in story.timeline.iter().enumerate().skip(memo.told) {
            if record.breaks_glass() {
                self.announce(posted, message::notice("Someone broke glass", &record.describe()))
                    .await?;
            }
            memo.told = index + 1;
        }
        if waiting(story).is_none() || posted.reminded {
            return updated.map(|()| None);
        }
        let at = reminder_time(request, self.settings.remind_before);
        if Timestamp::now() < at {
            return updated.map(|()| Some(at));
        }
        self.announce(posted, message::reminder(request)).await?;
        posted.reminded = true;
        updated.map(|()| None)
    }
}

#[async_trait]
impl Follower for Slack {
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        kept: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        super::catch_up(approvals, task_id, kept, async |story, memo| self.tell(story, memo).await)
            .await
    }
}
