//! Waiting without hanging.

use std::time::Duration;

/// How long to wait before failing a test that hangs. No test asserts how long anything takes.
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, work).await.expect("it never happened")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    with_timeout(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
