//! The live grants, and the form that revokes one.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_gate::approvals::{APPROVE_SCOPE, Grants, Refusal};
use countersign_gate::display::brief;
use serde::Deserialize;

use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::user::User;

#[derive(Template)]
#[template(path = "grants.html")]
struct GrantsPage<'a> {
    layout: Layout<'a>,
    user: &'a User,
    live: Grants,
    may_revoke: bool,
}

pub async fn page(State(console): State<Arc<Console>>, user: User) -> Response {
    let (layout, may_revoke) = (console.layout(Some(&user)), user.caller.has_scope(APPROVE_SCOPE));
    match console.approvals.grants(&user.caller).await {
        Ok(live) => render(&GrantsPage { layout, user: &user, live, may_revoke }),
        Err(refusal) => console.error_page_for(Some(&user), refusal),
    }
}

#[derive(Deserialize)]
pub struct RevocationForm {
    /// The CSRF token.
    #[serde(default)]
    form: String,
    grant: String,
}

pub async fn revoke(
    State(console): State<Arc<Console>>,
    user: User,
    Form(form): Form<RevocationForm>,
) -> Response {
    if let Err(error) = user.check_form(&form.form) {
        return console.error_page_for(Some(&user), error);
    }
    match console.approvals.revoke(&user.caller, &form.grant).await {
        // A double tap sends the form twice. The list shows that the grant is gone.
        Ok(_) | Err(Refusal::NoSuchGrant) => {
            Redirect::to(&format!("{}/grants", console.base)).into_response()
        }
        Err(refusal) => console.error_page_for(Some(&user), refusal),
    }
}
