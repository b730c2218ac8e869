//! Seeing an incident's request through: asking, following, and withdrawing.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::Client;
use countersign_engine::{HandlerError, trace};
use countersign_protocol::{
    ErrorKind, ListTasksRequest, SendMessageRequest, Task, TaskPushNotificationConfig, TaskState,
    Timestamp,
};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::incident::{Incident, Way};
use crate::service::{Known, Service};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often a task that is followed by push is also asked for, in case no push can reach us.
const POLL: Duration = Duration::from_secs(30);

struct Pursuit<'a> {
    service: &'a Service,
    client: &'a Client,
    incident: Incident,
}

/// Runs until it is dropped. Whatever fails is tried again, for as long as the incident lasts.
pub(crate) async fn run(service: Arc<Service>, push_url: String) {
    if let Err(error) = service.link().await {
        tracing::warn!(service = service.name, cause = ?error.to_string(), "the gate cannot be used yet");
    }
    let mut pause = FIRST_PAUSE;
    loop {
        until(&service, |it| it.record.pursued().is_some()).await;
        match step(&service, &push_url).await {
            Ok(()) => pause = FIRST_PAUSE,
            Err(error) => {
                tracing::warn!(service = service.name, cause = ?error.to_string(), ?pause, "the request is held up, and will be tried again");
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

async fn until(service: &Service, holds: impl FnMut(&Known) -> bool) {
    let _ = service.known.subscribe().wait_for(holds).await;
}

fn fails_now(known: &Known) -> bool {
    known.record.fails_now(known.samples.verdict())
}

async fn step(service: &Service, push_url: &str) -> Result<(), HandlerError> {
    let (client, receiver) = service.link().await?;
    let known = service.known.borrow().clone();
    let Some(incident) = known.record.pursued().cloned() else { return Ok(()) };
    let pursuit = Pursuit { service, client, incident };
    match &pursuit.incident.task_id {
        Some(task_id) => {
            receiver.expect(task_id);
            pursuit.follow(task_id).await
        }
        None if fails_now(&known) => {
            pursuit
                .ask(push_url)
                .instrument(tracing::info_span!(
                    "ask",
                    otel.kind = "client",
                    service = service.name
                ))
                .await
        }
        None => pursuit.look_for_task(known.record.is_down()).await,
    }
}

impl Pursuit<'_> {
    async fn note(&self, task: &Task, heard_by: Way) -> Result<(), HandlerError> {
        Ok(self
            .service
            .note(&self.incident.request, Some(&task.id), &task.status, heard_by)
            .await?)
    }

    async fn ask(&self, push_url: &str) -> Result<(), HandlerError> {
        let mut request =
            SendMessageRequest::new(self.incident.request.clone()).return_immediately();
        request.configuration.task_push_notification_config =
            self.service.gate.push.then(|| TaskPushNotificationConfig::new(push_url));
        let task = timeout(
            CALL_TIMEOUT,
            self.client.with_trace(trace::onward(None).as_ref()).send(request),
        )
        .await??
        .into_task();
        self.note(&task.ok_or("the gate answered with no task")?, Way::Answer).await
    }

    /// An earlier send may have arrived though its answer did not. Sending again to find out could
    /// open a request that is no longer wanted.
    async fn look_for_task(&self, is_down: bool) -> Result<(), HandlerError> {
        let mut query = ListTasksRequest::default();
        query.context_id.clone_from(&self.incident.request.context_id);
        match timeout(CALL_TIMEOUT, self.client.list_tasks(query)).await??.tasks.first() {
            Some(task) => self.note(task, Way::Answer).await,
            None if is_down => {
                until(self.service, |it| fails_now(it) || !it.record.is_down()).await;
                Ok(())
            }
            None => {
                let unsent =
                    countersign_protocol::status_at(TaskState::Canceled, None, Timestamp::now());
                Ok(self.service.note(&self.incident.request, None, &unsent, Way::Answer).await?)
            }
        }
    }

    async fn follow(&self, task_id: &str) -> Result<(), HandlerError> {
        let has_ended = until(self.service, |it| {
            it.record.pursued().is_none_or(|it| it.request != self.incident.request)
        });
        let followed = tokio::select! {
            biased;
            () = has_ended => Ok(()),
            error = self.withdraw_once_well(task_id) => error,
            watched = self.watch(task_id) => watched,
        };
        match followed {
            Err(error)
                if error
                    .downcast_ref::<countersign_client::ClientError>()
                    .and_then(|it| it.kind())
                    == Some(ErrorKind::TaskNotFound) =>
            {
                let lost = countersign_protocol::status_at(
                    TaskState::Failed,
                    Some("The gate no longer has the task.".into()),
                    Timestamp::now(),
                );
                Ok(self
                    .service
                    .note(&self.incident.request, Some(task_id), &lost, Way::Answer)
                    .await?)
            }
            followed => followed,
        }
    }

    async fn withdraw_once_well(&self, task_id: &str) -> Result<(), HandlerError> {
        until(self.service, |it| !it.record.is_down()).await;
        match timeout(CALL_TIMEOUT, self.client.cancel(task_id)).await? {
            // The action has begun, and may be why the service is well.
            Err(error) if error.kind() == Some(ErrorKind::TaskNotCancelable) => {
                std::future::pending().await
            }
            canceled => self.note(&canceled?, Way::Answer).await,
        }
    }

    async fn watch(&self, task_id: &str) -> Result<(), HandlerError> {
        if self.service.gate.push {
            sleep(POLL).await;
            return self
                .note(&timeout(CALL_TIMEOUT, self.client.get_task(task_id)).await??, Way::Answer)
                .await;
        }
        let mut events = timeout(CALL_TIMEOUT, self.client.subscribe(task_id)).await??;
        while let Some(event) = events.next().await.transpose()? {
            if let Some(status) = event.status() {
                self.service
                    .note(&self.incident.request, Some(task_id), status, Way::Stream)
                    .await?;
            }
        }
        Ok(())
    }
}
