//! A whole request, on a server in this process: `METHOD PATH`, headers, a blank line and a body.

use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use countersign_engine::{Agent, Outcome, Turn};
use countersign_server::Server;
use countersign_store::Sqlite;
use countersign_trust::Identity;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

static SERVER: LazyLock<(Runtime, Router, TempDir)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let folder = TempDir::new().unwrap();
    let agent = Agent::new("fuzz", "Completes", |_: Turn| async { Ok(Outcome::complete("done")) });
    let server = Server::new(agent, Sqlite::open(folder.path().join("db")).unwrap())
        .public_url("http://127.0.0.1:1")
        .bearer("token", Identity::new("caller"))
        .retention(Duration::from_secs(10));
    let (_, router) = runtime.block_on(server.start()).unwrap();
    (runtime, router, folder)
});

fn request(input: &[u8]) -> Option<Request<Body>> {
    let end = input.windows(2).position(|pair| pair == b"\n\n")?;
    let mut lines = str::from_utf8(&input[..end]).ok()?.lines();
    let (method, path) = lines.next()?.split_once(' ')?;
    let mut request = Request::builder().method(method).uri(path);
    for (name, value) in lines.filter_map(|line| line.split_once(": ")) {
        request = request.header(name, value);
    }
    request.body(input[end + 2..].to_vec().into()).ok()
}

/// Whether the input might register a webhook, which would make the server call any address that it
/// names. A webhook needs `https:`, so this looks for that and for escapes that could hide it.
fn may_name_a_webhook(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).to_lowercase();
    text.contains(['\\', '%']) || text.replace(['\t', '\n', '\r'], "").contains("https:")
}

pub fn run(input: &[u8]) {
    let Some(request) = request(input).filter(|_| !may_name_a_webhook(input)) else { return };
    let (runtime, router, _) = &*SERVER;
    runtime.block_on(async {
        let Ok(response) = router.clone().oneshot(request).await;
        assert!(!response.status().is_server_error(), "{response:?}");
        axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    });
}
