//! The clients: each request's requester and its two approvers, who retry until they have an
//! answer.

use std::time::{Duration, Instant};

use countersign_trust::oidc::unverified_claims;
use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::net::http_client;
use crate::stand_ins::Event;

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);
/// A task that has not ended by then is stranded.
const TASK_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) fn token(identity: &str) -> String {
    format!("campaign-token-of-{identity}")
}

/// What the requester and the approvers do with a request. Every scenario but `Allowed` needs two
/// approvals, and begins with the first of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Scenario {
    #[default]
    Allowed,
    Approve,
    Deny,
    Cancel,
    /// The second approval and a cancel are sent together.
    Race,
}

/// All that the clients were told of one request.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub number: usize,
    pub scenario: Scenario,
    /// The task that each acknowledged send named.
    pub task_ids: Vec<String>,
    /// Who was told that their vote counted.
    pub votes: Vec<&'static str>,
    /// When the second approval was first sent.
    pub approved_at: Option<Instant>,
    pub canceled: bool,
    /// Each connection's events, with their ids. The first of each is a snapshot.
    pub streams: Vec<Vec<(u64, Event)>>,
    pub ending: Option<Ending>,
    /// Whether the gate denied having the task.
    pub is_lost: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ending {
    pub task_id: String,
    pub state: String,
    pub reason: String,
    /// Whether the call ran and who voted, both from the task's receipt.
    pub ran: String,
    pub voters: Vec<String>,
}

pub(crate) struct Requester {
    http: reqwest::Client,
    gate: String,
    webhook: String,
}

impl Requester {
    pub fn new(gate: &str, stand_ins_url: &str) -> Result<Self> {
        Ok(Self {
            http: http_client()?,
            gate: gate.into(),
            webhook: format!("{stand_ins_url}/webhook"),
        })
    }

    fn request(&self, identity: &str, path: &str, body: Option<&Value>) -> RequestBuilder {
        let url = format!("{}{path}", self.gate);
        body.map_or_else(|| self.http.get(&url), |body| self.http.post(&url).json(body))
            .bearer_auth(token(identity))
    }

    /// Calls the gate, and retries until it succeeds. A 4xx status is returned as the error, since
    /// a retry would not change it.
    async fn call(
        &self,
        identity: &str,
        path: &str,
        body: Option<&Value>,
    ) -> std::result::Result<Value, u16> {
        loop {
            match self.request(identity, path, body).timeout(CALL_TIMEOUT).send().await {
                Ok(response) if response.status().is_client_error() => {
                    return Err(response.status().as_u16());
                }
                Ok(response) if response.status().is_success() => {
                    if let Ok(answer) = response.json().await {
                        return Ok(answer);
                    }
                }
                _ => {}
            }
            sleep(PAUSE).await;
        }
    }

    pub async fn play(&self, number: usize, seed: u64) -> History {
        let mut rng = fastrand::Rng::with_seed(seed.rotate_left(32) ^ number as u64);
        let scenario = match rng.u8(..100) {
            ..40 => Scenario::Allowed,
            40..75 => Scenario::Approve,
            75..85 => Scenario::Deny,
            85..90 => Scenario::Cancel,
            _ => Scenario::Race,
        };
        let history = Mutex::new(History { number, scenario, ..History::default() });
        let play = async {
            let skill = if scenario == Scenario::Allowed { "allowed" } else { "gated" };
            let request = json!({ "skill": skill, "input": { "number": number } });
            let send = json!({
                "message": {
                    "messageId": number.to_string(),
                    "role": "ROLE_USER",
                    "parts": [{ "data": request }],
                },
                "configuration": {
                    "returnImmediately": true,
                    "taskPushNotificationConfig": { "url": self.webhook },
                },
            });
            // One request in four is sent twice at once, and so reaches two replicas.
            let sends = (0..1 + usize::from(rng.u8(..4) == 0))
                .map(|_| self.call("requester", "/rest/message:send", Some(&send)));
            let ids: Vec<String> = join_all(sends)
                .await
                .into_iter()
                .filter_map(|sent| sent.ok()?["task"]["id"].as_str().map(Into::into))
                .collect();
            history.lock().task_ids.clone_from(&ids);
            let (plan, waiting) = watch::channel(None);
            if let Some(id) = ids.first() {
                tokio::join!(self.follow(id, plan, &history), self.decide(id, waiting, &history));
            }
        };
        let _ = timeout(TASK_TIMEOUT, play).await;
        history.into_inner()
    }

