//! Asking a supervising agent. Whatever goes wrong, its seat passes to people; nothing approves.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_client::{Client, ClientError};
use countersign_engine::{Head, task_span, trace};
use countersign_protocol::{
    ErrorKind, Message, Part, SendMessageRequest, Task, TaskState, Terms, Timestamp, json, media,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tracing::{Instrument, Span};

use crate::Gate;
use crate::approval::{
    Ballot, Channel, Decision, Demand, Desk, MAX_NOTE_BYTES, Quorum, Refusal, Voter, is_requester,
    waiting_case,
};
use crate::case::Case;
use crate::outbox::Follower;
use crate::payload::Payload;
use crate::settings::Supervisor;

const REVIEW_TYPE: &str = "application/vnd.countersign.review.v1+json";
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);

pub(crate) fn follower_name(supervisor: &Supervisor) -> String {
    format!("supervisor/{}", supervisor.identity.name())
}

pub(crate) fn followers(gate: &Gate) -> impl Iterator<Item = (String, Arc<dyn Follower>)> {
    gate.supervisors.iter().map(|(name, it)| {
        (follower_name(it), Arc::new(Liaison { name: name.clone(), client: OnceCell::new() }) as _)
    })
}

struct Liaison {
    name: String,
    client: OnceCell<Client>,
}

/// Where the exchange about one plan stands. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exchange {
    digest: String,
    since: Timestamp,
    /// The supervisor's own task.
    task_id: Option<String>,
}

#[derive(Deserialize)]
struct Review {
    decision: Decision,
    digest: String,
    reason: String,
}

#[async_trait]
impl Follower for Liaison {
    async fn catch_up(
        &self,
        desk: &Desk,
        task_id: &str,
        memo: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        let supervisor = &desk.gate.supervisors[&self.name];
        let voter = Voter { identity: supervisor.identity.clone(), channel: Channel::Agent };
        let head = desk.engine.head(task_id).await.map_err(|error| error.to_string())?;
        let is_asked = |case: &Case| {
            let has_answered = case
                .current_votes()
                .any(|it| it.vote.channel == Channel::Agent && it.vote.by == self.name);
            !has_answered
                && supervisor.skills.contains(&case.outline.skill)
                && Quorum::of_waiting(&desk.gate, case).wants(&voter)
        };
        let Ok(mut case) = waiting_case(&head, &voter.identity, Timestamp::now()) else {
            return Ok(None);
        };
        Demand::refresh(&desk.gate, &mut case).await.map_err(|error| error.to_string())?;
        if !is_asked(&case) {
            return Ok(None);
        }

        let earlier = Exchange::deserialize(&*memo).ok().filter(|it| it.digest == case.digest);
        let mut exchange = earlier.unwrap_or(Exchange {
            digest: case.digest.clone(),
            since: Timestamp::now(),
            task_id: None,
        });
        let escalate = |why: &str| Ballot::new(Decision::Escalate, &case.digest, Some(why.into()));
        let ballot = if is_requester(&desk.gate, &case, &voter.identity) {
            escalate("It cannot decide its own request")
        } else {
            // Only the question is a span, and not each look for its answer.
            let span = if exchange.task_id.is_none() {
                task_span!("ask supervisor", head)
            } else {
                Span::none()
            };
            let payload = match exchange.task_id {
                None => Some(desk.payload(&case).await.map_err(|error| error.to_string())?),
                Some(_) => None,
            };
            let asked = timeout(
                CALL_TIMEOUT.min(supervisor.timeout),
                self.ask(desk, &head, &case, payload, &mut exchange).instrument(span),
            )
            .await;
            *memo = json::to_value(&exchange);
            let now = Timestamp::now();
            match asked {
                Ok(Ok(Some(task))) if task.status.state.is_settled() => {
                    read_review(&task, &case).unwrap_or_else(escalate)
                }
                Ok(Ok(None)) => escalate("It answered with a message, and no review"),
                Ok(Err(error))
                    if !error.is_transient() && error.kind() != Some(ErrorKind::TaskNotFound) =>
                {
                    tracing::warn!(task = task_id, supervisor = self.name, kind = ?error.kind(), cause = ?error.kind().is_none().then(|| error.to_string()), "the supervisor cannot be asked");
                    escalate("It could not be asked; the gate's log has the cause")
                }
                _ if now >= exchange.since + supervisor.timeout => {
                    escalate("It did not answer in time")
                }
                _ => {
                    return Ok(Some(
                        now + (now.since(exchange.since) / 4).clamp(FIRST_POLL, SLOWEST_POLL),
                    ));
                }
            }
        };
        let counted = match desk.cast(&voter, task_id, &ballot).await {
            Err(Refusal::AlreadyVoted) => {
                desk.cast(&voter, task_id, &escalate("Its person has a seat already")).await
            }
            counted => counted,
        };
        match counted {
            Err(Refusal::Protocol(error)) => Err(error.to_string()),
            // Any other refusal means that the request has moved on without it.
            _ => Ok(None),
        }
    }
}

impl Liaison {
    /// The message's id names the plan, so a supervisor that deduplicates reviews it once however
    /// often either side restarts. One that has forgotten its task is asked again. With no
    /// question, this looks at the task that the last one opened.
    async fn ask(
        &self,
        desk: &Desk,
        head: &Head,
        case: &Case,
        question: Option<Payload>,
        exchange: &mut Exchange,
    ) -> Result<Option<Task>, ClientError> {
        let connect = || desk.gate.supervisors[&self.name].client.clone().connect();
        let client = self
            .client
            .get_or_try_init(connect)
            .await?
            .with_trace(trace::onward(head.trace.as_ref()).as_ref());
        let Some(Payload { plan, claims, .. }) =
            question.map(|payload| desk.for_approvers(payload))
        else {
            let found = client.get_task(exchange.task_id.as_deref().unwrap_or_default()).await;
            exchange.task_id.take_if(|_| {
                found.as_ref().is_err_and(|it| it.kind() == Some(ErrorKind::TaskNotFound))
            });
            return found.map(Some);
        };
        let question = json!({ "digest": case.digest, "plan": plan, "claims": claims });
        let message = Message::from(Part::data(question).with_media_type("application/json"))
            .with_id(format!("{}/{}", self.name, case.digest));
        let terms = Terms::default()
            .with_correlation_id(head.correlation_id())
            .with_deadline(case.outline.expires_at);
        let task = client
            .send(SendMessageRequest::new(message).with_terms(&terms).return_immediately())
            .await?
            .into_task();
        exchange.task_id = task.as_ref().map(|it| it.id.clone());
        Ok(task)
    }
}

/// The error says why the answer does not count.
fn read_review(task: &Task, case: &Case) -> Result<Ballot, &'static str> {
    if task.status.state != TaskState::Completed {
        return Err("Its task did not complete");
    }
    let parts = task.artifacts.iter().flat_map(|it| &it.parts);
    let reviews: Vec<_> = parts
        .filter(|it| media::essence(&it.media_type).eq_ignore_ascii_case(REVIEW_TYPE))
        .collect();
    let [part] = reviews[..] else { return Err("Its answer does not hold exactly one review") };
    let review = part.as_data().and_then(|it| Review::deserialize(it).ok());
    let Review { decision, digest, mut reason } = review
        .filter(|it| it.decision != Decision::Return && !it.reason.trim().is_empty())
        .ok_or("Its review is malformed")?;
    if digest != case.digest {
        return Err("Its review names another plan");
    }
    reason.truncate(reason.floor_char_boundary(MAX_NOTE_BYTES));
    Ok(Ballot::new(decision, digest, Some(reason)))
}
