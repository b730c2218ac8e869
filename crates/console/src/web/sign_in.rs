//! Signing in and out.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_protocol::{Error, ErrorKind, Timestamp};
use countersign_trust::login::{Callback, PendingLogin};
use countersign_trust::oidc;
use http::request::Parts;
use serde::Deserialize;
use url::Url;

use super::session::{Proof, Visitor};
use super::{Frame, PATH, Settings, Site, render, sentence};

const PENDING: &str = "login";
const PENDING_PURPOSE: &str = "console login 1";
const PENDING_LIFE: Duration = Duration::from_secs(10 * 60);
/// Keeps the cookie that holds it within what browsers store.
const MAX_NEXT_BYTES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    next: String,
    token: String,
    ticket: String,
    form: String,
    undecided: bool,
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    frame: Frame<'a>,
    settings: &'a Settings,
    next: &'a str,
    problem: Option<String>,
}

impl Site {
    fn login_page(&self, next: &str, problem: Option<String>) -> Response {
        render(&LoginPage { frame: self.frame(None), settings: &self.settings, next, problem })
    }

    fn or_try_again(&self, next: &str, outcome: Result<Response, Error>) -> Response {
        outcome.unwrap_or_else(|error| {
            crate::refused(self.login_page(next, Some(sentence(&error))), &error.into())
        })
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unauthenticated, format!("the sign-in failed: {cause}"))
}

pub async fn page(State(site): State<Arc<Site>>, Query(query): Query<Fields>) -> Response {
    site.login_page(
        &query.next,
        query.undecided.then(|| {
            "Your sign-in had ended, so nothing was decided. Sign in, and decide again.".into()
        }),
    )
}

pub async fn with_token(
    State(site): State<Arc<Site>>,
    request: Parts,
    Form(form): Form<Fields>,
) -> Response {
    let outcome = site.admit(&request, Proof::Token(form.token.trim().into()), &form.next).await;
    site.or_try_again(&form.next, outcome)
}

pub async fn with_ticket(
    State(site): State<Arc<Site>>,
    Query(query): Query<Fields>,
    request: Parts,
) -> Response {
    let outcome =
        async { site.admit(&request, site.redeem(&query.ticket).await?, &query.next).await };
    site.or_try_again(&query.next, outcome.await)
}

/// What has to be remembered goes in a sealed cookie, so that strangers cannot fill the store.
pub async fn begin(
    State(site): State<Arc<Site>>,
    Path(name): Path<String>,
    Query(query): Query<Fields>,
) -> Response {
    let outcome = async {
        let known = site.settings.providers.iter().find(|it| it.name == name);
        let it = known.ok_or_else(|| failed("there is no such provider"))?;
        let endpoints =
            oidc::discover(&oidc::discovery_url(it.provider.issuer())).await.map_err(|error| {
                tracing::warn!(provider = name, %error, "the identity provider does not answer");
                failed("the identity provider does not answer")
            })?;
        let back = Url::parse(&format!("{}{PATH}/callback", site.handle.url())).map_err(failed)?;
        let client = (it.client_id.as_str(), it.client_secret.as_deref());
        let (pending, page) =
            PendingLogin::begin(&endpoints, client, it.provider.audience(), &it.scopes, back)
                .map_err(failed)?;
        let next = Some(&query.next).filter(|it| it.len() <= MAX_NEXT_BYTES);
        let sealed = countersign_trust::seal(
            site.engine().key(),
            PENDING_PURPOSE,
            &(pending, next, Timestamp::now() + PENDING_LIFE),
        );
        Ok(([site.set_cookie(PENDING, sealed, PENDING_LIFE)], Redirect::to(page.as_str()))
            .into_response())
    };
    site.or_try_again(&query.next, outcome.await)
}

pub async fn finish(
    State(site): State<Arc<Site>>,
    Query(callback): Query<Callback>,
    request: Parts,
) -> Response {
    let begun: Option<(PendingLogin, Option<String>, Timestamp)> = site
        .cookie(&request, PENDING)
        .and_then(|it| countersign_trust::unseal(site.engine().key(), PENDING_PURPOSE, &it).ok());
    let Some((pending, next, _)) = begun.filter(|(.., until)| Timestamp::now() < *until) else {
        return site.or_try_again(
            "",
            Err(failed("it was not begun in this browser, or it took too long")),
        );
    };
    let next = next.unwrap_or_default();
    let outcome = async {
        let login = pending.finish(callback).await.map_err(failed)?;
        site.admit(&request, Proof::Login(login.into()), &next).await
    };
    site.or_try_again(&next, outcome.await)
}

pub async fn out(
    State(site): State<Arc<Site>>,
    visitor: Visitor,
    Form(form): Form<Fields>,
) -> Response {
    let outcome = async {
        visitor.check_form(&form.form)?;
        site.dismiss(&visitor).await
    };
    outcome.await.unwrap_or_else(|error| site.problem(error))
}
