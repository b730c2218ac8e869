//! The history: a search of the requests that have ended.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use countersign_gate::approvals::EndedTasks;
use countersign_gate::display::brief;
use serde::Deserialize;

use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::user::User;

#[derive(Deserialize)]
pub struct SearchQuery {
    #[serde(default)]
    q: String,
    after: Option<u64>,
}

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    layout: Layout<'a>,
    words: &'a str,
    ended: EndedTasks,
}

pub async fn page(
    State(console): State<Arc<Console>>,
    user: User,
    Query(search): Query<SearchQuery>,
) -> Response {
    match console.approvals.history(&user.caller, &search.q, search.after).await {
        Ok(ended) => {
            render(&HistoryPage { layout: console.layout(Some(&user)), words: &search.q, ended })
        }
        Err(refusal) => console.error_page_for(Some(&user), refusal),
    }
}
