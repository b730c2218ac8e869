//! Pages for approvers, rendered on the server from the crate's `templates` folder.
//!
//! | Module | What it has |
//! |---|---|
//! | `pages` | The handlers, in a file for each page |
//! | `security`, `errors` | The middleware: the origin check, headers, and a page for each error |
//! | `typed` | What a user has put in a decision's form, and keeping that across a sign-in |
//! | `auth` | Starting and ending a session, and finding the user behind a request |
//! | `session`, `cookies` | A session as the store holds it, and as the browser does |
//! | `terminal` | Signing in to the command line, with the same providers and sessions |
//! | `console` | The state that the handlers share |
//! | `html`, `user`, `settings` | Rendering, the signed-in user, and what the config says |

mod auth;
mod console;
mod cookies;
mod errors;
mod html;
mod pages;
mod security;
mod session;
mod settings;
mod terminal;
mod typed;
mod user;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::response::Redirect;
use axum::routing::{get, post};
use countersign_gate::approvals::Approvals;
use countersign_gate::display::CONSOLE_PATH;
use countersign_server::{Handle, ServiceAccess, engine_of};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use self::console::Console;
pub(crate) use self::html::VisibleHtml;
use self::pages::{batch, decide, grants, history, inbox, report, request, sign_in};
pub use self::session::SignInLink;
pub use self::settings::{OidcClient, Settings};
pub use self::terminal::{LOGIN_PATH, SignInOffer, SignInOffers};

const MAX_FORM_BYTES: usize = 256 << 10;

pub(crate) fn routes(approvals: Approvals, handle: Handle, settings: Settings) -> Router {
    ServiceAccess(&handle).accept_sessions(terminal::TerminalSessions(engine_of(&handle).clone()));
    let console = Arc::new(Console::new(approvals, handle, settings));
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let pages = Router::new()
        .route("/", get(inbox::page))
        .route("/requests/{task}", get(request::page).post(decide::one))
        .route("/requests/{task}/receipt", get(request::receipt))
        .route("/batch", get(batch::page).post(batch::decide))
        .route("/grants", get(grants::page).post(grants::revoke))
        .route("/history", get(history::page))
        .route("/report", get(report::page))
        .route("/login", get(sign_in::page).post(sign_in::with_token))
        .route("/login/{provider}", get(sign_in::begin))
        .route("/callback", get(sign_in::finish))
        .route("/enter", get(sign_in::with_ticket))
        .route("/logout", post(sign_in::sign_out))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(StatusCode::NOT_FOUND);
    let to_console = Redirect::temporary(&console.base);
    Router::new()
        .nest(CONSOLE_PATH, pages)
        .route(&format!("{CONSOLE_PATH}/"), get(inbox::page))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(from_fn_with_state(console.clone(), errors::as_pages))
        .layer(from_fn_with_state(console.clone(), security::protect))
        .route("/", get(to_console))
        .route(
            LOGIN_PATH,
            get(terminal::offers).post(terminal::exchange).delete(terminal::sign_out),
        )
        .with_state(console)
}
