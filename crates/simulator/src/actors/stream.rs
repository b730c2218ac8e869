//! A requester's stream of its task's events. It resumes wherever it is cut.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use countersign_protocol::{StreamResponse, TaskState};
use futures_util::StreamExt;
use http::StatusCode;
use sse_stream::SseStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tower::ServiceExt;

use super::front::{Front, request_by};
use crate::dice::Kind;
use crate::paths::Path;
use crate::process::Process;
use crate::trace::About;
use crate::wire::Wait;

/// How long a stream may be silent before its client tries another replica.
const PATIENCE: Duration = Duration::from_secs(15);

/// Each event's id and data.
type Events = mpsc::UnboundedReceiver<(u64, String)>;

/// Follows a task until it has ended. Once it waits for approval, `plan` gets its plan's digest.
pub async fn follow(front: &Front, number: usize, task_id: &str, plan: oneshot::Sender<String>) {
    let (world, about) = (front.world(), About::Request(number));
    let requester = world.history.lock().requests[number].requester;
    let (mut last_id, mut plan) = (1, Some(plan));
    loop {
        let path = format!("/rest/tasks/{task_id}:subscribe");
        let open = move |process| subscribe(process, requester, path.clone(), last_id);
        let mut events = match front.insist("a subscription", about.clone(), open).await {
            Ok(events) => events,
            Err(status) => {
                let has_ended = !world.tables.lock().open.contains(task_id);
                let violation = format!("its stream was refused with {status} before its end");
                return world.require(has_ended, &about, &violation);
            }
        };
        world.reach(Path::StreamResumed, last_id > 1);
        let mut is_first = true;
        while let Ok(Some((id, data))) = timeout(PATIENCE, events.recv()).await
            && !front.wire.breaks(&Wait::new(Kind::Visit, "a stream", about.clone()))
        {
            // A stream opens with the whole task, as it stood at the event that was seen last.
            let is_whole = std::mem::take(&mut is_first);
            let is_next = id == last_id + u64::from(!is_whole);
            world.require(is_next, &about, "its stream has a gap, or is out of order");
            world.require_stored(task_id, id, Some(&*data).filter(|_| !is_whole));
            last_id = id;
            let event = serde_json::from_str::<StreamResponse>(&data).ok();
            let Some(status) = event.as_ref().and_then(StreamResponse::status) else { continue };
            if status.state.is_terminal() {
                return;
            }
            let digest = status.message.as_ref().and_then(|said| said.metadata.get("planDigest"));
            if let Some(digest) = digest.and_then(|digest| digest.as_str())
                && let Some(plan) = plan.take_if(|_| status.state == TaskState::AuthRequired)
            {
                let _ = plan.send(digest.into());
            }
        }
    }
}

/// Runs on the replica, and goes on reading the response there.
async fn subscribe(
    process: Arc<Process>,
    requester: &str,
    path: String,
    last_id: u64,
) -> Option<Result<Events, StatusCode>> {
    let request = request_by(requester, &path).header("last-event-id", last_id);
    let response = process.router.clone().oneshot(request.body(Body::empty()).ok()?).await.ok()?;
    if !response.status().is_success() {
        return response.status().is_client_error().then_some(Err(response.status()));
    }
    let (sender, events) = mpsc::unbounded_channel();
    let mut frames = SseStream::new(response.into_body());
    tokio::spawn(async move {
        let pass_on = async {
            while let Some(Ok(frame)) = frames.next().await {
                let event = frame.id.and_then(|id| id.parse().ok()).zip(frame.data);
                event.into_iter().for_each(|event| _ = sender.send(event));
            }
        };
        tokio::select! {
            biased;
            () = sender.closed() => {}
            () = pass_on => {}
        }
    });
    Some(Ok(events))
}
