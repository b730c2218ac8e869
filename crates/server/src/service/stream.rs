//! SendStreamingMessage and SubscribeToTask: a snapshot, then a cursor over the task's log.

use countersign_engine::{Cursor, Owner};
use countersign_protocol::{
    Error, ErrorKind, SendMessageRequest, StreamResponse, TaskState, Timestamp,
};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::OwnedSemaphorePermit;

use super::send::bare;
use super::tasks::History;
use super::{Context, Service, require_id};

pub(crate) struct Event {
    /// The number of the last log entry that the reader has now seen.
    pub id: u64,
    pub body: StreamResponse,
    pub is_last: bool,
}

pub(crate) struct Events {
    pub first: Event,
    /// Numbered on from the first, with no gaps.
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
            History::new("configuration.historyLength", request.configuration.history_length)?;
        let permit = self.stream_permit()?;
        let mut accepted = self.submit(context, owner, request).await?;
        let first = match &accepted.head.status.message {
            Some(reply) if accepted.head.hidden => bare(reply.clone()).into(),
            _ => StreamResponse::Task(history.trim(accepted.task_at_start(&self.engine).await?)),
        };
        // The next move at input-required is the sender's. At auth-required it is someone else's.
        let closes = countersign_protocol::is_up_to_caller;
        Ok(events(
            accepted.seq,
            first,
            Cursor::new(&self.engine, &accepted.head, accepted.seq),
            closes,
            permit,
            context.caller.expires(),
        ))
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
        Ok(events(
            seq,
            first,
            Cursor::new(&self.engine, &head, seq),
            TaskState::is_terminal,
            permit,
            context.caller.expires(),
        ))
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

fn events(
    id: u64,
    body: StreamResponse,
    mut cursor: Cursor,
    closes: fn(TaskState) -> bool,
    permit: OwnedSemaphorePermit,
    expires: Option<Timestamp>,
) -> Box<Events> {
    let event = move |id, body: StreamResponse| {
        let is_last = matches!(body, StreamResponse::Message(_))
            || body.status().is_some_and(|it| closes(it.state));
        Event { id, body, is_last }
    };
    let first = event(id, body);
    let mut ended = first.is_last;
    let rest = async_stream::try_stream! {
        let _permit = permit;
        while !ended {
            let (id, body) = before(expires, cursor.next()).await?;
            let next = event(id, body);
            ended = next.is_last;
            yield next;
        }
    };
    Box::new(Events { first, rest: rest.boxed() })
}

/// A reader sees nothing more once its credential has run out.
async fn before<T>(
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
