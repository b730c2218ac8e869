//! The page of one request, and its receipt. `decide` takes that page's form.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use countersign_gate::approvals::{OpenRequest, Refusal, RequestView};
use countersign_gate::display::visible::shortened;
use countersign_gate::display::{brief, fields, grant, sentence};
use countersign_gate::evidence::audit::{AuditRecord, Kind};
use http::header::CONTENT_DISPOSITION;
use http::request::Parts;
use serde::Deserialize;

use super::inbox::InboxQuery;
use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::typed::Typed;
use crate::web::user::User;

const MAX_TITLE_CHARS: usize = 80;

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage<'a> {
    layout: Layout<'a>,
    user: &'a User,
    visit: Visit<'a>,
    view: RequestView,
}

/// How the user has come to a request's page.
pub(super) struct Visit<'a> {
    pub task_id: &'a str,
    pub inbox: &'a InboxQuery,
    /// The request that they have just decided, which may be this one.
    pub decided: Option<OpenRequest>,
    /// Why the decision that they have just sent did not count.
    pub problem: Option<String>,
    /// What they had typed, so that they need not fill it in again.
    pub typed: &'a Typed,
}

impl RequestPage<'_> {
    fn address(&self) -> String {
        format!("{}/requests/{}", self.layout.base, self.visit.task_id)
    }

    /// Where `live.js` looks for news. It is empty once there can be none.
    fn source(&self) -> String {
        let decided = self.visit.decided.as_ref().map(|request| &*request.summary.task_id);
        let source = self.address() + &self.visit.inbox.and("decided", decided.unwrap_or_default());
        if self.view.standing.has_ended() { String::new() } else { source }
    }

    fn heading(&self) -> &str {
        match (&self.view.request, &self.view.remains) {
            (Some(request), _) => request.plan.target.as_ref().unwrap_or(&request.plan.skill),
            (_, Some(remains)) if remains.target.is_empty() => &remains.skill,
            (_, Some(remains)) => &remains.target,
            (None, None) => "A request with no plan",
        }
    }

    fn title(&self) -> String {
        shortened(self.heading(), MAX_TITLE_CHARS)
    }

    fn why_not(&self) -> Option<String> {
        let choices = &self.view.choices;
        let only_glass = choices.break_glass && !choices.has_voted;
        let lead =
            choices.why_not.as_ref().filter(|_| self.view.standing.is_waiting()).map(sentence)?;
        Some(if only_glass { format!("{lead} You can only break glass.") } else { lead })
    }
}

fn event(record: &AuditRecord) -> String {
    match record.kind {
        Kind::Ending => record.standing().to_string(),
        _ => record.describe(),
    }
}

impl Console {
    pub(super) async fn request_page(
        &self,
        user: &User,
        visit: Visit<'_>,
    ) -> Result<Response, Refusal> {
        let view = self.approvals.view_for(&user.caller, visit.task_id).await?;
        Ok(render(&RequestPage { layout: self.layout(Some(user)), user, visit, view }))
    }
}

#[derive(Deserialize)]
pub struct Decided {
    decided: Option<String>,
}

pub async fn page(
    State(console): State<Arc<Console>>,
    user: User,
    Path(task): Path<String>,
    (Query(inbox), Query(Decided { decided })): (Query<InboxQuery>, Query<Decided>),
    request: Parts,
) -> Response {
    let decided = match decided {
        Some(task_id) => console.approvals.row_of(&user.caller, &task_id).await.ok(),
        None => None,
    };
    let typed = &console.draft(&request).unwrap_or_default();
    let visit = Visit { task_id: &task, inbox: &inbox, decided, problem: None, typed };
    let page = console.request_page(&user, visit).await;
    page.unwrap_or_else(|refusal| console.error_page_for(Some(&user), refusal))
}

pub async fn receipt(
    State(console): State<Arc<Console>>,
    user: User,
    Path(task): Path<String>,
) -> Response {
    match console.approvals.receipt(&user.caller, &task).await {
        Ok(bundle) => {
            let file = format!("attachment; filename=\"receipt-{task}.json\"");
            ([(CONTENT_DISPOSITION, file)], Json(bundle)).into_response()
        }
        Err(refusal) => console.error_page_for(Some(&user), refusal),
    }
}
