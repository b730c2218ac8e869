//! Webhooks: signed events for any chat or paging tool.

use std::time::Duration;

use async_trait::async_trait;
use countersign_gate::approvals::outbox::Follower;
use countersign_gate::approvals::{Approvals, RequestDetails, TaskView};
use countersign_gate::display::{request_url, visible};
use countersign_gate::evidence::audit::{AuditRecord, Kind};
use countersign_protocol::Timestamp;
use countersign_server::signed_post;
use countersign_trust::webhook::SharedSecret;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::follow::{self, reminder_time, waiting_request};

pub struct Settings {
    pub name: String,
    pub url: Url,
    pub headers: HeaderMap,
    pub secret: Option<SharedSecret>,
    pub remind_before: Duration,
}

pub struct Webhook {
    pub settings: Settings,
    pub http: reqwest::Client,
    pub gate_url: String,
}

/// What has been sent about one task. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct State {
    /// How many of the task's audit records have been sent or skipped.
    #[serde(rename = "told")]
    records_seen: usize,
    /// The digest of the last plan that had its reminder.
    reminded: String,
}

/// One event to post. None of a requester's words go in `text`, because chat tools turn it into
/// mentions and links.
struct Event {
    kind: &'static str,
    at: Timestamp,
    text: String,
    details: Value,
}

impl Event {
    fn of(record: &AuditRecord) -> Option<Self> {
        let only = |names: &[&str]| {
            names.iter().map(|&name| (name.to_owned(), record.details[name].clone())).collect()
        };
        let (kind, text, details) = match record.kind {
            Kind::Waiting => (
                "approval.waiting",
                format!("waits for {}", record.detail("waitingFor")),
                only(&["waitingFor"]),
            ),
            Kind::Decision if record.breaks_glass() => (
                "approval.break_glass",
                "was approved by breaking glass".into(),
                record.details.clone(),
            ),
            Kind::Decision => (
                "approval.decided",
                format!("got the decision: {}", record.detail("decision")),
                record.details.clone(),
            ),
            Kind::Ending => (
                "request.ended",
                format!("ended as {}", record.detail("state")),
                only(&["state", "reason", "ran"]),
            ),
            _ => return None,
        };
        Some(Self { kind, at: record.at, text, details })
    }

    fn reminder(request: &RequestDetails, at: Timestamp) -> Self {
        let seats = request.summary.needs();
        let expires_at = request.plan.expires_at;
        let details = json!({ "waitingFor": seats, "expiresAt": expires_at });
        Self {
            kind: "approval.reminder",
            at,
            text: format!("still waits for {seats}, and expires at {expires_at}"),
            details,
        }
    }
}

impl Webhook {
    /// Posts one event. `earlier` is the task's audit records up to that event, so that a late
    /// delivery names the plan that was current then.
    async fn post(
        &self,
        approvals: &Approvals,
        request: &RequestDetails,
        earlier: &[AuditRecord],
        id: &str,
        event: Event,
    ) -> Result<(), String> {
        let plan = earlier
            .iter()
            .rfind(|record| record.kind == Kind::Plan)
            .map(|record| &record.details)
            .unwrap_or(&Value::Null);
        let task_id = &request.summary.task_id;
        let skill = plan["skill"].as_str().unwrap_or_default();
        let url = request_url(&self.gate_url, task_id);
        let body = json!({
            "type": event.kind,
            "timestamp": event.at,
            "text": format!("A request for {skill} {}. {url}", event.text),
            "data": {
                "taskId": task_id,
                "url": url,
                "requester": request.summary.requester,
                "person": request.summary.person,
                "plan": plan,
                "details": event.details,
            },
        });
        let Settings { name, url, headers, secret, .. } = &self.settings;
        let post = self
            .http
            .post(url.clone())
            .header(CONTENT_TYPE, "application/json")
            .headers(headers.clone());
        signed_post(
            post,
            &approvals.gate().keys().ring(),
            secret.as_ref(),
            &["notify", name, task_id, id],
            visible::line(&body.to_string()),
        )
        .await
    }

    async fn notify(
        &self,
        approvals: &Approvals,
        view: &TaskView,
        state: &mut State,
    ) -> Result<Option<Timestamp>, String> {
        let Some(request) = &view.request else { return Ok(None) };
        for (index, record) in view.timeline.iter().enumerate().skip(state.records_seen) {
            if let Some(event) = Event::of(record) {
                self.post(approvals, request, &view.timeline[..index], &index.to_string(), event)
                    .await?;
            }
            state.records_seen = index + 1;
        }
        let Some(request) =
            waiting_request(view).filter(|request| request.summary.digest != state.reminded)
        else {
            return Ok(None);
        };
        let at = reminder_time(request, self.settings.remind_before);
        if Timestamp::now() < at {
            return Ok(Some(at));
        }
        self.post(
            approvals,
            request,
            &view.timeline,
            &request.summary.digest,
            Event::reminder(request, at),
        )
        .await?;
        state.reminded = request.summary.digest.clone();
        Ok(None)
    }
}

#[async_trait]
impl Follower for Webhook {
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        stored: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        follow::catch_up(approvals, task_id, stored, async |view, state| {
            self.notify(approvals, view, state).await
        })
        .await
    }
}
