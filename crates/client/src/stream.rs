//! Following a task across broken connections.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use countersign_protocol::{
    Call, ErrorKind, Reply, SendMessageRequest, SendMessageResponse, StreamResponse, Task, Terms,
    declares, is_up_to_caller,
};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};

use crate::connection::Connection;
use crate::error::{ClientError, Result, malformed, wrong_result};
use crate::transport::Replies;

const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// A task's events, with no gap or repeat, however often the connection breaks.
///
/// It ends when the task ends or needs input, and stays open through auth-required. Where events
/// were missed and cannot be replayed, it yields a [`StreamResponse::Task`], which replaces
/// everything before it. [`task`](Self::task) does that bookkeeping for you.
#[must_use = "a stream does nothing until it is read"]
pub struct TaskStream {
    events: BoxStream<'static, Result<StreamResponse>>,
    latest: Option<SendMessageResponse>,
}

impl TaskStream {
    pub(crate) async fn send(connection: Connection, request: SendMessageRequest) -> Result<Self> {
        let continues = !request.message.task_id.is_empty();
        let mut reader = EventReader::new(connection, String::new());
        let first = if reader.can_stream() {
            reader.open(Call::SendStreaming(request.into())).await?
        } else {
            reader.connection.send(request).await?.into()
        };
        // When a message continues a task, some agents open the stream with the task's state from
        // before that message.
        let is_stale = continues && reader.replies.is_some() && !reader.can_replay();
        Ok(reader.into_stream(first, is_stale))
    }

    pub(crate) async fn subscribe(connection: Connection, task_id: &str) -> Result<Self> {
        let mut reader = EventReader::new(connection, task_id.into());
        let first = reader.reconnect().await?;
        let reads_past_first = reader.replies.is_some();
        Ok(reader.into_stream(first, reads_past_first))
    }

    /// The next event, or `None` after the last. Nothing follows an error.
    pub async fn next(&mut self) -> Option<Result<StreamResponse>> {
        StreamExt::next(self).await
    }

    /// The task with all events so far applied. `None` before the first event, or after a bare
    /// message.
    pub fn task(&self) -> Option<&Task> {
        if let Some(SendMessageResponse::Task(task)) = &self.latest { Some(task) } else { None }
    }

    /// Reads to the end, through any wait for authorization, and returns the task or the message.
    pub async fn finish(mut self) -> Result<SendMessageResponse> {
        while self.next().await.transpose()?.is_some() {}
        self.latest.ok_or_else(|| malformed("the stream had no events"))
    }

    fn apply(&mut self, event: StreamResponse) {
        match (&mut self.latest, event) {
            (Some(SendMessageResponse::Task(task)), event) => task.apply(event),
            (_, StreamResponse::Message(message)) => {
                self.latest = Some(SendMessageResponse::Message(message))
            }
            // Some agents skip the opening snapshot.
            (_, event) => {
                let mut task = Task::default();
                task.id = event.task_id().into();
                match &event {
                    StreamResponse::StatusUpdate(update) => {
                        task.context_id.clone_from(&update.context_id)
                    }
                    StreamResponse::ArtifactUpdate(update) => {
                        task.context_id.clone_from(&update.context_id)
                    }
                    _ => {}
                }
                task.apply(event);
                self.latest = Some(SendMessageResponse::Task(task));
            }
        }
    }
}

impl Stream for TaskStream {
    type Item = Result<StreamResponse>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let next = std::task::ready!(self.events.poll_next_unpin(context));
        if let Some(Ok(event)) = &next {
            self.apply(event.clone());
        }
        Poll::Ready(next)
    }
}

impl fmt::Debug for TaskStream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TaskStream")
            .field("task", &self.task().map(|task| &task.id))
            .finish_non_exhaustive()
    }
}

/// Reads one task's events, and reconnects or polls when the call breaks.
struct EventReader {
    connection: Connection,
    task_id: String,
    replies: Option<Replies>,
    last_event_id: Option<String>,
    /// The last event, if it was a snapshot.
    last_snapshot: Option<StreamResponse>,
    backoff: Duration,
}

/// Whether this event shows that the task has ended or needs input from the caller.
fn ends_stream(event: &StreamResponse) -> bool {
    event.status().is_some_and(|status| is_up_to_caller(status.state))
}

impl EventReader {
    fn new(connection: Connection, task_id: String) -> Self {
        Self {
            connection,
            task_id,
            replies: None,
            last_event_id: None,
            last_snapshot: None,
            backoff: MIN_BACKOFF,
        }
    }

    fn can_stream(&self) -> bool {
        self.connection.agent.current().cached.card.card().capabilities.streaming == Some(true)
    }

