//! Following a task across broken connections.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use countersign_protocol::{
    Call, ErrorKind, Reply, SendMessageRequest, SendMessageResponse, StreamResponse, Task, Terms,
};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};

use crate::error::malformed;
use crate::transport::Replies;
use crate::{Client, ClientError, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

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
    pub(crate) async fn send(client: Client, request: SendMessageRequest) -> Result<Self> {
        let continues = !request.message.task_id.is_empty();
        let mut follower = Follower::new(client, String::new());
        let first = if follower.can_stream() {
            follower.open(Call::SendStreaming(request.into())).await?
        } else {
            follower.client.send(request).await?.into()
        };
        // Some agents open a continued task's stream with the state that the message found.
        let is_stale = continues && follower.replies.is_some() && !follower.replays();
        Ok(follower.into_stream(first, is_stale))
    }

    pub(crate) async fn subscribe(client: Client, task_id: &str) -> Result<Self> {
        let mut follower = Follower::new(client, task_id.into());
        let first = follower.rejoin().await?;
        let stays = follower.replies.is_some();
        Ok(follower.into_stream(first, stays))
    }

    /// The next event, or `None` after the last. Nothing follows an error.
    pub async fn next(&mut self) -> Option<Result<StreamResponse>> {
        StreamExt::next(self).await
    }

    /// The task, as the events so far make it. `None` before the first, or after a bare message.
    pub fn task(&self) -> Option<&Task> {
        if let Some(SendMessageResponse::Task(task)) = &self.latest { Some(task) } else { None }
    }

    /// Reads to the end, through any wait for authorization, and returns the task or the message.
    pub async fn finish(mut self) -> Result<SendMessageResponse> {
        while self.next().await.transpose()?.is_some() {}
        self.latest.ok_or_else(|| malformed("the stream had no events"))
    }

    fn record(&mut self, event: StreamResponse) {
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
            self.record(event.clone());
        }
        Poll::Ready(next)
    }
}

impl fmt::Debug for TaskStream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TaskStream")
            .field("task", &self.task().map(|it| &it.id))
            .finish_non_exhaustive()
    }
}

struct Follower {
    client: Client,
    task_id: String,
    replies: Option<Replies>,
    last_event_id: Option<String>,
    /// The last event, if it was a snapshot.
    last_snapshot: Option<StreamResponse>,
    pause: Duration,
}

fn hands_back(event: &StreamResponse) -> bool {
    event.status().is_some_and(|status| countersign_protocol::is_up_to_caller(status.state))
}

impl Follower {
    fn new(client: Client, task_id: String) -> Self {
        Self {
            client,
            task_id,
            replies: None,
            last_event_id: None,
            last_snapshot: None,
            pause: FIRST_PAUSE,
        }
    }

    fn can_stream(&self) -> bool {
        self.client.connection.current().fetched.card.card().capabilities.streaming == Some(true)
    }

    /// Only an agent on this library is known to give a snapshot as of `Last-Event-ID`. Another may
    /// number each connection's events anew, so that an equal id hides a newer task.
    fn replays(&self) -> bool {
        self.client
            .connection
            .current()
            .fetched
            .card
            .card()
            .capabilities
            .extensions
            .iter()
            .any(|it| it.uri == Terms::URI)
    }

    /// With `stays`, an opening snapshot in input-required does not end the stream.
    fn into_stream(mut self, first: StreamResponse, stays: bool) -> TaskStream {
        let ended = match &first {
            StreamResponse::Message(_) => true,
            StreamResponse::Task(task) if stays => task.status.state.is_terminal(),
            other => hands_back(other),
        };
        self.task_id = first.task_id().into();
        self.last_snapshot = Some(first.clone());
        let rest = stream::try_unfold((!ended).then_some(self), |follower| async move {
            let Some(mut follower) = follower else { return Ok(None) };
            let event = follower.next().await?;
            let goes_on = !hands_back(&event);
            Ok(Some((event, goes_on.then_some(follower))))
        });
        TaskStream { events: stream::iter([Ok(first)]).chain(rest).boxed(), latest: None }
    }

    /// Makes a streaming call and reads its first event.
    async fn open(&mut self, call: Call) -> Result<StreamResponse> {
        self.replies = Some(self.client.replies(call, self.last_event_id.as_deref()).await?);
        self.read().await
    }

    /// A failure closes the connection.
    async fn read(&mut self) -> Result<StreamResponse> {
        let closed = || ClientError::Interrupted("the stream closed".into());
        let mut replies = self.replies.take().ok_or_else(closed)?;
        let (id, Reply::Event(event)) = replies.next().await.ok_or_else(closed)?? else {
            return Err(malformed("the agent answered with the wrong kind of result"));
        };
        if !self.task_id.is_empty() && !["", &self.task_id].contains(&event.task_id()) {
            return Err(malformed("the stream carries an event of another task"));
        }
        (self.replies, self.last_event_id) = (Some(replies), id);
        Ok(event)
    }

    /// Subscribes if that is possible, and otherwise asks for the task.
    async fn rejoin(&mut self) -> Result<StreamResponse> {
        if self.can_stream() {
            match self.open(Call::Subscribe(self.task_id.as_str().into())).await {
                // Agents refuse a task that has ended in many ways; asking for it settles them all.
                Err(ClientError::Protocol(error)) if error.kind() != ErrorKind::TooLarge => {}
                Err(ClientError::Interrupted(_)) if !self.replays() => {}
                opened => return opened,
            }
        }
        let task = self.client.get_task(&self.task_id).await?;
        self.last_event_id = None;
        Ok(StreamResponse::Task(task))
    }

    async fn next(&mut self) -> Result<StreamResponse> {
        let mut failing_since = None;
        loop {
            match self.read().await {
                Ok(event) => {
                    (self.last_snapshot, self.pause) = (None, FIRST_PAUSE);
                    return Ok(event);
                }
                // The token ran out under the stream, and the next call gets a new one.
                Err(error)
                    if error.kind() == Some(ErrorKind::Unauthenticated)
                        && self.client.connection.options.tokens.is_some() => {}
                Err(error) if !error.is_transient() => return Err(error),
                Err(_) => {}
            }
            tokio::time::sleep(self.pause).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
            let resumed_from = self.last_event_id.clone().filter(|_| self.replays());
            match self.rejoin().await {
                Ok(event) => {
                    failing_since = None;
                    let replayed = matches!(event, StreamResponse::Task(_))
                        && resumed_from.is_some()
                        && resumed_from == self.last_event_id;
                    let is_news = !replayed && self.last_snapshot.as_ref() != Some(&event);
                    if is_news || hands_back(&event) && !replayed {
                        self.last_snapshot = Some(event.clone());
                        return Ok(event);
                    }
                }
                Err(error)
                    if error.is_transient()
                        && failing_since.get_or_insert_with(Instant::now).elapsed()
                            < self.client.connection.options.reconnect_for => {}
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
