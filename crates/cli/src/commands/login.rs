//! `countersign login`: the authorization code flow with PKCE, through the person's browser.
//!
//! It signs in at the gate, if that offers it, and otherwise at the provider that the card names.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use countersign_console::web::{LOGIN_PATH, SignInOffers};
use countersign_gate::display::CONSOLE_PATH;
use countersign_protocol::SecurityScheme;
use countersign_server::SESSION_PREFIX;
use countersign_trust::http::describe;
use countersign_trust::login::{AboutPerson, Callback, Login, PendingLogin, SignInPlace};
use countersign_trust::oidc::{self, Dialect};
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::failure::{Failure, Result};
use crate::gate_api::Api;
use crate::logins;
use crate::options::Agent;
use crate::print::{self, Fields, Format};

const USUAL_CLIENT: &str = "countersign-cli";
const SIGN_OUT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The public client that the provider has for this program
    #[arg(long, value_name = "ID", default_value = USUAL_CLIENT)]
    client_id: String,
    /// A scope to ask for [default: openid, offline_access, and approve or with --mcp, skill:*]
    #[arg(long)]
    scope: Vec<String>,
    /// The provider to use, if the card names several
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// The audience of the agent's tokens, if it is not the agent's URL
    #[arg(long)]
    audience: Option<String>,
    /// The port of the redirect URI, http://127.0.0.1:PORT/callback. By default, any free one
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Sign in for `countersign mcp`. That token can ask, and cannot vote
    #[arg(long)]
    mcp: bool,
    /// Forget the saved sign-in instead
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    agent: Agent,
}

pub async fn run(mut args: Args, format: Format) -> Result {
    if args.mcp {
        args.agent = args.agent.for_mcp(None);
    }
    let origin = args.agent.resource().ok_or_else(|| {
        Failure::usage("name the agent by its URL").hint("pass -a URL, or set A2ACLI_AGENT_CARD")
    })?;
    if args.forget {
        args.end_session(&origin).await;
        return logins::forget(&origin);
    }
    args.agent.within_timeout(args.sign_in(&origin, format)).await
}

impl Args {
    async fn sign_in(&self, origin: &str, format: Format) -> Result {
        let (login, subject) = match self.place_at_gate().await? {
            Some(place) => {
                let (login, about) = self.through_browser(place, "", &[]).await?;
                (login, about.subject.unwrap_or_default())
            }
            None => self.at_provider(origin).await?,
        };
        let file = logins::save(origin, &login)?;
        format.print(&json!({ "agent": origin, "subject": subject, "file": file }), |_| {
            let mut fields = Fields::default();
            fields
                .field("Signed in to", origin)
                .field("As", &subject)
                .field("Kept in", file.display());
            fields
        });
        Ok(())
    }

    /// `None` if the agent offers no sign-in of its own, or an option asks for a provider's token.
    async fn place_at_gate(&self) -> Result<Option<SignInPlace>> {
        if self.mcp
            || self.audience.is_some()
            || !self.scope.is_empty()
            || self.client_id != USUAL_CLIENT
        {
            return Ok(None);
        }
        let Ok(gate) = Api::anonymous(&self.agent).await else { return Ok(None) };
        let SignInOffers { url, mut providers } = gate.sign_in_offers().await.unwrap_or_default();
        providers.retain(|offer| self.issuer.as_ref().is_none_or(|issuer| *issuer == offer.issuer));
        match &providers[..] {
            [] => Ok(None),
            [_] if url != gate.base => Err(Failure::usage("the gate has another public address")
                .hint(format!("if you trust that, pass -a {url}"))),
            [only] => Ok(Some(SignInPlace {
                page: gate.url(CONSOLE_PATH, &["login", &only.name])?,
                token_url: gate.url(LOGIN_PATH, &[])?,
                issuer: gate.base,
                dialect: Dialect::Standard,
            })),
            several => {
                Err(choose_among(several.iter().map(|offer| offer.issuer.clone()).collect()))
            }
        }
    }

