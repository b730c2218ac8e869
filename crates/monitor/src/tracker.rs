//! Sends an incident's request to the gate, follows its task, and withdraws it if the service
//! recovers.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::{Client, ClientError};
use countersign_engine::{HandlerError, trace};
use countersign_protocol::{
    ErrorKind, ListTasksRequest, SendMessageRequest, Task, TaskPushNotificationConfig, TaskState,
    TaskStatus, Timestamp, status_at,
};
use countersign_server::Handle;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::incident::{Incident, UpdateSource};
use crate::service::{Service, ServiceState};

pub(crate) const PUSH_PATH: &str = "/push";
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often a task is polled when push notifications are on, in case they cannot reach us.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

struct RequestTracker<'a> {
    service: &'a Service,
    client: &'a Client,
    incident: Incident,
}

/// Where the gate posts the events of this service's tasks.
pub(crate) fn push_url(handle: &Handle, service: &str) -> String {
    format!("{}{PUSH_PATH}/{service}", handle.url())
}

/// Tracks the service's requests until this future is dropped. A step that fails is retried with
/// backoff, for as long as the incident lasts.
pub(crate) async fn run(service: Arc<Service>, push_url: String) {
    if let Err(error) = service.connect().await {
        tracing::warn!(
            service = service.name,
            cause = ?error.to_string(),
            "the gate cannot be used yet"
        );
    }
    let mut pause = FIRST_PAUSE;
    loop {
        wait_until(&service, |state| state.stored.pending_incident().is_some()).await;
        match step(&service, &push_url).await {
            Ok(()) => pause = FIRST_PAUSE,
            Err(error) => {
                tracing::warn!(
                    service = service.name,
                    cause = ?error.to_string(),
                    ?pause,
                    "the request is held up, and will be tried again"
                );
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

async fn wait_until(service: &Service, condition: impl FnMut(&ServiceState) -> bool) {
    let _ = service.state.subscribe().wait_for(condition).await;
}

fn fails_now(state: &ServiceState) -> bool {
    state.stored.fails_now(state.samples.verdict())
}

fn is_task_not_found(error: &HandlerError) -> bool {
    error.downcast_ref().and_then(ClientError::kind) == Some(ErrorKind::TaskNotFound)
}

async fn step(service: &Service, push_url: &str) -> Result<(), HandlerError> {
    let (client, receiver) = service.connect().await?;
    let state = service.state.borrow().clone();
    let Some(incident) = state.stored.pending_incident().cloned() else { return Ok(()) };
    let tracker = RequestTracker { service, client, incident };
    match &tracker.incident.task_id {
        Some(task_id) => {
            receiver.expect(task_id);
            tracker.follow(task_id).await
        }
        None if fails_now(&state) => {
            let span = tracing::info_span!("ask", otel.kind = "client", service = service.name);
            tracker.send_request(push_url).instrument(span).await
        }
        None => tracker.look_for_task(state.stored.is_down()).await,
    }
}

impl RequestTracker<'_> {
    async fn record_status(
        &self,
        task_id: Option<&str>,
        status: &TaskStatus,
        source: UpdateSource,
    ) -> Result<(), HandlerError> {
        Ok(self.service.record_status(&self.incident.request, task_id, status, source).await?)
    }

    async fn record_response(&self, task: &Task) -> Result<(), HandlerError> {
        self.record_status(Some(&task.id), &task.status, UpdateSource::Response).await
    }

    async fn send_request(&self, push_url: &str) -> Result<(), HandlerError> {
        let mut request =
            SendMessageRequest::new(self.incident.request.clone()).return_immediately();
        request.configuration.task_push_notification_config =
            self.service.gate.push.then(|| TaskPushNotificationConfig::new(push_url));
        let client = self.client.with_trace(trace::onward(None).as_ref());
        let task = timeout(CALL_TIMEOUT, client.send(request)).await??.into_task();
        self.record_response(&task.ok_or("the gate answered with no task")?).await
    }

    /// Looks up the task of an earlier send, which may have arrived even though its response did
    /// not. Sending again to find out could open a request that is no longer wanted.
    async fn look_for_task(&self, is_down: bool) -> Result<(), HandlerError> {
        let mut query = ListTasksRequest::default();
        query.context_id.clone_from(&self.incident.request.context_id);
        match timeout(CALL_TIMEOUT, self.client.list_tasks(query)).await??.tasks.first() {
            Some(task) => self.record_response(task).await,
            None if is_down => {
                wait_until(self.service, |state| fails_now(state) || !state.stored.is_down()).await;
                Ok(())
            }
            None => {
                let unsent = status_at(TaskState::Canceled, None, Timestamp::now());
                self.record_status(None, &unsent, UpdateSource::Response).await
            }
        }
    }

    async fn follow(&self, task_id: &str) -> Result<(), HandlerError> {
        let has_ended = wait_until(self.service, |state| {
            state
                .stored
                .pending_incident()
                .is_none_or(|pending| pending.request != self.incident.request)
        });
        let followed = tokio::select! {
            biased;
            () = has_ended => Ok(()),
            withdrawn = self.withdraw_once_healthy(task_id) => withdrawn,
            watched = self.watch(task_id) => watched,
        };
        match followed {
            Err(error) if is_task_not_found(&error) => {
                let message = "The gate no longer has the task.".into();
                let lost = status_at(TaskState::Failed, Some(message), Timestamp::now());
                self.record_status(Some(task_id), &lost, UpdateSource::Response).await
            }
            followed => followed,
        }
    }

    async fn withdraw_once_healthy(&self, task_id: &str) -> Result<(), HandlerError> {
        wait_until(self.service, |state| !state.stored.is_down()).await;
        match timeout(CALL_TIMEOUT, self.client.cancel(task_id)).await? {
            // The action has begun, and may be why the service is healthy. Wait for its result.
            Err(error) if error.kind() == Some(ErrorKind::TaskNotCancelable) => {
                std::future::pending().await
            }
            canceled => self.record_response(&canceled?).await,
        }
    }

    async fn watch(&self, task_id: &str) -> Result<(), HandlerError> {
        if self.service.gate.push {
            sleep(POLL_INTERVAL).await;
            let task = timeout(CALL_TIMEOUT, self.client.get_task(task_id)).await??;
            return self.record_response(&task).await;
        }
        let mut events = timeout(CALL_TIMEOUT, self.client.subscribe(task_id)).await??;
        while let Some(event) = events.next().await.transpose()? {
            if let Some(status) = event.status() {
                self.record_status(Some(task_id), status, UpdateSource::Stream).await?;
            }
        }
        Ok(())
    }
}
