//! The checks of one interface. Their calls are not retried or reconnected, which would hide
//! faults.

use std::collections::HashSet;
use std::time::Duration;

use countersign_client::{Client, ClientBuilder, ClientError, call_without_reconnect};
use countersign_protocol::{
    Call, DEDUPLICATION_URI, ErrorKind, GetTaskRequest, Message, Part, Reply, SendMessageRequest,
    SendMessageResponse, StreamResponse, Task, TaskState, Version, declares, header, new_id,
};
use countersign_trust::random_token;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::verdict::{Results, Verdict, fail, skip, warn};

/// How long a stream may stay open after its task has ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Interface<'a> {
    pub name: String,
    pub client: Client,
    /// Makes clients for this interface with the user's credential, and with none.
    pub authenticated: ClientBuilder,
    pub anonymous: ClientBuilder,
    pub probe: &'a [Part],
    pub skill: Option<&'a str>,
    pub time_limit: Duration,
}

/// Passes only if the call was refused with this kind of error.
fn refused<T>(result: Result<T, ClientError>, what: &str, expected: ErrorKind) -> Verdict {
    match result {
        Err(error) if error.kind() == Some(expected) => {
            Ok(format!("{what} gets {}", expected.reason()))
        }
        Err(error) => fail(format!(
            "{what} must get {}, and got {}: {error}",
            expected.reason(),
            error.kind().map_or("no answer", ErrorKind::reason)
        )),
        Ok(_) => fail(format!("{what} must get {}, and was accepted", expected.reason())),
    }
}

fn require_task(task: Option<&Task>) -> Verdict<&Task> {
    task.map_or_else(|| skip("the probe made no task"), Ok)
}