    /// Streams the task until it has ended. Once the task waits for approval, its plan's digest is
    /// sent to `plan`.
    async fn follow(
        &self,
        id: &str,
        plan: watch::Sender<Option<String>>,
        history: &Mutex<History>,
    ) {
        let mut last_id = 1;
        loop {
            let request = self
                .request("requester", &format!("/rest/tasks/{id}:subscribe"), Some(&json!({})))
                .header("last-event-id", last_id);
            match timeout(CALL_TIMEOUT, request.send()).await {
                Ok(Ok(response)) if response.status().is_client_error() => {
                    history.lock().is_lost |= response.status() == 404;
                    return;
                }
                Ok(Ok(response)) if response.status().is_success() => {
                    let mut frames = SseStream::from_bytes_stream(response.bytes_stream());
                    history.lock().streams.push(Vec::new());
                    while let Some(Ok(frame)) = frames.next().await {
                        let Some((number, body)) =
                            frame.id.and_then(|id| id.parse().ok()).zip(frame.data)
                        else {
                            continue;
                        };
                        let body: Value = serde_json::from_str(&body).unwrap_or_default();
                        let metadata = &body["statusUpdate"]["status"]["message"]["metadata"];
                        if let Some(digest) = metadata["planDigest"].as_str() {
                            plan.send_replace(Some(digest.into()));
                        }
                        let event = Event::read(&body);
                        if let Some(stream) = history.lock().streams.last_mut() {
                            stream.push((number, event.clone()));
                        }
                        if event.is_final() {
                            return;
                        }
                        last_id = number;
                    }
                }
                _ => {}
            }
            sleep(PAUSE).await;
        }
    }

    async fn decide(
        &self,
        id: &str,
        mut plan: watch::Receiver<Option<String>>,
        history: &Mutex<History>,
    ) {
        let Ok(digest) = plan.wait_for(Option::is_some).await.map(|digest| digest.clone()) else {
            return;
        };
        let vote = async |voter, decision| {
            let path = format!("/api/approvals/{id}/decision");
            let body = json!({ "decision": decision, "digest": digest });
            let counted = self.call(voter, &path, Some(&body)).await;
            history.lock().votes.extend(counted.ok().map(|_| voter));
        };
        let approve = async {
            history.lock().approved_at = Some(Instant::now());
            vote("second", "approve").await;
        };
        let cancel = async {
            let canceled =
                self.call("requester", &format!("/rest/tasks/{id}:cancel"), Some(&json!({}))).await;
            history.lock().canceled = canceled.is_ok();
        };
        vote("first", "approve").await;
        let scenario = history.lock().scenario;
        match scenario {
            Scenario::Approve => approve.await,
            Scenario::Deny => vote("second", "deny").await,
            Scenario::Cancel | Scenario::Allowed => cancel.await,
            Scenario::Race => _ = tokio::join!(approve, cancel),
        }
    }

    /// Reads the task again, and notes in `history` how it ended or that it is lost.
    pub async fn read_ending(&self, history: &mut History) {
        let Some(id) = history.task_ids.first() else { return };
        let Ok(Ok(task)) =
            timeout(TASK_TIMEOUT, self.call("requester", &format!("/rest/tasks/{id}"), None)).await
        else {
            history.is_lost = true;
            return;
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let artifact = task["artifacts"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|artifact| artifact["artifactId"] == "receipt");
        let receipt = artifact.and_then(|artifact| {
            unverified_claims(text(&artifact["parts"][0]["data"]["jws"]).as_bytes())
        });
        history.ending = receipt.map(|receipt| Ending {
            task_id: id.clone(),
            state: text(&task["status"]["state"]).replace("TASK_STATE_", ""),
            reason: text(&receipt["reason"]),
            ran: text(&receipt["ran"]),
            voters: receipt["approvals"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|approval| text(&approval["by"]))
                .collect(),
        });
    }
}
