mod gate;
mod tools;

use std::time::Duration;

use countersign_protocol::{Task, TaskState};

pub use self::gate::{Gate, PROGRAM, Ran, run, token};
pub use self::tools::{Mode, Tools};

/// Only a bound on a test that hangs: nothing asserts on how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never saw that {what}"));
}

/// A task's state, its reason, and whether it says that the call ran.
pub fn ending(task: &Task) -> (TaskState, &str, &str) {
    let ran = task.status.message.as_ref().and_then(|it| it.metadata.get("ran")?.as_str());
    (task.status.state, task.status.reason().unwrap_or_default(), ran.unwrap_or_default())
}

#[track_caller]
pub fn assert_completed(task: &Task) {
    assert_eq!(task.status.state, TaskState::Completed, "{}", task.status.text());
}

#[track_caller]
pub fn artifact<'a>(task: &'a Task, name: &str) -> &'a serde_json::Value {
    task.artifact(name).and_then(|it| it.data()).unwrap_or_else(|| panic!("no {name} in {task:?}"))
}
