//! Signing in to the command line through the gate.
//!
//! To `countersign login` the gate is an OAuth 2 server, with the authorization code flow and PKCE.
//! It sends the person on to its provider as the console does, and answers with a session's token.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Form, Json};
use countersign_engine::Engine;
use countersign_engine::store::RecordWrite;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::{SESSION_PREFIX, Sessions};
use countersign_trust::SignedIn;
use countersign_trust::login::challenge_of;
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::console::Console;
use super::session::{LIFETIME, Session, UserCredential, record_key, redeem};
use crate::refusal::ApiError;

/// Where the command line asks how to sign in, gets its token, and signs out.
pub const LOGIN_PATH: &str = "/api/login";
const TERMINAL: &str = "terminal";
const CODE_LIFETIME: Duration = Duration::from_secs(120);
const MAX_PARAMETER_BYTES: usize = 128;

/// The providers that the command line can sign in with through the gate.
#[derive(Default, Serialize, Deserialize)]
pub struct SignInOffers {
    /// The gate's URL, which is the `iss` of its answers.
    pub url: String,
    pub providers: Vec<SignInOffer>,
}

#[derive(Serialize, Deserialize)]
pub struct SignInOffer {
    pub name: String,
    pub issuer: String,
}

/// A command that waits for its person to sign in.
#[derive(Serialize, Deserialize)]
pub(super) struct Terminal {
    address: Url,
    state: String,
    challenge: String,
}

/// A code is stored under its challenge, so it cannot be found without the verifier.
fn code_kind(challenge: &str) -> String {
    format!("code/{challenge}")
}

impl Terminal {
    /// A code goes only to the machine that the browser is on.
    pub fn new(redirect_uri: &str, state: &str, challenge: &str) -> Result<Self, Error> {
        let port = redirect_uri.strip_prefix("http://127.0.0.1:");
        let port = port.and_then(|rest| rest.strip_suffix("/callback")?.parse::<u16>().ok());
        let address = port.and(Url::parse(redirect_uri).ok()).ok_or_else(|| {
            Error::invalid_field("redirect_uri", "it is not http://127.0.0.1:PORT/callback")
        })?;
        let is_plain = |text: &str| {
            (1..=MAX_PARAMETER_BYTES).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if !is_plain(state) || !is_plain(challenge) {
            return Err(Error::invalid_field("code_challenge", "it or `state` is not base64url"));
        }
        Ok(Self { address, state: state.into(), challenge: challenge.into() })
    }

    /// Sends the browser back to the command, with a code or with why there is none.
    pub async fn answer(
        mut self,
        console: &Console,
        request: &Parts,
        credential: Result<UserCredential, Error>,
    ) -> Response {
        let code = async {
            let (credential, kind) = (credential?, code_kind(&self.challenge));
            console.authenticate(request, &credential).await?;
            Session::create(console.engine(), &kind, credential, CODE_LIFETIME).await
        };
        let code = code.await;
        let mut query = self.address.query_pairs_mut();
        // The command checks `iss`, so another gate that sent its person here gets no code.
        query.append_pair("state", &self.state).append_pair("iss", console.handle.url());
        match code {
            Ok(code) => query.append_pair("code", &code),
            Err(error) => query
                .append_pair("error", "access_denied")
                .append_pair("error_description", error.message()),
        };
        Redirect::to(query.finish().as_str()).into_response()
    }
}

/// A provider whose tokens are for the gate's own origin is left out. The command line gets those
/// from the provider itself, and can renew them for longer than a session lasts.
pub(super) async fn offers(State(console): State<Arc<Console>>) -> Json<SignInOffers> {
    let url = console.handle.url();
    let origin = Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let clients = console.settings.providers.iter();
    let offered = clients.filter(|client| client.audience().trim_end_matches('/') != origin);
    let providers = offered.map(|client| SignInOffer {
        name: client.name.clone(),
        issuer: client.provider.issuer().into(),
    });
    Json(SignInOffers { url: url.into(), providers: providers.collect() })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Exchange {
    code: String,
    code_verifier: String,
}

pub(super) async fn exchange(
    State(console): State<Arc<Console>>,
    request: Parts,
    Form(Exchange { code, code_verifier }): Form<Exchange>,
) -> Result<Response, ApiError> {
    let engine = console.engine();
    let credential = match redeem(engine, &code_kind(&challenge_of(&code_verifier)), &code).await {
        Err(error) if error.kind() == ErrorKind::Unauthenticated => {
            let refusal = Json(json!({ "error": "invalid_grant" }));
            return Ok((StatusCode::BAD_REQUEST, refusal).into_response());
        }
        redeemed => redeemed?,
    };
    let caller = console.authenticate(&request, &credential).await?;
    let secret = Session::create(engine, TERMINAL, credential, LIFETIME).await?;
    tracing::info!(who = ?caller.name(), "signed in to the command line");
    let issued = json!({
        "access_token": format!("{SESSION_PREFIX}{secret}"),
        "token_type": "Bearer",
        "expires_in": LIFETIME.as_secs(),
        "subject": caller.person(),
    });
    Ok(([(CACHE_CONTROL, "no-store")], Json(issued)).into_response())
}

/// Ends the session whose token is sent. One that has ended already is no error.
pub(super) async fn sign_out(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
) -> Result<StatusCode, ApiError> {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    if let Some((_, secret)) = header.and_then(|header| header.split_once(SESSION_PREFIX)) {
        let (store, key) = (console.engine().store(), record_key(TERMINAL, secret));
        if store.record(&key).await.map_err(Error::from)?.is_some() {
            store.write_records(&[RecordWrite::delete(key)], &[]).await.map_err(Error::from)?;
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

pub(super) struct TerminalSessions(pub Arc<Engine>);

#[async_trait]
impl Sessions for TerminalSessions {
    async fn find(&self, secret: &str) -> Result<SignedIn, Error> {
        let key = record_key(TERMINAL, secret);
        Ok((&Session::fresh_credential_detached(self.0.clone(), key).await?).into())
    }
}