    /// Whether the agent is known to resume a stream with a snapshot as of `Last-Event-ID`.
    ///
    /// That holds only for agents built on this library, which the terms extension identifies.
    /// Another agent may restart its ids on each connection, so a snapshot with the same id can
    /// show a newer state.
    fn can_replay(&self) -> bool {
        declares(self.connection.agent.current().cached.card.card(), Terms::URI)
    }

    /// Makes a stream that begins with `first`. If that is a snapshot in input-required, the stream
    /// ends there unless `reads_past_first` is set.
    fn into_stream(mut self, first: StreamResponse, reads_past_first: bool) -> TaskStream {
        let ended = match &first {
            StreamResponse::Message(_) => true,
            StreamResponse::Task(task) if reads_past_first => task.status.state.is_terminal(),
            other => ends_stream(other),
        };
        self.task_id = first.task_id().into();
        self.last_snapshot = Some(first.clone());
        let rest = stream::try_unfold((!ended).then_some(self), |reader| async move {
            let Some(mut reader) = reader else { return Ok(None) };
            let event = reader.next().await?;
            let continues = !ends_stream(&event);
            Ok(Some((event, continues.then_some(reader))))
        });
        TaskStream { events: stream::iter([Ok(first)]).chain(rest).boxed(), latest: None }
    }

    /// Makes a streaming call and reads its first event.
    async fn open(&mut self, call: Call) -> Result<StreamResponse> {
        self.replies = Some(self.connection.replies(call, self.last_event_id.as_deref()).await?);
        self.read().await
    }

    /// Reads the next event from the open call. After an error, no call is open.
    async fn read(&mut self) -> Result<StreamResponse> {
        let closed = || ClientError::Interrupted("the stream closed".into());
        let mut replies = self.replies.take().ok_or_else(closed)?;
        let (id, Reply::Event(event)) = replies.next().await.ok_or_else(closed)?? else {
            return Err(wrong_result());
        };
        if !self.task_id.is_empty() && !["", &self.task_id].contains(&event.task_id()) {
            return Err(malformed("the stream carries an event of another task"));
        }
        self.replies = Some(replies);
        self.last_event_id = id;
        Ok(event)
    }

    /// Subscribes to the task and returns the first event. If the agent does not stream or refuses,
    /// gets the task instead.
    async fn reconnect(&mut self) -> Result<StreamResponse> {
        if self.can_stream() {
            match self.open(Call::Subscribe(self.task_id.as_str().into())).await {
                // Agents use many different errors for a task that has ended, so after a refusal
                // let GetTask decide.
                Err(ClientError::Protocol(error)) if error.kind() != ErrorKind::TooLarge => {}
                Err(ClientError::Interrupted(_)) if !self.can_replay() => {}
                opened => return opened,
            }
        }
        let task = self.connection.get_task((&self.task_id).into()).await?;
        self.last_event_id = None;
        Ok(StreamResponse::Task(task))
    }

    /// The next event. It reconnects with backoff, and skips a snapshot that shows nothing new.
    async fn next(&mut self) -> Result<StreamResponse> {
        let mut failing_since = None;
        loop {
            match self.read().await {
                Ok(event) => {
                    self.last_snapshot = None;
                    self.backoff = MIN_BACKOFF;
                    return Ok(event);
                }
                // The token expired while the stream was open. Reconnecting fetches a new one.
                Err(error)
                    if error.kind() == Some(ErrorKind::Unauthenticated)
                        && self.connection.agent.options.tokens.is_some() => {}
                Err(error) if !error.is_transient() => return Err(error),
                Err(_) => {}
            }
            tokio::time::sleep(self.backoff).await;
            self.backoff = MAX_BACKOFF.min(self.backoff * 2);
            let resumed_from = self.last_event_id.clone().filter(|_| self.can_replay());
            match self.reconnect().await {
                Ok(event) => {
                    failing_since = None;
                    let replayed = matches!(event, StreamResponse::Task(_))
                        && resumed_from.is_some()
                        && resumed_from == self.last_event_id;
                    let is_new = !replayed && self.last_snapshot.as_ref() != Some(&event);
                    if is_new || ends_stream(&event) && !replayed {
                        self.last_snapshot = Some(event.clone());
                        return Ok(event);
                    }
                }
                Err(error)
                    if error.is_transient()
                        && failing_since.get_or_insert_with(Instant::now).elapsed()
                            < self.connection.agent.options.reconnect_for => {}
                Err(error @ ClientError::ArtifactRefused(_)) => return Err(error),
                Err(error) => {
                    return Err(ClientError::CutOff {
                        task_id: self.task_id.clone(),
                        cause: error.to_string(),
                    });
                }
            }
        }
    }
}
