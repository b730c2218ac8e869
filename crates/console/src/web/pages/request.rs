//! The page of one request, and the form that votes on it.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_gate::approvals::{Ballot, Channel, Decision, GrantTerms, Refusal, TaskView};
use countersign_gate::display::{brief, grant, sentence};
use countersign_protocol::{Error, TaskState};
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
    /// That decision's form, so that the user need not fill it in again.
    typed: &'a Typed,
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
            let Ballot { decision, digest, break_glass, grant, .. } = ballot;
            let sent = (user.caller.name(), decision, digest, break_glass, grant);
            request.votes.iter().any(|vote| {
                (&*vote.by, &vote.decision, &vote.digest, &vote.break_glass, &vote.grant) == sent
            })
        })
    }

    async fn request_page(
        &self,
        user: &User,
        task_id: &str,
        refused: Option<(&Refusal, &Typed)>,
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
            typed: refused.map_or(&Typed::default(), |(_, typed)| typed),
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
    #[serde(flatten)]
    typed: Typed,
}

/// What the user has put in the form's fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Typed {
    note: String,
    break_glass: Option<String>,
    /// `like` or `any`, for a grant; otherwise only this request is approved.
    grant: String,
    grant_for: String,
    grant_uses: String,
}

impl Typed {
    fn grant(&self) -> Result<Option<GrantTerms>, Error> {
        let [length, uses] = [&self.grant_for, &self.grant_uses].map(|text| text.trim());
        if !["like", "any"].contains(&&*self.grant) {
            let unchosen = || Error::invalid_field("grant", "choose which requests it is for");
            return if length.is_empty() && uses.is_empty() { Ok(None) } else { Err(unchosen()) };
        }
        let length = (!length.is_empty()).then(|| length.parse()).transpose();
        let uses = (!uses.is_empty()).then(|| uses.parse()).transpose();
        Ok(Some(GrantTerms {
            length: length.map_err(|problem| Error::invalid_field("For up to", problem))?,
            uses: uses.map_err(|_| Error::invalid_field("More calls", "write 1 or more"))?,
            any_input: self.grant == "any",
        }))
    }
}

impl DecisionForm {
    fn ballot(&self) -> Result<Ballot, Error> {
        // Browsers send every line break of a form as CRLF.
        let note =
            Some(self.typed.note.trim().replace("\r\n", "\n")).filter(|note| !note.is_empty());
        let ballot = Ballot::new(self.decision, &self.digest, note);
        if self.decision != Decision::Approve {
            return Ok(ballot);
        }
        let (break_glass, grant) = (self.typed.break_glass.is_some(), self.typed.grant()?);
        Ok(Ballot { break_glass, grant, ..ballot })
    }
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
    let ballot = match form.ballot() {
        Ok(ballot) => ballot,
        Err(error) => {
            return console.request_page(&user, &task, Some((&error.into(), &form.typed))).await;
        }
    };
    match console.approvals.decide(&user.caller, Channel::Console, &task, &ballot).await {
        Err(refusal) if !console.has_counted(&user, &task, &ballot).await => {
            console.request_page(&user, &task, Some((&refusal, &form.typed))).await
        }
        _ => Redirect::to(&format!("{}/requests/{task}", console.base)).into_response(),
    }
}