impl Interface<'_> {
    /// Runs every check. Returns the id of a task that has ended or paused, so that the caller can
    /// compare it across interfaces.
    pub async fn check(&self, results: &mut Results) -> Option<String> {
        let mut task = None;
        let mut add = |check, section, verdict| results.add(&self.name, check, section, verdict);
        add("send", "3.2.2", self.within(self.send(&mut task)).await);
        let task = task.as_ref();
        add("status", "3.1.3", self.within(self.status(task)).await);
        add("artifacts", "4.1.7", artifacts(task));
        add("streaming", "3.1.2", self.within(self.streaming()).await);
        add("cancel", "3.1.5", self.within(self.cancel(task)).await);
        add("errors", "5.4", self.within(self.unknown_task()).await);
        add("ended tasks", "3.1.1", self.within(self.message_to_ended(task)).await);
        add("deduplication", "3.3.1", self.within(self.deduplication()).await);
        add("authentication", "7.4", self.within(self.authentication()).await);
        add("versions", "3.6.2", self.within(self.versions()).await);
        task.map(|task| task.id.clone())
    }

    pub async fn within<T>(&self, check: impl Future<Output = Verdict<T>>) -> Verdict<T> {
        timeout(self.time_limit, check)
            .await
            .unwrap_or_else(|_| fail(format!("no answer within {:?}", self.time_limit)))
    }

    fn message(&self) -> Message {
        let message = Message::new(self.probe.to_vec());
        match self.skill {
            Some(id) => message.with_metadata("skillId", id),
            None => message,
        }
    }

    async fn send(&self, made: &mut Option<Task>) -> Verdict {
        let task = match self.client.send(self.message()).await? {
            SendMessageResponse::Message(reply) if reply.parts.is_empty() => {
                return fail("the reply has no parts");
            }
            SendMessageResponse::Message(_) => return Ok("the agent replied with a message".into()),
            SendMessageResponse::Task(task) if task.id.is_empty() => {
                return fail("the task has no id");
            }
            SendMessageResponse::Task(task) => made.insert(task),
        };
        match task.status.state {
            state if state.is_settled() => Ok(format!("the task is {state}")),
            state => fail(format!("a blocking send returned while the task was {state}")),
        }
    }

    async fn status(&self, sent: Option<&Task>) -> Verdict {
        let sent = require_task(sent)?;
        let mut request = GetTaskRequest::from(&sent.id);
        request.history_length = Some(0);
        let got = self.client.get_task(request).await?;
        if (&got.id, &got.context_id) != (&sent.id, &sent.context_id) {
            return fail("GetTask returned another task or context");
        }
        if sent.status.state.is_terminal() && got.status.state != sent.status.state {
            return fail(format!(
                "the task was {}, and GetTask says {}",
                sent.status.state, got.status.state
            ));
        }
        if got.history.is_empty() {
            Ok("GetTask agrees with the send".into())
        } else {
            warn("historyLength 0 returned history")
        }
    }

    async fn streaming(&self) -> Verdict {
        let opened = call_without_reconnect(
            &self.client,
            Call::SendStreaming(SendMessageRequest::new(self.message()).into()),
        )
        .await;
        if self.client.card().card().capabilities.streaming != Some(true) {
            return refused(
                opened,
                "streaming, which the card does not declare,",
                ErrorKind::UnsupportedOperation,
            );
        }
        let mut events = opened?;
        let mut task = match events.next().await.transpose()? {
            Some((_, Reply::Event(StreamResponse::Task(task)))) => Some(task),
            Some((_, Reply::Event(StreamResponse::Message(_)))) => None,
            _ => return fail("the stream does not begin with a task or a message"),
        };
        while let Some(task) = task.as_mut().filter(|task| !task.status.state.is_settled()) {
            match events.next().await.transpose()? {
                Some((_, Reply::Event(event))) if event.task_id() == task.id => task.apply(event),
                Some(_) => return fail("the stream carries an event of another task"),
                None => {
                    return fail(format!(
                        "the stream closed while the task was {}",
                        task.status.state
                    ));
                }
            }
        }
        if let Some(paused) = task.as_ref().filter(|task| task.status.state.is_paused()) {
            let _ = self.client.cancel(&paused.id).await;
            return Ok(format!("the stream led to {}", paused.status.state));
        }
        // A last snapshot is allowed.
        let closes = async { while events.next().await.is_some() {} };
        timeout(CLOSE_TIMEOUT, closes)
            .await
            .or_else(|_| fail("the stream stayed open after its last event"))?;
        Ok("the stream ran to its end and closed".into())
    }

    async fn cancel(&self, task: Option<&Task>) -> Verdict {
        let task = require_task(task)?;
        let once = async {
            call_without_reconnect(&self.client, Call::Cancel(task.id.as_str().into()))
                .await?
                .next()
                .await
                .transpose()
        };
        match (task.status.state, once.await) {
            (TaskState::Canceled, _) => skip("the probe's task canceled itself"),
            (state, result) if state.is_terminal() => {
                refused(result, &format!("canceling a {state} task"), ErrorKind::TaskNotCancelable)
            }
            (_, Err(error)) if error.kind() == Some(ErrorKind::TaskNotCancelable) => {
                Ok("the agent says that the task cannot be canceled".into())
            }
            (_, Ok(Some((_, Reply::Task(task))))) if task.status.state == TaskState::Canceled => {
                Ok("the task was canceled".into())
            }
            (_, result) => result
                .map_err(Into::into)
                .and_then(|_| warn("the cancel was accepted, and the task is not canceled yet")),
        }
    }

    async fn unknown_task(&self) -> Verdict {
        refused(self.client.get_task(new_id()).await, "an unknown task", ErrorKind::TaskNotFound)
    }

    async fn message_to_ended(&self, task: Option<&Task>) -> Verdict {
        let task = self.client.get_task(&require_task(task)?.id).await?;
        if !task.status.state.is_terminal() {
            return skip("the probe's task has not ended");
        }
        let mut message = self.message();
        message.task_id = task.id;
        let result = self.client.send(message).await;
        match (self.client.interface().1, result) {
            // 0.3 does not say which error this is.
            (Version::V0_3, Err(ClientError::Protocol(_))) => {
                Ok("a message to an ended task is refused".into())
            }
            (_, result) => {
                refused(result, "a message to an ended task", ErrorKind::UnsupportedOperation)
            }
        }
    }

    /// The specification lets an agent run a repeated message again, so that fails only if the card
    /// promises otherwise.
    async fn deduplication(&self) -> Verdict {
        let message = self.message();
        let send = async || self.client.send(message.clone()).await;
        let (first, second) = (send().await?, send().await);
        for sent in [Ok(&first), second.as_ref()] {
            if let Ok(SendMessageResponse::Task(task)) = sent
                && task.status.state.is_paused()
            {
                let _ = self.client.cancel(&task.id).await;
            }
        }
        let is_promised = declares(self.client.card().card(), DEDUPLICATION_URI);
        let is_same = match (&first, &second) {
            (SendMessageResponse::Task(first), Ok(SendMessageResponse::Task(second))) => {
                first.id == second.id
            }
            // An agent that builds its reply from the message alone would repeat it either way.
            (SendMessageResponse::Message(_), Ok(second)) if first == *second && !is_promised => {
                return skip(
                    "a repeated message got an equal reply, which does not show if it ran",
                );
            }
            (_, Ok(second)) => first == *second,
            (_, Err(error)) if !is_promised && error.kind().is_some() => {
                return warn(format!("a repeated messageId is refused: {error}"));
            }
            (_, Err(error)) => return fail(format!("a repeated messageId got an error: {error}")),
        };
        match (is_same, is_promised) {
            (true, true) => Ok("a repeated messageId gets its first answer, as promised".into()),
            (true, false) => Ok("a repeated messageId gets its first task, with no promise".into()),
            (false, true) => fail("the card promises deduplication, and a repeat ran again"),
            (false, false) => warn("a repeated messageId runs again, so a retry is not safe"),
        }
    }

    async fn authentication(&self) -> Verdict {
        let card = self.client.card();
        let required = card.served().get("securityRequirements").or(card.served().get("security"));
        if required.is_none_or(|requirements| requirements.get(0).is_none()) {
            return skip("the card requires no credential");
        }
        let forged = self.anonymous.clone().bearer(random_token()).connect().await?;
        refused(
            forged.send(self.message()).await,
            "a made-up credential",
            ErrorKind::Unauthenticated,
        )?;
        refused(
            self.anonymous.clone().connect().await?.send(self.message()).await,
            "a missing or made-up credential",
            ErrorKind::Unauthenticated,
        )
    }

    async fn versions(&self) -> Verdict {
        if self.client.interface().1 == Version::V0_3 {
            return skip("0.3 has no version negotiation");
        }
        let future = self.authenticated.clone().header(header::VERSION, "99.0").connect().await?;
        refused(future.get_task(new_id()).await, "version 99.0", ErrorKind::VersionNotSupported)
    }
}

fn artifacts(task: Option<&Task>) -> Verdict {
    let artifacts = &require_task(task)?.artifacts;
    let mut ids = HashSet::new();
    match artifacts.iter().find(|artifact| {
        artifact.artifact_id.is_empty()
            || artifact.parts.is_empty()
            || !ids.insert(&artifact.artifact_id)
    }) {
        Some(artifact) => fail(format!(
            "the artifact {:?} needs an id of its own and at least one part",
            artifact.artifact_id
        )),
        None if artifacts.is_empty() => skip("the probe's task has no artifacts"),
        None => Ok("each artifact has an id of its own, and parts".into()),
    }
}
