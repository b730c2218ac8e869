//! The inbox: the requests that wait for the user.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_gate::approvals::{APPROVE_SCOPE, Inbox};
use countersign_gate::display::brief;

use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::user::User;

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage<'a> {
    layout: Layout<'a>,
    inbox: Inbox,
}

pub async fn page(State(console): State<Arc<Console>>, user: User) -> Response {
    if !user.caller.has_scope(APPROVE_SCOPE) {
        return Redirect::to(&format!("{}/history", console.base)).into_response();
    }
    match console.approvals.list(&user.caller).await {
        Ok(inbox) => render(&InboxPage { layout: console.layout(Some(&user)), inbox }),
        Err(refusal) => console.error_page_for(Some(&user), refusal),
    }
}
