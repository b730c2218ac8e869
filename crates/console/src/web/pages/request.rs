//! The page of one request, and the form that votes on it.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_gate::approvals::{Ballot, Channel, Decision, Refusal, TaskView};
use countersign_gate::display::{brief, sentence};
use countersign_protocol::TaskState;
use serde::Deserialize;

use crate::refusal::with_refusal_status;
use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::user::User;

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage<'a> {
    layout: Layout<'a>,
    user: &'a User,
    task_id: &'a str,
    view: TaskView,
    /// Why the user cannot decide the request, if they cannot.
    why_not: Option<String>,
    may_break_glass: bool,
    /// Why the decision that was just sent did not count.
    problem: Option<String>,
    /// That decision's note, so that the user need not type it again.
    note: &'a str,
}

impl RequestPage<'_> {
    fn address(&self) -> String {
        format!("{}/requests/{}", self.layout.base, self.task_id)
    }

    fn is_waiting(&self) -> bool {
        self.view.state == TaskState::AuthRequired
    }

    /// A value that changes when the plan does, or when the user gains or loses the right to decide
    /// it. `live.js` then tells the user to read the page again.
    fn edition(&self) -> String {
        let digest = self.view.request.as_ref().map(|request| request.summary.digest.as_str());
        format!("{} {}", digest.unwrap_or_default(), self.why_not.is_none())
    }
}

impl Console {
    /// Whether this user's ballot has been counted already. A double tap sends the form twice, and
    /// the browser shows the second response, which must not report a refusal.
    async fn has_counted(&self, user: &User, task_id: &str, ballot: &Ballot) -> bool {
        let view = self.approvals.view_for(&user.caller, task_id).await;
        view.ok().and_then(|(view, _)| view.request).is_some_and(|request| {
            let sent = (user.caller.name(), ballot.decision, &ballot.digest, ballot.break_glass);
            request
                .votes
                .iter()
                .any(|vote| (&*vote.by, vote.decision, &vote.digest, vote.break_glass) == sent)
        })
    }

    async fn request_page(
        &self,
        user: &User,
        task_id: &str,
        refused: Option<(&Refusal, &str)>,
    ) -> Response {
        let (view, why_not) = match self.approvals.view_for(&user.caller, task_id).await {
            Ok(found) => found,
            Err(refusal) => return self.error_page_for(Some(user), refusal),
        };
        let page = render(&RequestPage {
            layout: self.layout(Some(user)),
            user,
            task_id,
            view,
            why_not: why_not.as_ref().map(sentence),
            may_break_glass: self.approvals.may_break_glass(&user.caller),
            problem: refused.map(|(refusal, _)| sentence(refusal)),
            note: refused.map(|(_, note)| note).unwrap_or_default(),
        });
        match refused {
            Some((refusal, _)) => with_refusal_status(page, refusal),
            None => page,
        }
    }
}

pub async fn page(
    State(console): State<Arc<Console>>,
    user: User,
    Path(task): Path<String>,
) -> Response {
    console.request_page(&user, &task, None).await
}

#[derive(Deserialize)]
pub struct DecisionForm {
    /// The CSRF token.
    #[serde(default)]
    form: String,
    decision: Decision,
    digest: String,
    #[serde(default)]
    note: String,
    break_glass: Option<String>,
}

pub async fn decide(
    State(console): State<Arc<Console>>,
    user: User,
    Path(task): Path<String>,
    Form(form): Form<DecisionForm>,
) -> Response {
    if let Err(error) = user.check_form(&form.form) {
        return console.error_page_for(Some(&user), error);
    }
    // Browsers send every line break of a form as CRLF.
    let note = form.note.trim().replace("\r\n", "\n");
    let mut ballot =
        Ballot::new(form.decision, form.digest, Some(note.clone()).filter(|note| !note.is_empty()));
    ballot.break_glass = form.break_glass.is_some() && form.decision == Decision::Approve;
    match console.approvals.decide(&user.caller, Channel::Console, &task, &ballot).await {
        Err(refusal) if !console.has_counted(&user, &task, &ballot).await => {
            console.request_page(&user, &task, Some((&refusal, &note))).await
        }
        _ => Redirect::to(&format!("{}/requests/{task}", console.base)).into_response(),
    }
}
