//! What is posted to the monitor: Alertmanager's webhooks, and the gate's push notifications.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use countersign_protocol::{Error, ErrorKind, Timestamp, json};
use countersign_server::{Handle, ServiceAccess, with_status};

use crate::alerts::Webhook;
use crate::incident::UpdateSource;
use crate::monitor::Monitor;
use crate::tracker::PUSH_PATH;

/// The scope that a caller needs in order to post alerts.
pub const ALERTS_SCOPE: &str = "alerts";
const ALERTS_PATH: &str = "/alertmanager";

type RouteState = (Arc<Monitor>, Handle);

impl Monitor {
    pub fn routes(self: Arc<Self>, handle: Handle) -> Router {
        Router::new()
            .route(ALERTS_PATH, post(alerts))
            .route(&format!("{PUSH_PATH}/{{service}}"), post(push))
            .route("/healthz", get(async || "ok\n"))
            .with_state((self, handle))
    }
}

struct ErrorResponse(Response);

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        Self(with_status(format!("{error}\n").into_response(), &error))
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        self.0
    }
}

/// Handles Alertmanager's webhook. It responds only once the notices are on disk, so Alertmanager
/// sends again whatever a crash loses.
async fn alerts(
    State((monitor, handle)): State<RouteState>,
    request: Request,
) -> Result<(), ErrorResponse> {
    let (head, body) = request.into_parts();
    handle.authenticate(&head).await?.require_scope(ALERTS_SCOPE)?;
    let body = ServiceAccess(&handle).read_json(&head, body).await?;
    let Webhook { alerts } = json::parse(&body, json::DEFAULT_MAX_DEPTH)?;
    let mut any_matched = false;
    for service in monitor.services.values() {
        let notices: Vec<_> = alerts
            .iter()
            .filter(|notice| {
                service.settings.alert.as_ref().is_some_and(|labels| notice.has_labels(labels))
            })
            .collect();
        if !notices.is_empty() {
            any_matched = true;
            let updated = service.update(|state| {
                notices
                    .iter()
                    .for_each(|notice| state.stored.apply_notice(notice, Timestamp::now()))
            });
            updated.await.map_err(Error::from)?;
        }
    }
    if !any_matched {
        tracing::warn!(alerts = alerts.len(), "no service's `alert` labels match this webhook");
    }
    Ok(())
}

async fn push(
    State((monitor, handle)): State<RouteState>,
    Path(name): Path<String>,
    request: Request,
) -> Result<(), ErrorResponse> {
    let (head, body) = request.into_parts();
    let service = monitor.services.get(&name);
    let (service, receiver) = service
        .zip(service.and_then(|service| service.receiver()))
        .ok_or_else(|| Error::new(ErrorKind::TaskNotFound, "no notification is expected here"))?;
    let body = ServiceAccess(&handle).read_json(&head, body).await?;
    let received = receiver.receive(&head.headers, &body, async |event| {
        let latest = service.state.borrow().stored.incident.clone();
        let incident =
            latest.filter(|incident| incident.task_id.as_deref() == Some(event.task_id()));
        if let Some((incident, status)) = incident.zip(event.status()) {
            service
                .record_status(&incident.request, Some(event.task_id()), status, UpdateSource::Push)
                .await?;
        }
        Ok(())
    });
    received
        .await
        .map_err(|error| ErrorResponse((error.status(), format!("{error}\n")).into_response()))
}
