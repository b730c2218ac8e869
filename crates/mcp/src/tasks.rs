//! The MCP Tasks extension. Its tasks are the gate's own, under the same ids, so a handle outlasts
//! a restart and works on any replica.

use std::time::Duration;

use countersign_backend::RpcError;
use countersign_gate::display::request_url;
use countersign_protocol::{ErrorKind, Task, TaskState, Timestamp, is_up_to_caller};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::context::Context;
use crate::repeats::{self, first_message_id};
use crate::reply::{Failure, Outcome, in_revision};
use crate::request::TASKS;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A new task gets this long to be ruled on, so that its first status says what it waits for.
const RULING_WAIT: Duration = Duration::from_millis(500);

/// The answer to a call that has become this task.
pub(crate) async fn created(context: &Context, task: Task) -> Outcome {
    let task = context.wait(task, RULING_WAIT, TaskState::is_settled).await?;
    let mut handle = describe(context, &task);
    handle["resultType"] = "task".into();
    Ok(handle)
}

/// Serves `tasks/get`, `tasks/update` and `tasks/cancel`. `result_of` gives the answer that the
/// call would have had, once its task has no more to wait for.
pub(crate) async fn serve(context: &Context, result_of: impl Fn(&Task) -> Outcome) -> Outcome {
    let Context { shared, caller, request, .. } = context;
    if !request.is_stateless {
        return Err(RpcError::no_method().into());
    }
    if !request.takes_tasks() {
        let problem = format!("this needs the extension {TASKS}");
        let data = json!({ "requiredCapabilities": { "extensions": { TASKS: {} } } });
        return Err(
            RpcError { data, ..RpcError::new(RpcError::MISSING_CAPABILITY, problem) }.into()
        );
    }
    let task = context.task(request.text("taskId")?).await?;
    let line = shared.lines.find(caller, first_message_id(&task));
    match &*request.method {
        "tasks/update" => shared.lines.answer_all(caller, &request.params["inputResponses"]),
        // A task that was sent back has been reported as completed, which is final.
        "tasks/cancel" if is_up_to_caller(task.status.state) => {}
        "tasks/cancel" => match context.cancel(&task.id).await {
            // Its call has begun, or it has ended.
            Err(error) if error.kind() == ErrorKind::TaskNotCancelable => {
                line.inspect(|line| line.canceled.cancel());
            }
            canceled => drop(canceled?),
        },
        _ => {
            let mut view = describe(context, &task);
            let questions = line.map(|line| line.questions_for(request.wants(false)));
            if is_up_to_caller(task.status.state) {
                repeats::forget(context.engine(), &task).await;
                add_outcome(&mut view, &task, result_of)?;
            } else if let Some(questions) = questions.filter(|open| !open.is_empty()) {
                (view["status"], view["inputRequests"]) =
                    ("input_required".into(), questions.into());
            }
            return Ok(view);
        }
    }
    Ok(json!({}))
}

/// A denial is a result that says `isError`. Only a server's own JSON-RPC error makes a task fail.
fn add_outcome(
    view: &mut Value,
    task: &Task,
    result_of: impl Fn(&Task) -> Outcome,
) -> Result<(), Failure> {
    let (status, outcome) = match result_of(task) {
        _ if task.status.state == TaskState::Canceled => ("cancelled", None),
        Ok(result) => ("completed", Some(("result", in_revision("tools/call", true, result)))),
        Err(Failure::Rpc(error)) => ("failed", Some(("error", json!(error)))),
        Err(other) => return Err(other),
    };
    view["status"] = status.into();
    if let Some((member, value)) = outcome {
        view[member] = value;
    }
    Ok(())
}

/// The task as one that is still working, which is also how a call hands it over.
fn describe(context: &Context, task: &Task) -> Value {
    let updated = task.status.timestamp.unwrap_or_default();
    // A task's id holds the time at which it was made.
    let made =
        task.id.parse::<Uuid>().ok().and_then(|id| id.get_timestamp()).map(|at| at.to_unix());
    let created = made.map_or(updated, |(seconds, nanos)| {
        Timestamp::from_millis(seconds as i64 * 1000 + i64::from(nanos / 1_000_000))
    });
    let life = context.shared.retention.map(|kept| updated.since(created) + kept);
    let link = request_url(context.shared.handle.url(), &task.id);
    json!({
        "taskId": task.id,
        "status": "working",
        "statusMessage": format!("{} See {link}", task.status.text()).trim_start(),
        "createdAt": created.min(updated),
        "lastUpdatedAt": updated,
        "ttlMs": life.map(|life| life.as_millis() as u64),
        "pollIntervalMs": POLL_INTERVAL.as_millis() as u64,
    })
}
