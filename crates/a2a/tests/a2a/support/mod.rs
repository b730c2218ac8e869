mod agent;
mod fixture;
mod stub;
mod webhook;

use std::time::Duration;

use countersign_a2a::{Client, ClientError, ErrorKind, SendMessageRequest, Task};

pub use self::agent::{Probe, agent};
pub use self::fixture::{Fixture, INTERFACES, Interface};
pub use self::stub::{Stub, serve};
pub use self::webhook::{Delivery, Webhook};

/// Only a bound on a test that hangs: nothing asserts on how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    patiently(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub fn http() -> reqwest::Client {
    countersign_trust::http::builder().build().unwrap()
}

pub async fn send(client: &Client, request: impl Into<SendMessageRequest>) -> Task {
    patiently(client.send(request)).await.unwrap().into_task().unwrap()
}

/// Sends without waiting.
pub async fn start(client: &Client, text: &str) -> Task {
    send(client, SendMessageRequest::new(text).return_immediately()).await
}

pub async fn ended(client: &Client, task: &Task) -> Task {
    patiently(client.subscribe(&task.id).await.unwrap().finish())
        .await
        .unwrap()
        .into_task()
        .unwrap()
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: Result<T, ClientError>) -> ErrorKind {
    let error = result.unwrap_err();
    error.kind().unwrap_or_else(|| panic!("not a protocol error: {error}"))
}

pub fn result(task: &Task) -> String {
    task.artifacts.iter().map(|it| it.text()).collect()
}
