//! Signing in with a token, a ticket or an identity provider, and signing out.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_gate::display::{CONSOLE_PATH, sentence};
use countersign_protocol::{Error, ErrorKind, Timestamp};
use countersign_server::ServiceAccess;
use countersign_trust::login::{Callback, PendingLogin, SignInPlace};
use countersign_trust::{oidc, seal, unseal};
use http::request::Parts;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::refusal::with_refusal_status;
use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::session::{self, LIFETIME, TICKET, UserCredential};
use crate::web::settings::Settings;
use crate::web::terminal::Terminal;
use crate::web::user::User;

const PENDING_COOKIE: &str = "login";
const PENDING_PURPOSE: &str = "console login 2";
const PENDING_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// The longest `next` that is remembered, so that its cookie stays within the size that browsers
/// store.
const MAX_NEXT_BYTES: usize = 1500;

/// The query parameters and form fields of these routes. Each route reads only some.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    /// The page to go to after signing in.
    next: String,
    token: String,
    ticket: String,
    /// The CSRF token.
    form: String,
    /// Whether the user was sent here from a decision, which was therefore not counted.
    undecided: bool,
    /// These come from the command line.
    redirect_uri: Option<String>,
    state: String,
    code_challenge: String,
}

/// A sign-in that is with the provider.
#[derive(Serialize, Deserialize)]
struct Begun {
    login: PendingLogin,
    next: String,
    /// Set if it is for the command line, and not for the console.
    terminal: Option<Terminal>,
    until: Timestamp,
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    layout: Layout<'a>,
    settings: &'a Settings,
    next: &'a str,
    problem: Option<String>,
}

impl Console {
    fn login_page(&self, next: &str, problem: Option<String>) -> Response {
        render(&LoginPage { layout: self.layout(None), settings: &self.settings, next, problem })
    }

    /// The provider's access token if that is a JWT for the gate, since it can be checked again on
    /// each request. Otherwise, the person in its ID token.
    async fn credential(
        &self,
        pending: PendingLogin,
        callback: Callback,
    ) -> Result<UserCredential, Error> {
        let (issuer, nonce) = (pending.issuer.clone(), pending.nonce.clone());
        let (login, about) = pending.finish(callback).await.map_err(failed)?;
        let claims = oidc::unverified_claims(login.access_token.as_bytes()).unwrap_or_default();
        let is_usable = self.settings.providers.iter().any(|client| {
            client.provider.issuer() == issuer && oidc::is_for(&claims, client.audience())
        });
        if is_usable {
            return Ok(UserCredential::Login(login.into()));
        }
        let token = about.id_token.ok_or_else(|| {
            failed("the provider gave neither an ID token nor an access token for this gate")
        })?;
        let person = ServiceAccess(&self.handle).verify_id_token(&issuer, &token, &nonce).await?;
        Ok(UserCredential::Person(person.into(), Timestamp::now() + LIFETIME))
    }

    fn or_login_page(&self, next: &str, outcome: Result<Response, Error>) -> Response {
        outcome.unwrap_or_else(|error| {
            with_refusal_status(self.login_page(next, Some(sentence(&error))), &error.into())
        })
    }
}

fn failed(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unauthenticated, format!("the sign-in failed: {cause}"))
}

pub async fn page(State(console): State<Arc<Console>>, Query(query): Query<Params>) -> Response {
    console.login_page(
        &query.next,
        query.undecided.then(|| {
            "Your sign-in had ended, so nothing was decided. Sign in, and decide again.".into()
        }),
    )
}

pub async fn with_token(
    State(console): State<Arc<Console>>,
    request: Parts,
    Form(form): Form<Params>,
) -> Response {
    let outcome = console
        .sign_in(&request, UserCredential::Token(form.token.trim().into()), &form.next)
        .await;
    console.or_login_page(&form.next, outcome)
}

pub async fn with_ticket(
    State(console): State<Arc<Console>>,
    Query(query): Query<Params>,
    request: Parts,
) -> Response {
    let outcome = async {
        let credential = session::redeem(console.engine(), TICKET, &query.ticket).await?;
        console.sign_in(&request, credential, &query.next).await
    };
    console.or_login_page(&query.next, outcome.await)
}

/// Redirects to an identity provider. The pending sign-in is kept in an encrypted cookie, so that
/// anonymous requests cannot fill the store.
pub async fn begin(
    State(console): State<Arc<Console>>,
    Path(name): Path<String>,
    Query(query): Query<Params>,
) -> Response {
    let outcome = async {
        let known = console.settings.providers.iter().find(|client| client.name == name);
        let client = known.ok_or_else(|| failed("there is no such provider"))?;
        let terminal = query
            .redirect_uri
            .as_ref()
            .map(|address| Terminal::new(address, &query.state, &query.code_challenge));
        let terminal = terminal.transpose()?;
        let endpoints = oidc::gate_options(&client.provider)
            .discovery
            .endpoints(client.provider.issuer())
            .await
            .map_err(|error| {
                tracing::warn!(provider = name, %error, "the identity provider does not answer");
                failed("the identity provider does not answer")
            })?;
        let redirect_uri = Url::parse(&format!("{}{CONSOLE_PATH}/callback", console.handle.url()))
            .map_err(failed)?;
        let credentials = (client.client_id.as_str(), client.client_secret.as_deref());
        let (login, page) = PendingLogin::begin(
            SignInPlace::try_from(&endpoints).map_err(failed)?,
            credentials,
            client.audience(),
            &client.scopes(&endpoints),
            redirect_uri,
        );
        let is_kept = query.next.len() <= MAX_NEXT_BYTES && terminal.is_none();
        let next = if is_kept { query.next.clone() } else { String::new() };
        let begun = Begun { login, next, terminal, until: Timestamp::now() + PENDING_LIFETIME };
        let sealed = seal(console.engine().key(), PENDING_PURPOSE, &begun);
        Ok((
            [console.set_cookie(PENDING_COOKIE, sealed, PENDING_LIFETIME)],
            Redirect::to(page.as_str()),
        )
            .into_response())
    };
    console.or_login_page(&query.next, outcome.await)
}

/// Handles the redirect back from the identity provider.
pub async fn finish(
    State(console): State<Arc<Console>>,
    Query(callback): Query<Callback>,
    request: Parts,
) -> Response {
    let begun: Option<Begun> = console
        .cookie(&request, PENDING_COOKIE)
        .and_then(|sealed| unseal(console.engine().key(), PENDING_PURPOSE, &sealed).ok());
    let Some(Begun { login, next, terminal, .. }) =
        begun.filter(|begun| Timestamp::now() < begun.until)
    else {
        return console.or_login_page(
            "",
            Err(failed("it was not begun in this browser, or it took too long")),
        );
    };
    let credential = console.credential(login, callback).await;
    if let Some(terminal) = terminal {
        return terminal.answer(&console, &request, credential).await;
    }
    let outcome = async { console.sign_in(&request, credential?, &next).await };
    console.or_login_page(&next, outcome.await)
}

pub async fn sign_out(
    State(console): State<Arc<Console>>,
    user: User,
    Form(form): Form<Params>,
) -> Response {
    let outcome = async {
        user.check_form(&form.form)?;
        console.sign_out(&user).await
    };
    outcome.await.unwrap_or_else(|error| console.error_page(error))
}
