//! Shorthands for making calls and reading their results.

use countersign_a2a::{Client, ClientError, ErrorKind, SendMessageRequest, Task};
use countersign_trust::http::builder;

use super::wait::with_timeout;

pub fn http() -> reqwest::Client {
    builder().build().unwrap()
}

pub async fn send(client: &Client, request: impl Into<SendMessageRequest>) -> Task {
    with_timeout(client.send(request)).await.unwrap().into_task().unwrap()
}

/// Sends without waiting.
pub async fn start(client: &Client, text: &str) -> Task {
    send(client, SendMessageRequest::new(text).return_immediately()).await
}

/// Follows a task until it ends or needs input.
pub async fn ended(client: &Client, task: &Task) -> Task {
    with_timeout(client.subscribe(&task.id).await.unwrap().finish())
        .await
        .unwrap()
        .into_task()
        .unwrap()
}

/// The kind of the protocol error that a call must have failed with.
#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: Result<T, ClientError>) -> ErrorKind {
    let error = result.unwrap_err();
    error.kind().unwrap_or_else(|| panic!("not a protocol error: {error}"))
}

/// The text of a task's artifacts.
pub fn result(task: &Task) -> String {
    task.artifacts.iter().map(|artifact| artifact.text()).collect()
}
