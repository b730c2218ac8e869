//! Waiting without hanging.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long to wait before failing a test that hangs. It is not a limit on how fast the gate is.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// Fails the test if `work` does not finish within [`TIMEOUT`].
pub async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    timeout(TIMEOUT, work).await.expect("the test timed out")
}

/// Polls until `holds` returns true. `what` describes the condition, for the failure message.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(TIMEOUT, wait).await.unwrap_or_else(|_| panic!("never saw that {what}"));
}
