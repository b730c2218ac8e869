//! Starting and ending a session, and finding the user behind a request.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, OriginalUri};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_engine::store::RecordWrite;
use countersign_gate::approvals::require_reader;
use countersign_gate::display::CONSOLE_PATH;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::engine_of;
use countersign_trust::{Caller, SignedIn, keyed_digest};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use url::form_urlencoded;

use super::console::Console;
use super::session::{LIFETIME, SESSION, Session, UserCredential, record_key, signed_out};
use super::user::User;

impl Console {
    /// Has the server authenticate a credential, so that its usual checks and limits apply.
    pub(super) async fn authenticate(
        &self,
        request: &Parts,
        credential: &UserCredential,
    ) -> Result<Caller, Error> {
        let mut request = request.clone();
        request.headers = HeaderMap::new();
        match credential {
            UserCredential::Token(_) if !self.settings.token_login => {
                return Err(Error::new(ErrorKind::Unauthenticated, "this console takes no tokens"));
            }
            UserCredential::Token(token) => {
                let header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
                    Error::new(ErrorKind::Unauthenticated, "a token is one line of plain text")
                })?;
                request.headers.insert(AUTHORIZATION, header);
            }
            from_provider => drop(request.extensions.insert(SignedIn::from(from_provider))),
        }
        let caller = self.handle.authenticate(&request).await?;
        self.approvals.notice(&caller).await;
        Ok(caller)
    }

    /// Starts a session, and sends the browser on to `next`, if that is a page of the console.
    pub(super) async fn sign_in(
        &self,
        request: &Parts,
        credential: UserCredential,
        next: &str,
    ) -> Result<Response, Error> {
        let caller = self.authenticate(request, &credential).await?;
        require_reader(&caller)?;
        let secret = Session::create(self.engine(), SESSION, credential, LIFETIME).await?;
        tracing::info!(who = ?caller.name(), "signed in to the console");
        let (path, query) = next.split_once('?').unwrap_or((next, ""));
        let is_page = path.starts_with('/')
            && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte))
            && query.bytes().all(|byte| byte.is_ascii_graphic());
        let page = format!("{}{}", self.base, if is_page { next } else { "" });
        Ok(([self.set_cookie(SESSION, secret, LIFETIME)], Redirect::to(&page)).into_response())
    }

    pub(super) async fn sign_out(&self, user: &User) -> Result<Response, Error> {
        self.engine().store().write_records(&[RecordWrite::delete(&user.session_key)], &[]).await?;
        let cleared = self.set_cookie(SESSION, String::new(), Duration::ZERO);
        Ok(([cleared], Redirect::to(&format!("{}/login", self.base))).into_response())
    }

    async fn user(&self, request: &Parts) -> Result<User, Error> {
        let secret = self.cookie(request, SESSION).ok_or_else(signed_out)?;
        let session_key = record_key(SESSION, &secret);
        let engine = engine_of(&self.handle).clone();
        let credential = Session::fresh_credential_detached(engine, session_key.clone()).await?;
        let caller = self.authenticate(request, &credential).await?;
        let form_token = keyed_digest(self.engine().key(), "console form", &session_key);
        Ok(User { caller, form_token, session_key })
    }
}

/// The page that a request is for, with its query, as a path below the console's.
pub(super) fn page_of(request: &Parts) -> &str {
    let whole = request.extensions.get::<OriginalUri>().and_then(|uri| uri.path_and_query());
    whole.and_then(|whole| whole.as_str().strip_prefix(CONSOLE_PATH)).unwrap_or_default()
}

/// Sends someone who is not signed in to the sign-in page, which then brings them back.
impl FromRequestParts<Arc<Console>> for User {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Response> {
        console.user(request).await.map_err(|error| {
            if error.kind() != ErrorKind::Unauthenticated {
                return console.error_page(error);
            }
            let next = Some(page_of(request)).filter(|page| *page != "/logout").unwrap_or_default();
            let next: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
            let undecided = request.method == Method::POST && !next.is_empty();
            Redirect::to(&format!("{}/login?next={next}&undecided={undecided}", console.base))
                .into_response()
        })
    }
}
