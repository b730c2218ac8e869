//! What is posted to the monitor: Alertmanager's webhooks, and the gate's push notifications.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use countersign_protocol::{Error, ErrorKind, Timestamp, json};
use countersign_server::{Handle, ServiceAccess, with_status};

use crate::Monitor;
use crate::alerts::Webhook;
use crate::incident::Way;

/// Lets its holder say that a service is failing.
pub const ALERTS_SCOPE: &str = "alerts";
const ALERTS_PATH: &str = "/alertmanager";
const PUSH_PATH: &str = "/push";

type Site = (Arc<Monitor>, Handle);

pub(crate) fn push_url(handle: &Handle, service: &str) -> String {
    format!("{}{PUSH_PATH}/{service}", handle.url())
}

impl Monitor {
    pub fn routes(self: Arc<Self>, handle: Handle) -> Router {
        Router::new()
            .route(ALERTS_PATH, post(alerts))
            .route(&format!("{PUSH_PATH}/{{service}}"), post(push))
            .route("/healthz", get(async || "ok\n"))
            .with_state((self, handle))
    }
}

struct Refused(Response);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(with_status(format!("{error}\n").into_response(), &error))
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        self.0
    }
}

/// It answers only once the notices are on disk, so Alertmanager sends again what a crash loses.
async fn alerts(State((monitor, handle)): State<Site>, request: Request) -> Result<(), Refused> {
    let (head, body) = request.into_parts();
    handle.authenticate(&head).await?.require_scope(ALERTS_SCOPE)?;
    let Webhook { alerts } = json::parse(
        &ServiceAccess(&handle).read_json(&head, body).await?,
        json::DEFAULT_MAX_DEPTH,
    )?;
    let mut is_heard = false;
    for service in monitor.services.values() {
        let notices: Vec<_> = alerts
            .iter()
            .filter(|it| service.settings.alert.as_ref().is_some_and(|labels| it.has(labels)))
            .collect();
        if !notices.is_empty() {
            is_heard = true;
            let heard = service.update(|known| {
                notices.iter().for_each(|it| known.record.hear(it, Timestamp::now()))
            });
            heard.await.map_err(Error::from)?;
        }
    }
    if !is_heard {
        tracing::warn!(alerts = alerts.len(), "no service's `alert` labels match this webhook");
    }
    Ok(())
}

async fn push(
    State((monitor, handle)): State<Site>,
    Path(name): Path<String>,
    request: Request,
) -> Result<(), Refused> {
    let (head, body) = request.into_parts();
    let service = monitor.services.get(&name);
    let (service, receiver) = service
        .zip(service.and_then(|it| it.receiver()))
        .ok_or_else(|| Error::new(ErrorKind::TaskNotFound, "no notification is expected here"))?;
    let body = ServiceAccess(&handle).read_json(&head, body).await?;
    let received = receiver.receive(&head.headers, &body, async |event| {
        let incident = service
            .known
            .borrow()
            .record
            .incident
            .clone()
            .filter(|it| it.task_id.as_deref() == Some(event.task_id()));
        if let Some((incident, status)) = incident.zip(event.status()) {
            service.note(&incident.request, Some(event.task_id()), status, Way::Push).await?;
        }
        Ok(())
    });
    received.await.map_err(|error| Refused((error.status(), format!("{error}\n")).into_response()))
}
