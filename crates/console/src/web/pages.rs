//! The inbox, a request's page, and the history.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_gate::approvals::{
    APPROVE_SCOPE, Ballot, Channel, Decision, EndedTasks, Inbox, Refusal, TaskView,
};
use countersign_protocol::TaskState;
use serde::Deserialize;

use super::session::Visitor;
use super::{Frame, Site, render, sentence};
use countersign_gate::display::brief;

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage<'a> {
    frame: Frame<'a>,
    inbox: Inbox,
}

pub async fn inbox(State(site): State<Arc<Site>>, visitor: Visitor) -> Response {
    if !visitor.caller.has_scope(APPROVE_SCOPE) {
        return Redirect::to(&format!("{}/history", site.base)).into_response();
    }
    match site.approvals.list(&visitor.caller).await {
        Ok(inbox) => render(&InboxPage { frame: site.frame(Some(&visitor)), inbox }),
        Err(refusal) => site.problem_for(Some(&visitor), refusal),
    }
}

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage<'a> {
    frame: Frame<'a>,
    visitor: &'a Visitor,
    task_id: &'a str,
    story: TaskView,
    /// Why the visitor cannot decide it.
    barred: Option<String>,
    may_break_glass: bool,
    /// Why the decision that was just sent did not count, and the note that it had.
    problem: Option<String>,
    note: &'a str,
}

impl RequestPage<'_> {
    fn address(&self) -> String {
        format!("{}/requests/{}", self.frame.base, self.task_id)
    }

    fn is_waiting(&self) -> bool {
        self.story.state == TaskState::AuthRequired
    }

    /// Changes when the page that the visitor is reading can no longer be acted on as it is.
    fn edition(&self) -> String {
        let digest = self.story.request.as_ref().map(|it| it.summary.digest.as_str());
        format!("{} {}", digest.unwrap_or_default(), self.barred.is_none())
    }
}

impl Site {
    /// A double tap sends a form twice, and the browser shows the second answer.
    async fn has_counted(&self, visitor: &Visitor, task_id: &str, ballot: &Ballot) -> bool {
        let story = self.approvals.view_for(&visitor.caller, task_id).await;
        story.ok().and_then(|(story, _)| story.request).is_some_and(|request| {
            let sent = (visitor.caller.name(), ballot.decision, &ballot.digest, ballot.break_glass);
            request
                .votes
                .iter()
                .any(|it| (&*it.by, it.decision, &it.digest, it.break_glass) == sent)
        })
    }

    async fn request_page(
        &self,
        visitor: &Visitor,
        task_id: &str,
        refused: Option<(&Refusal, &str)>,
    ) -> Response {
        let (story, barred) = match self.approvals.view_for(&visitor.caller, task_id).await {
            Ok(found) => found,
            Err(refusal) => return self.problem_for(Some(visitor), refusal),
        };
        let page = render(&RequestPage {
            frame: self.frame(Some(visitor)),
            visitor,
            task_id,
            story,
            barred: barred.as_ref().map(sentence),
            may_break_glass: self.approvals.may_break_glass(&visitor.caller),
            problem: refused.map(|(refusal, _)| sentence(refusal)),
            note: refused.map(|(_, note)| note).unwrap_or_default(),
        });
        match refused {
            Some((refusal, _)) => crate::refused(page, refusal),
            None => page,
        }
    }
}

pub async fn request(
    State(site): State<Arc<Site>>,
    visitor: Visitor,
    Path(task): Path<String>,
) -> Response {
    site.request_page(&visitor, &task, None).await
}

#[derive(Deserialize)]
pub struct Answer {
    #[serde(default)]
    form: String,
    decision: Decision,
    digest: String,
    #[serde(default)]
    note: String,
    break_glass: Option<String>,
}

pub async fn decide(
    State(site): State<Arc<Site>>,
    visitor: Visitor,
    Path(task): Path<String>,
    Form(answer): Form<Answer>,
) -> Response {
    if let Err(error) = visitor.check_form(&answer.form) {
        return site.problem_for(Some(&visitor), error);
    }
    // Browsers send every line break of a form as CRLF.
    let note = answer.note.trim().replace("\r\n", "\n");
    let mut ballot =
        Ballot::new(answer.decision, answer.digest, Some(note.clone()).filter(|it| !it.is_empty()));
    ballot.break_glass = answer.break_glass.is_some() && answer.decision == Decision::Approve;
    match site.approvals.decide(&visitor.caller, Channel::Console, &task, &ballot).await {
        Err(refusal) if !site.has_counted(&visitor, &task, &ballot).await => {
            site.request_page(&visitor, &task, Some((&refusal, &note))).await
        }
        _ => Redirect::to(&format!("{}/requests/{task}", site.base)).into_response(),
    }
}

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    q: String,
    after: Option<u64>,
}

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    frame: Frame<'a>,
    words: &'a str,
    past: EndedTasks,
}

pub async fn history(
    State(site): State<Arc<Site>>,
    visitor: Visitor,
    Query(search): Query<Search>,
) -> Response {
    match site.approvals.history(&visitor.caller, &search.q, search.after).await {
        Ok(past) => {
            render(&HistoryPage { frame: site.frame(Some(&visitor)), words: &search.q, past })
        }
        Err(refusal) => site.problem_for(Some(&visitor), refusal),
    }
}
