//! The console: pages for approvers, rendered on the server.

mod pages;
mod report;
mod session;
mod sign_in;

use std::fmt;
use std::sync::Arc;

use askama::Template;
use askama::filters::Escaper;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use countersign_engine::Engine;
use countersign_gate::approvals::{Approvals, Refusal};
use countersign_gate::display::visible;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::{Handle, engine_of};
use countersign_trust::Oidc;
use http::header::{CONTENT_TYPE, HOST, ORIGIN};
use http::{HeaderMap, HeaderValue, StatusCode};
use url::Url;

pub use self::session::ticket;
use countersign_gate::display::{CONSOLE_PATH as PATH, sentence};

const MAX_FORM_BYTES: usize = 64 << 10;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Settings {
    /// Whether someone may sign in by pasting a token.
    pub token_login: bool,
    pub providers: Vec<SignIn>,
}

/// The console as a client of one identity provider.
pub struct SignIn {
    pub name: String,
    pub provider: Oidc,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
}

struct Site {
    approvals: Approvals,
    handle: Handle,
    settings: Settings,
    /// The console's path as browsers see it, which a proxy may have lengthened.
    base: String,
}

pub(crate) fn routes(approvals: Approvals, handle: Handle, settings: Settings) -> Router {
    let base =
        Url::parse(&format!("{}{PATH}", handle.url())).map_or(PATH.into(), |it| it.path().into());
    let site = Arc::new(Site { approvals, handle, settings, base });
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let pages = Router::new()
        .route("/", get(pages::inbox))
        .route("/requests/{task}", get(pages::request).post(pages::decide))
        .route("/history", get(pages::history))
        .route("/report", get(report::page))
        .route("/login", get(sign_in::page).post(sign_in::with_token))
        .route("/login/{provider}", get(sign_in::begin))
        .route("/callback", get(sign_in::finish))
        .route("/enter", get(sign_in::with_ticket))
        .route("/logout", post(sign_in::out))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")));
    Router::new()
        .nest(PATH, pages)
        .route(&format!("{PATH}/"), get(pages::inbox))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(from_fn_with_state(site.clone(), protect))
        .with_state(site)
}

async fn protect(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response =
        if request.method().is_safe() || is_same_origin(request.headers(), site.handle.url()) {
            next.run(request).await
        } else {
            site.problem(forged())
        };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Browsers send at least one of these two headers with every form.
fn is_same_origin(headers: &HeaderMap, gate_url: &str) -> bool {
    let header = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(HOST.as_str()))
                || Url::parse(gate_url).is_ok_and(|it| it.origin().ascii_serialization() == origin)
        }
        (None, None) => true,
    }
}

fn forged() -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        "this form did not come from the console; open the page again",
    )
}

/// The one escaper of every template, so that no page can forget it.
#[derive(Clone, Copy)]
pub(crate) struct Visible;

impl Escaper for Visible {
    fn write_escaped_str<W: fmt::Write>(&self, page: W, text: &str) -> fmt::Result {
        askama::filters::Html.write_escaped_str(page, &visible::escape(text, &['\n', '\t']))
    }
}

/// What every page has around it.
struct Frame<'a> {
    base: &'a str,
    gate: &'a str,
    visitor: Option<&'a session::Visitor>,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct Problem<'a> {
    frame: Frame<'a>,
    problem: String,
}

impl Site {
    fn engine(&self) -> &Engine {
        engine_of(&self.handle)
    }

    fn frame<'a>(&'a self, visitor: Option<&'a session::Visitor>) -> Frame<'a> {
        Frame { base: &self.base, gate: self.approvals.gate().name(), visitor }
    }

    fn problem(&self, refusal: impl Into<Refusal>) -> Response {
        self.problem_for(None, refusal)
    }

    fn problem_for(
        &self,
        visitor: Option<&session::Visitor>,
        refusal: impl Into<Refusal>,
    ) -> Response {
        let refusal = refusal.into();
        crate::refused(
            render(&Problem { frame: self.frame(visitor), problem: sentence(&refusal) }),
            &refusal,
        )
    }
}

fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}
