//! What a call returned, kept encrypted until its task ends, so that a restart does not lose it.

use countersign_engine::gate_api::HandlerError;
use countersign_engine::gate_api::store::{Lifetime, OpenStore, RecordWrite};
use countersign_trust::{MasterKey, seal, unseal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A sealed result that is longer than this goes in a record, to keep the head small.
const MAX_IN_HEAD: usize = 2048;

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CallResult {
    /// The tool's result; or, if its answer was lost, a marker that a read has shown the effect.
    Answered(Value),
    /// The error that the tool reported.
    Failed(String),
    /// The same from an exposed backend, with the tool's own answer for its caller.
    FailedWith { text: String, answer: Value },
}

fn key(task_id: &str) -> String {
    format!("gate/result/1/{task_id}")
}

fn purpose(task_id: &str) -> String {
    format!("result of task {task_id}")
}

/// The value to keep in the task's head. For a long result that is null, and a record holds it.
pub fn put(master: &MasterKey, task_id: &str, result: &CallResult) -> (Value, Option<RecordWrite>) {
    let sealed = seal(master, &purpose(task_id), result);
    if sealed.len() <= MAX_IN_HEAD {
        return (sealed.into(), None);
    }
    (Value::Null, Some(RecordWrite::put(key(task_id), &sealed).lasting(Lifetime::UntilTaskEnds)))
}

/// `in_head` is the value that [`put`] gave.
pub async fn load(
    storage: &OpenStore,
    task_id: &str,
    in_head: &Value,
) -> Result<Option<CallResult>, HandlerError> {
    let sealed = match in_head {
        Value::String(sealed) => Some(sealed.clone()),
        _ => super::read_or_default(&*storage.store, &key(task_id)).await?.1,
    };
    Ok(sealed.map(|sealed| unseal(&storage.key, &purpose(task_id), &sealed)).transpose()?)
}
