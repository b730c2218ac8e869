//! Socket Mode: the gate opens a WebSocket to Slack, so it needs no public address to get clicks.

use std::sync::Arc;
use std::time::Duration;

use countersign_gate::approvals::{Approvals, Ballot, Decision};
use countersign_gate::display::sentence;
use countersign_protocol::Timestamp;
use countersign_trust::http::{self as guarded, describe, is_private_channel};
use futures_util::{SinkExt, StreamExt};
use reqwest_websocket::{Message, Upgrade, WebSocket};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use url::Url;

use super::api::{Slack, SlackError, TIMEOUT, with_members};
use super::message;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// After this much silence we ping, and after as much again the connection counts as dead.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

impl Slack {
    /// Handles clicks, and reconnects with backoff, until the future is dropped.
    pub async fn listen(self: Arc<Self>, approvals: Approvals) {
        let mut backoff = FIRST_BACKOFF;
        let mut clicks = JoinSet::new();
        loop {
            if let Err(cause) = self.run_connection(&approvals, &mut clicks, &mut backoff).await {
                tracing::warn!(
                    ?cause,
                    "the connection to Slack failed, so its buttons do nothing for now"
                );
            }
            sleep(backoff).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
        }
    }

    async fn connect(&self) -> Result<WebSocket, String> {
        let opened =
            once_allowed(|| self.open_connection()).await.map_err(|error| error.to_string())?;
        let url = opened["url"]
            .as_str()
            .and_then(|url| Url::parse(&format!("http{}", url.strip_prefix("ws")?)).ok());
        let url = url.filter(is_private_channel).ok_or("Slack named no wss address")?;
        let http = guarded::builder().http1_only().build().map_err(describe)?;
        let upgrade = async { http.get(url).upgrade().send().await?.into_websocket().await };
        timeout(TIMEOUT, upgrade).await.map_err(|_| "Slack did not answer")?.map_err(without_url)
    }

    /// Connects, and handles events until Slack asks for a new connection, as it does every few
    /// hours.
    async fn run_connection(
        self: &Arc<Self>,
        approvals: &Approvals,
        clicks: &mut JoinSet<()>,
        backoff: &mut Duration,
    ) -> Result<(), String> {
        let mut socket = self.connect().await?;
        let mut has_pinged = false;
        loop {
            let frame = match timeout(IDLE_TIMEOUT, socket.next()).await {
                Ok(frame) => frame.ok_or("Slack closed it")?.map_err(without_url)?,
                Err(_) if has_pinged => return Err("Slack went silent".into()),
                Err(_) => {
                    has_pinged = true;
                    socket.send(Message::Ping(Default::default())).await.map_err(without_url)?;
                    continue;
                }
            };
            has_pinged = false;
            let Message::Text(text) = frame else { continue };
            let mut envelope: Value = serde_json::from_str(&text).unwrap_or_default();
            if let Some(id) = envelope.get("envelope_id") {
                socket
                    .send(Message::Text(json!({ "envelope_id": id }).to_string()))
                    .await
                    .map_err(without_url)?;
            }
            while clicks.try_join_next().is_some() {}
            match envelope["type"].as_str() {
                Some("hello") => *backoff = FIRST_BACKOFF,
                Some("disconnect") => return Ok(()),
                Some("interactive") => {
                    let click = envelope["payload"].take();
                    clicks.spawn(self.clone().handle_click(approvals.clone(), click));
                }
                _ => {}
            }
        }
    }

    /// Counts a click as a vote. If it counts, the outbox updates the message. If not, only the
    /// person who clicked is told why.
    async fn handle_click(self: Arc<Self>, approvals: Approvals, click: Value) {
        let action = &click["actions"][0];
        let user = click["user"]["id"].as_str().unwrap_or_default();
        let decision = match action["action_id"].as_str() {
            Some("approve") => Decision::Approve,
            Some("deny") => Decision::Deny,
            _ => return,
        };
        let (task_id, digest) =
            action["value"].as_str().and_then(|value| value.split_once(' ')).unwrap_or_default();
        let refusal = match &approvals.gate().slack_member(user) {
            // Slack gives each click to any one of an app's connections.
            _ if approvals.is_unknown(task_id).await => {
                tracing::warn!(task = ?task_id, "a click was for another gate of this Slack app");
                format!(
                    "Slack sent your click to the gate at {}, and this request is another gate's. \
                     Click again, or decide it in the console. To stop this, each gate needs a \
                     Slack app of its own",
                    self.gate_url
                )
            }
            Some(name) => match approvals
                .decide_in_slack(name, task_id, &Ballot::new(decision, digest, None))
                .await
            {
                Ok(_) => return,
                Err(refusal) => refusal.to_string(),
            },
            None => format!("no identity of the gate has slack = {user:?}"),
        };
        tracing::info!(?user, task = ?task_id, ?refusal, "refused a click in Slack");
        let address = [("channel", click["channel"]["id"].clone()), ("user", user.into())];
        let reply =
            with_members(message::notice("Nothing was decided", &sentence(&refusal)), address);
        if let Err(cause) = once_allowed(|| self.call_as_bot("chat.postEphemeral", &reply)).await {
            tracing::warn!(?cause, "could not tell someone in Slack why their click did not count");
        }
    }
}

/// Makes a call, and makes it again after the pause if Slack asks for one.
async fn once_allowed<Call: Future<Output = Result<Value, SlackError>>>(
    call: impl Fn() -> Call,
) -> Result<Value, SlackError> {
    loop {
        match call().await {
            Err(SlackError::Paused(_, until)) => sleep(until.since(Timestamp::now())).await,
            done => return done,
        }
    }
}

/// Describes an error without the socket's URL, which holds a secret ticket.
fn without_url(error: reqwest_websocket::Error) -> String {
    match error {
        reqwest_websocket::Error::Reqwest(error) => describe(error),
        other => other.to_string(),
    }
}