    async fn at_provider(&self, origin: &str) -> Result<(Login, String)> {
        let provider =
            oidc::discover(&self.discovery_url().await?).await.map_err(Failure::unreachable)?;
        let place = SignInPlace::try_from(&provider).map_err(Failure::other)?;
        let usual = ["openid", "offline_access", if self.mcp { "skill:*" } else { "approve" }]
            .map(Into::into);
        let scopes = if self.scope.is_empty() { &usual[..] } else { &self.scope };
        let audience = self.audience.as_deref().unwrap_or(origin);
        let (login, _) = self.through_browser(place, audience, scopes).await?;

        // Keep only a token that is for this agent. A card can name any provider, so a hostile one
        // could otherwise obtain a token that another service accepts.
        let claims = oidc::unverified_claims(login.access_token.as_bytes()).unwrap_or_default();
        let bare = audience.trim_end_matches('/');
        if !oidc::is_for(&claims, bare) && !oidc::is_for(&claims, &format!("{bare}/")) {
            let problem =
                format!("the provider's token is not a JWT for {audience}, so it was not kept");
            return Err(Failure::with_code("LOGIN_FAILED", problem).hint(
                "pass --audience with the `audience`, or `mcp_audience`, of the gate's [oidc] \
                 table; or give that table a `console` client, and pass no options",
            ));
        }
        Ok((login, claims["sub"].as_str().unwrap_or_default().into()))
    }

    async fn through_browser(
        &self,
        place: SignInPlace,
        audience: &str,
        scopes: &[String],
    ) -> Result<(Login, AboutPerson)> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(|error| {
                Failure::other(format!("cannot listen for the provider's answer: {error}"))
            })?;
        let redirect_uri = Url::parse(&format!(
            "http://{}/callback",
            listener.local_addr().map_err(Failure::other)?
        ))
        .map_err(Failure::other)?;
        let (pending, page) =
            PendingLogin::begin(place, (&self.client_id, None), audience, scopes, redirect_uri);
        eprintln!("Sign in at {}", print::line(page.as_str()));
        if std::io::stderr().is_terminal() {
            let _ = webbrowser::open(page.as_str());
        }
        let callback = await_callback(listener, pending.clone()).await?;
        pending.finish(callback).await.map_err(|error| Failure::with_code("LOGIN_FAILED", error))
    }

    /// Ends the saved sign-in at the gate, if it is a session of the gate's own.
    async fn end_session(&self, origin: &str) {
        let login = logins::read(origin).ok().flatten();
        let Some(login) = login.filter(|login| login.access_token.starts_with(SESSION_PREFIX))
        else {
            return;
        };
        let end = async {
            let client = self.agent.tls().map_err(|failure| failure.to_string())?.builder();
            let client = client.map_err(|error| error.to_string())?.timeout(SIGN_OUT_PATIENCE);
            let request = client.build().map_err(describe)?.delete(login.token_url().clone());
            let response = request.bearer_auth(&login.access_token).send().await;
            response.and_then(|response| response.error_for_status()).map_err(describe)
        };
        if let Err(cause) = end.await {
            print::warn(format!(
                "the gate was not told, so a copy of the sign-in would still work: {cause}"
            ));
        }
    }

    async fn discovery_url(&self) -> Result<String> {
        let verified = self.agent.anonymous()?.card().await?;
        let named = verified.card().security_schemes.values().filter_map(|scheme| match scheme {
            SecurityScheme::OpenIdConnect(scheme) => Some(scheme.open_id_connect_url.clone()),
            _ => None,
        });
        let mut urls: Vec<_> = named
            .filter(|url| {
                self.issuer.as_ref().is_none_or(|issuer| oidc::discovery_url(issuer) == *url)
            })
            .collect();
        match urls.len() {
            0 => Err(Failure::usage(match self.issuer {
                Some(_) => "the agent's card does not name that OpenID Connect provider",
                None => "the agent's card names no OpenID Connect provider",
            })
            .hint("pass a token with --bearer instead")),
            1 => Ok(urls.remove(0)),
            _ => Err(choose_among(urls)),
        }
    }
}

fn choose_among(providers: Vec<String>) -> Failure {
    Failure::usage(format!("the card names several providers: {}", providers.join(", ")))
        .hint("choose one with --issuer")
}

/// Waits for the browser to come back. Any other request to the port is turned away.
async fn await_callback(listener: TcpListener, pending: PendingLogin) -> Result<Callback> {
    let (answers, mut answered) = mpsc::channel(1);
    let pending = Arc::new(pending);
    let page = async move |Query(callback): Query<Callback>| {
        if pending.is_answered_by(&callback) && answers.try_send(callback).is_ok() {
            (StatusCode::OK, "You can close this page, and go back to the terminal.\n")
        } else {
            (StatusCode::BAD_REQUEST, "This does not answer the sign-in that is under way.\n")
        }
    };
    let (_stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, Router::new().route("/callback", get(page)));
    tokio::spawn(server.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
    answered
        .recv()
        .await
        .ok_or_else(|| Failure::other("stopped listening for the provider's answer"))
}
