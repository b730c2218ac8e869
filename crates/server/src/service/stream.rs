//! SendStreamingMessage and SubscribeToTask: a snapshot, then a cursor over the task's log.

use countersign_engine::{Cursor, Owner};
use countersign_protocol::{
    Error, ErrorKind, SendMessageRequest, StreamResponse, TaskState, Timestamp, is_up_to_caller,
};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::OwnedSemaphorePermit;

use super::context::Context;
use super::ids::require_id;
use super::send::bare_message;
use super::state::Service;
use super::tasks::HistoryLimit;
use crate::waiting;

pub(crate) struct Event {
    /// The number of the last log entry that the reader has now seen.
    pub id: u64,
    pub body: StreamResponse,
    pub is_last: bool,
}

pub(crate) struct Events {
    pub first: Event,
    /// The later events. Their ids count up from the first one's, with no gaps.
    pub rest: BoxStream<'static, Result<Event, Error>>,
}

impl Service {
    pub(super) async fn send_streaming(
        &self,
        context: &Context,
        owner: Owner,
        request: Box<SendMessageRequest>,
    ) -> Result<Box<Events>, Error> {
        let history =
            HistoryLimit::new("configuration.historyLength", request.configuration.history_length)?;
        let permit = self.stream_permit()?;
        let mut accepted = self.submit(context, owner, request).await?;
        let first = match &accepted.head.status.message {
            Some(reply) if accepted.head.hidden => bare_message(reply.clone()).into(),
            _ => StreamResponse::Task(history.trim(accepted.task_at_start(&self.engine).await?)),
        };
        let cursor = Cursor::new(&self.engine, &accepted.head, accepted.seq);
        // The stream closes at input-required, where the sender must act next. It stays open at
        // auth-required, where someone else must.
        Ok(events(accepted.seq, first, cursor, is_up_to_caller, permit, context))
    }

    pub(super) async fn subscribe(
        &self,
        context: &Context,
        owner: &Owner,
        task_id: &str,
    ) -> Result<Box<Events>, Error> {
        require_id("id", task_id)?;
        let head = self.engine.owned(task_id, owner).await?;
        if head.state().is_terminal() {
            let problem =
                format!("the task is {}, so it has no more events; use GetTask", head.state());
            return Err(Error::new(ErrorKind::UnsupportedOperation, problem));
        }
        let permit = self.stream_permit()?;
        let seq = context.last_event_id.map_or(head.seq, |id| id.clamp(1, head.seq));
        let first = StreamResponse::Task(self.engine.task(&head, seq).await?);
        let cursor = Cursor::new(&self.engine, &head, seq);
        Ok(events(seq, first, cursor, TaskState::is_terminal, permit, context))
    }

    fn stream_permit(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.streams.clone().try_acquire_owned().map_err(|_| {
            let problem = format!(
                "the agent has reached its limit of {} open streams; try again later",
                self.limits.max_streams
            );
            Error::new(ErrorKind::Unavailable, problem)
        })
    }
}

/// A stream of `body` and then the events at `cursor`. It ends after a bare message, or a status
/// for whose state `closes_at` is true.
fn events(
    id: u64,
    body: StreamResponse,
    mut cursor: Cursor,
    closes_at: fn(TaskState) -> bool,
    permit: OwnedSemaphorePermit,
    context: &Context,
) -> Box<Events> {
    let (expires, hides_waits) = (context.caller.expires(), context.hides_waits);
    let event = move |id, body: StreamResponse| {
        let is_last = matches!(body, StreamResponse::Message(_))
            || body.status().is_some_and(|status| closes_at(status.state));
        Event { id, body: if hides_waits { waiting::hide_in_event(body) } else { body }, is_last }
    };
    let first = event(id, body);
    let mut ended = first.is_last;
    let rest = async_stream::try_stream! {
        let _permit = permit;
        while !ended {
            let (id, body) = before_expiry(expires, cursor.next()).await?;
            let next = event(id, body);
            ended = next.is_last;
            yield next;
        }
    };
    Box::new(Events { first, rest: rest.boxed() })
}

/// Waits for `next`, but fails if the reader's credential expires first, so that the reader sees
/// nothing after that time.
async fn before_expiry<T>(
    expires: Option<Timestamp>,
    next: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let Some(expires) = expires else { return next.await };
    match tokio::time::timeout(expires.since(Timestamp::now()), next).await {
        Ok(next) if Timestamp::now() < expires => next,
        _ => Err(Error::new(
            ErrorKind::Unauthenticated,
            "the credential has expired; subscribe again with a new one",
        )),
    }
}
