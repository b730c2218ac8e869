mod browser;
mod chat;
mod embedded;
mod gate;
mod guest;
mod monitor;
mod provider;
mod proxy;
#[path = "../../../../a2a/tests/a2a/support/race.rs"]
mod race;
mod receiver;
mod slack;
mod store;
mod tools;
mod wait;
mod workshop;

use axum::Router;
use countersign_protocol::{Task, TaskState};
use serde_json::Value;
use tokio::net::TcpListener;

pub use countersign_campaign::free_port;

pub use self::browser::Browser;
pub use self::chat::Chat;
pub use self::embedded::Embedded;
pub use self::gate::{CommandOutput, Gate, PROGRAM, digest, run, token};
pub use self::guest::Guest;
pub use self::monitor::Monitor;
pub use self::provider::{Provider, documented_provider};
pub use self::proxy::{Fault, FaultyProxy};
pub use self::race::{Winner, race_both_ways};
pub use self::receiver::Receiver;
pub use self::slack::Slack;
pub use self::store::{Intercept, intercepted};
pub use self::tools::{FACT, Mode, Tools};
pub use self::wait::{TIMEOUT, eventually, with_timeout};
pub use self::workshop::{Workshop, tool};

/// Text that does harm if a page, a terminal or a chat interprets it as markup or control codes.
pub const HOSTILE: &str =
    "<img src=x onerror=alert(1)> \u{1b}[2J \u{202e}gnp.exe <!channel> <@U0LEAD> *bold*";

/// An HTTP client with no root certificates, because they are slow to load.
pub fn http() -> reqwest::Client {
    countersign_trust::http::builder().tls_certs_only([]).build().unwrap()
}

/// Serves on a free loopback port, and returns the base URL.
pub async fn serve(make: impl FnOnce(&str) -> Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, make(&url)).into_future());
    url
}

/// A policy that asks for these seats for every request.
pub fn needing(seats: &str) -> String {
    format!("@approval({seats:?})\npermit (principal, action, resource);\n")
}

pub const ALLOW_ALL: &str = "permit (principal, action, resource);\n";

/// A `[limits]` table for a test that sends requests faster than the default rate limit allows.
pub const NO_RATE_LIMIT: &str = "[limits]\nmax_requests_per_second = 100000";

/// The paths that a server's log says it has mounted, without the router's own.
pub fn mounted_paths(log: &str) -> impl Iterator<Item = &str> {
    let mounted = log.lines().find(|line| line.contains("mounted")).unwrap();
    mounted.split('"').filter(|path| path.starts_with('/') && !path.contains("__private__"))
}

/// A task's state, its reason code, and its `ran` field, which says whether the call was made.
pub fn ending(task: &Task) -> (TaskState, &str, &str) {
    let ran =
        task.status.message.as_ref().and_then(|message| message.metadata.get("ran")?.as_str());
    (task.status.state, task.status.reason().unwrap_or_default(), ran.unwrap_or_default())
}

#[track_caller]
pub fn assert_completed(task: &Task) {
    assert_eq!(task.status.state, TaskState::Completed, "{}", task.status.text());
}

#[track_caller]
pub fn artifact<'a>(task: &'a Task, name: &str) -> &'a Value {
    task.artifact(name)
        .and_then(|artifact| artifact.data())
        .unwrap_or_else(|| panic!("no {name} in {task:?}"))
}
