//! Asking a supervising agent to review a plan. If anything goes wrong, its seat is escalated to
//! people: a failure never approves.

use std::time::Duration;

use async_trait::async_trait;
use countersign_client::{Client, ClientBuilder, ClientError};
use countersign_engine::gate_api::{task_span, trace};
use countersign_gate::approvals::outbox::Follower;
use countersign_gate::approvals::{
    Approvals, Ballot, Decision, MAX_NOTE_BYTES, PendingReview, Refusal,
};
use countersign_protocol::{
    ErrorKind, Message, Part, SendMessageRequest, Task, TaskState, Terms, Timestamp, json, media,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tracing::{Instrument, Span};

const REVIEW_TYPE: &str = "application/vnd.countersign.review.v1+json";
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);

/// How to reach a supervisor. What it may decide is in the gate's own settings.
pub struct Settings {
    pub name: String,
    pub client: ClientBuilder,
    /// How long it has to answer.
    pub timeout: Duration,
}

pub struct Supervisor {
    settings: Settings,
    client: OnceCell<Client>,
}

/// How far the review of one plan has got. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReviewState {
    digest: String,
    since: Timestamp,
    /// The supervisor's own task, once it has been asked.
    task_id: Option<String>,
}

/// The artifact that a supervisor answers with.
#[derive(Deserialize)]
struct Review {
    decision: Decision,
    digest: String,
    reason: String,
}

enum Progress {
    Decided(Ballot),
    PollAt(Timestamp),
}

#[async_trait]
impl Follower for Supervisor {
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        stored: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        let name = &self.settings.name;
        let pending = approvals.pending_review(name, task_id).await;
        let Some(pending) = pending.map_err(|error| error.to_string())? else { return Ok(None) };
        let ballot = if pending.is_own_request {
            escalation(&pending, "It cannot decide its own request")
        } else {
            match self.advance(approvals, &pending, stored).await? {
                Progress::Decided(ballot) => ballot,
                Progress::PollAt(at) => return Ok(Some(at)),
            }
        };
        match approvals.decide_as_supervisor(name, task_id, &ballot).await {
            Err(Refusal::Protocol(error)) => Err(error.to_string()),
            // Any other refusal means that the request no longer needs this supervisor's vote.
            _ => Ok(None),
        }
    }
}

impl Supervisor {
    pub fn new(settings: Settings) -> Self {
        Self { settings, client: OnceCell::new() }
    }

    /// Sends the question if it has not been sent, and otherwise polls for the answer.
    async fn advance(
        &self,
        approvals: &Approvals,
        pending: &PendingReview,
        stored: &mut Value,
    ) -> Result<Progress, String> {
        let Settings { name, timeout: time_limit, .. } = &self.settings;
        let earlier = ReviewState::deserialize(&*stored).ok();
        let mut state =
            earlier.filter(|earlier| earlier.digest == pending.digest()).unwrap_or(ReviewState {
                digest: pending.digest().into(),
                since: Timestamp::now(),
                task_id: None,
            });
        // Sending the question gets a span in the task's trace. Polling does not.
        let (question, span) = match state.task_id {
            Some(_) => (None, Span::none()),
            None => {
                let span = task_span!("ask supervisor", pending.head);
                let question = approvals.review_question(pending).await;
                (Some(question.map_err(|error| error.to_string())?), span)
            }
        };
        let call = self.call(pending, question, &mut state).instrument(span);
        let answer = timeout(CALL_TIMEOUT.min(*time_limit), call).await;
        *stored = json::to_value(&state);
        let now = Timestamp::now();
        let why_escalated = match answer {
            Ok(Ok(Some(task))) if task.status.state.is_settled() => {
                match read_review(&task, pending.digest()) {
                    Ok(ballot) => return Ok(Progress::Decided(ballot)),
                    Err(why) => why,
                }
            }
            Ok(Ok(None)) => "It answered with a message, and no review",
            Ok(Err(error))
                if !error.is_transient() && error.kind() != Some(ErrorKind::TaskNotFound) =>
            {
                tracing::warn!(
                    task = pending.head.id,
                    supervisor = name,
                    kind = ?error.kind(),
                    cause = ?error.kind().is_none().then(|| error.to_string()),
                    "the supervisor cannot be asked"
                );
                "It could not be asked; the gate's log has the cause"
            }
            _ if now >= state.since + *time_limit => "It did not answer in time",
            _ => {
                let pause = (now.since(state.since) / 4).clamp(FIRST_POLL, SLOWEST_POLL);
                return Ok(Progress::PollAt(now + pause));
            }
        };
        Ok(Progress::Decided(escalation(pending, why_escalated)))
    }

    /// Sends `question` if there is one, and otherwise fetches the task that it opened.
    ///
    /// The message's id has the plan's digest, so a supervisor that deduplicates reviews a plan
    /// once, however often either side restarts. A supervisor that has lost its task is asked
    /// again.
    async fn call(
        &self,
        pending: &PendingReview,
        question: Option<Value>,
        state: &mut ReviewState,
    ) -> Result<Option<Task>, ClientError> {
        let client = self.client.get_or_try_init(|| self.settings.client.clone().connect()).await?;
        let client = client.with_trace(trace::onward(pending.head.trace.as_ref()).as_ref());
        let Some(question) = question else {
            let found = client.get_task(state.task_id.as_deref().unwrap_or_default()).await;
            if found.as_ref().is_err_and(|error| error.kind() == Some(ErrorKind::TaskNotFound)) {
                state.task_id = None;
            }
            return found.map(Some);
        };
        let message = Message::from(Part::data(question).with_media_type("application/json"))
            .with_id(format!("{}/{}", self.settings.name, pending.digest()));
        let terms = Terms::default()
            .with_correlation_id(pending.head.correlation_id())
            .with_deadline(pending.expires_at());
        let request = SendMessageRequest::new(message).with_terms(&terms).return_immediately();
        let task = client.send(request).await?.into_task();
        state.task_id = task.as_ref().map(|task| task.id.clone());
        Ok(task)
    }
}

fn escalation(pending: &PendingReview, why: &str) -> Ballot {
    Ballot::new(Decision::Escalate, pending.digest(), Some(why.into()))
}

/// Reads the supervisor's finished task as a ballot. The error says why its answer does not count.
fn read_review(task: &Task, plan_digest: &str) -> Result<Ballot, &'static str> {
    if task.status.state != TaskState::Completed {
        return Err("Its task did not complete");
    }
    let parts = task.artifacts.iter().flat_map(|artifact| &artifact.parts);
    let reviews: Vec<_> = parts
        .filter(|part| media::essence(&part.media_type).eq_ignore_ascii_case(REVIEW_TYPE))
        .collect();
    let [part] = reviews[..] else { return Err("Its answer does not hold exactly one review") };
    let review = part.as_data().and_then(|data| Review::deserialize(data).ok());
    let Review { decision, digest, mut reason } = review
        .filter(|review| review.decision != Decision::Return && !review.reason.trim().is_empty())
        .ok_or("Its review is malformed")?;
    if digest != plan_digest {
        return Err("Its review names another plan");
    }
    reason.truncate(reason.floor_char_boundary(MAX_NOTE_BYTES));
    Ok(Ballot::new(decision, digest, Some(reason)))
}
