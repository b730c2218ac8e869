//! Asking a supervising agent. Whatever goes wrong, its seat passes to people; nothing approves.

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

/// How far the asking about one plan has got. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exchange {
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
    LookAgain(Timestamp),
}

#[async_trait]
impl Follower for Supervisor {
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        state: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        let name = &self.settings.name;
        let pending = approvals.pending_review(name, task_id).await;
        let Some(pending) = pending.map_err(|error| error.to_string())? else { return Ok(None) };
        let ballot = if pending.is_own_request {
            escalation(&pending, "It cannot decide its own request")
        } else {
            match self.advance(approvals, &pending, state).await? {
                Progress::Decided(ballot) => ballot,
                Progress::LookAgain(at) => return Ok(Some(at)),
            }
        };
        let mut counted = approvals.decide_as_supervisor(name, task_id, &ballot).await;
        if let Err(Refusal::AlreadyVoted) = counted {
            let ballot = escalation(&pending, "Its person has a seat already");
            counted = approvals.decide_as_supervisor(name, task_id, &ballot).await;
        }
        match counted {
            Err(Refusal::Protocol(error)) => Err(error.to_string()),
            // Any other refusal means that the request has moved on without it.
            _ => Ok(None),
        }
    }
}

impl Supervisor {
    pub fn new(settings: Settings) -> Self {
        Self { settings, client: OnceCell::new() }
    }

    /// Asks the question if it has not been asked, and else looks for its answer.
    async fn advance(
        &self,
        approvals: &Approvals,
        pending: &PendingReview,
        state: &mut Value,
    ) -> Result<Progress, String> {
        let Settings { name, timeout: patience, .. } = &self.settings;
        let earlier = Exchange::deserialize(&*state).ok();
        let mut exchange =
            earlier.filter(|earlier| earlier.digest == pending.digest()).unwrap_or(Exchange {
                digest: pending.digest().into(),
                since: Timestamp::now(),
                task_id: None,
            });
        // The question gets a span in the task's trace. Each look for its answer does not.
        let (question, span) = match exchange.task_id {
            Some(_) => (None, Span::none()),
            None => {
                let span = task_span!("ask supervisor", pending.head);
                let question = approvals.review_question(pending).await;
                (Some(question.map_err(|error| error.to_string())?), span)
            }
        };
        let call = self.call(pending, question, &mut exchange).instrument(span);
        let answer = timeout(CALL_TIMEOUT.min(*patience), call).await;
        *state = json::to_value(&exchange);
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
            _ if now >= exchange.since + *patience => "It did not answer in time",
            _ => {
                let pause = (now.since(exchange.since) / 4).clamp(FIRST_POLL, SLOWEST_POLL);
                return Ok(Progress::LookAgain(now + pause));
            }
        };
        Ok(Progress::Decided(escalation(pending, why_escalated)))
    }

    /// Sends the question, or with none, gets the task that the question opened.
    ///
    /// The message's id names the plan, so a supervisor that deduplicates reviews it once, however
    /// often either side restarts. One that has forgotten its task is asked again.
    async fn call(
        &self,
        pending: &PendingReview,
        question: Option<Value>,
        exchange: &mut Exchange,
    ) -> Result<Option<Task>, ClientError> {
        let client = self.client.get_or_try_init(|| self.settings.client.clone().connect()).await?;
        let client = client.with_trace(trace::onward(pending.head.trace.as_ref()).as_ref());
        let Some(question) = question else {
            let found = client.get_task(exchange.task_id.as_deref().unwrap_or_default()).await;
            if found.as_ref().is_err_and(|error| error.kind() == Some(ErrorKind::TaskNotFound)) {
                exchange.task_id = None;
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
        exchange.task_id = task.as_ref().map(|task| task.id.clone());
        Ok(task)
    }
}

fn escalation(pending: &PendingReview, why: &str) -> Ballot {
    Ballot::new(Decision::Escalate, pending.digest(), Some(why.into()))
}

/// The error says why the answer does not count.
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
