//! `countersign login`: the authorization code flow with PKCE, through the person's browser.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use countersign_protocol::SecurityScheme;
use countersign_trust::login::{Callback, PendingLogin};
use countersign_trust::oidc;
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::failure::{Failure, Result};
use crate::logins;
use crate::options::Agent;
use crate::print::{self, Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The public client that the provider has for this program
    #[arg(long, value_name = "ID", default_value = "countersign-cli")]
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
    if args.scope.is_empty() {
        args.scope = ["openid", "offline_access", if args.mcp { "skill:*" } else { "approve" }]
            .map(Into::into)
            .into();
    }
    let origin = args.agent.resource().ok_or_else(|| {
        Failure::usage("name the agent by its URL").hint("pass -a URL, or set A2ACLI_AGENT_CARD")
    })?;
    if args.forget {
        return logins::forget(&origin);
    }
    args.agent.within_timeout(args.sign_in(&origin, format)).await
}

impl Args {
    async fn sign_in(&self, origin: &str, format: Format) -> Result {
        let provider =
            oidc::discover(&self.discovery_url().await?).await.map_err(Failure::unreachable)?;
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(|error| {
                Failure::other(format!("cannot listen for the provider's answer: {error}"))
            })?;
        let redirect_uri = Url::parse(&format!(
            "http://{}/callback",
            listener.local_addr().map_err(Failure::other)?
        ))
        .map_err(Failure::other)?;
        let audience = self.audience.as_deref().unwrap_or(origin);
        let (pending, page) = PendingLogin::begin(
            &provider,
            (&self.client_id, None),
            audience,
            &self.scope,
            redirect_uri,
        )
        .map_err(Failure::other)?;
        eprintln!("Sign in at {}", print::line(page.as_str()));
        if std::io::stderr().is_terminal() {
            let _ = webbrowser::open(page.as_str());
        }
        let callback = await_callback(listener, pending.clone()).await?;
        let login = pending
            .finish(callback)
            .await
            .map_err(|error| Failure::with_code("LOGIN_FAILED", error))?;

        // Keep only a token that is for this agent. A card can name any provider, so a hostile one
        // could otherwise obtain a token that another service accepts.
        let claims = oidc::unverified_claims(login.access_token.as_bytes()).unwrap_or_default();
        if !oidc::audiences(&claims)
            .any(|named| named.trim_end_matches('/') == audience.trim_end_matches('/'))
        {
            let failure = Failure::with_code(
                "LOGIN_FAILED",
                format!("the provider's token is not a JWT for {audience}, so it was not kept"),
            );
            let hint = "pass --audience with the `audience`, or `mcp_audience`, of the gate's \
                [oidc] table";
            return Err(failure.hint(hint));
        }
        let file = logins::save(origin, &login)?;
        format.print(&json!({ "agent": origin, "subject": claims["sub"], "file": file }), |_| {
            let mut fields = Fields::default();
            fields
                .field("Signed in to", origin)
                .field("As", claims["sub"].as_str().unwrap_or_default())
                .field("Kept in", file.display());
            fields
        });
        Ok(())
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
            _ => Err(Failure::usage(format!(
                "the card names several providers: {}",
                urls.join(", ")
            ))
            .hint("choose one with --issuer")),
        }
    }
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
