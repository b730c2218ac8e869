//! A call of a tool, a resource or a prompt. A read that the policy lets run is made at once. Any
//! other call is a task, which the caller waits for.

use std::sync::Arc;
use std::time::Duration;

use countersign_backend::mcp::wire;
use countersign_backend::{CallContext, RpcError, Wants};
use countersign_gate::agent::OfferedSkill;
use countersign_gate::proxy::{Document, ExposedServer, PermittedRead, has_begun};
use countersign_protocol::{Error, ErrorKind, TaskState, is_up_to_caller, new_id};
use countersign_trust::{Identity, digest};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::attend::{Attendance, InFlight, Waited};
use super::result;
use crate::context::{Context, Read};
use crate::lines::{Key, key};
use crate::opening::{Opened, open, unusable};
use crate::reply::{Failure, Outcome, as_tool_error, tool_error};
use crate::{repeats, tasks};

/// How long a stateless client that has hung up has to send its call again.
const REJOIN_GRACE: Duration = Duration::from_secs(5);
/// How long a change waits for its tool's present schema, before it goes by the last.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);
/// How long a read's result is kept for a stateless client that has gone to get answers.
const PARKED_LIFE: Duration = Duration::from_secs(30);

pub(super) fn who(caller: &Identity) -> (String, String) {
    (caller.tenant().into(), caller.name().into())
}

pub(super) async fn tool(context: &Arc<Context>, server: &ExposedServer) -> Outcome {
    let Context { caller, request, http, .. } = &**context;
    let (name, input) = (request.text("name")?, request.arguments()?);
    let in_flight = InFlight::new(context, server.name());
    let Ok(found) = timeout_at(in_flight.deadline, server.tool(caller, name)).await else {
        return Ok(tool_error("The MCP server has not listed its tools in time. Nothing ran."));
    };
    let skill = match found {
        Ok(skill) => skill.ok_or_else(|| RpcError::invalid_params("there is no such tool"))?,
        Err(down) if down.kind() == ErrorKind::Unavailable => return as_tool_error(down),
        Err(refusal) => return Err(context.refuse(refusal).await.into()),
    };
    // A proxy may have judged the call by these. The stdio relay cannot know them, and sends none.
    if request.is_stateless {
        for (name, expected) in &wire::argument_headers(skill.input_schema(), &input) {
            if http
                .headers
                .get(name)
                .is_some_and(|sent| wire::decode(sent) != wire::decode(expected))
            {
                let problem = format!("the header {name} differs from the body");
                return Err(RpcError::new(RpcError::HEADER_MISMATCH, problem).into());
            }
        }
    }
    call(context, server, in_flight, &skill, input, true).await.unwrap_or_else(as_tool_error)
}

pub(super) async fn document(
    context: &Arc<Context>,
    server: &ExposedServer,
    kind: Document,
) -> Outcome {
    let Context { caller, request, .. } = &**context;
    let (target, input, absent) = match kind {
        Document::Resource => {
            let uri = request.text("uri")?;
            (uri, json!({ "uri": uri }), result::no_resource())
        }
        Document::Prompt => {
            let name = request.text("name")?;
            let mut input = json!({ "name": name });
            if !request.params["arguments"].is_null() {
                input["arguments"] = request.arguments()?;
            }
            (name, input, RpcError::invalid_params("there is no such prompt"))
        }
    };
    match server.document(caller, kind, target) {
        Ok(skill) => {
            let in_flight = InFlight::new(context, server.name());
            call(context, server, in_flight, &skill.ok_or(absent)?, input, false).await?
        }
        Err(refusal) => Err(context.refuse(refusal).await.into()),
    }
}

/// The outer error is the gate's own.
async fn call(
    context: &Arc<Context>,
    server: &ExposedServer,
    mut in_flight: InFlight<'_>,
    skill: &OfferedSkill,
    input: Value,
    is_tool: bool,
) -> Result<Outcome, Error> {
    let Context { shared, caller, request, outlet, .. } = &**context;
    let wants = request.wants(outlet.is_some());
    if request.is_stateless && wants.logs {
        server.enable_logs(caller).await;
    }
    let Some(permitted) = server.permit_read(caller, skill, &input).map_err(unusable)? else {
        let _ = timeout(LISTING_PATIENCE, server.catch_up(skill)).await;
        if in_flight.is_canceled() {
            return Ok(Err(Failure::NoAnswer));
        }
        return Box::pin(as_task(context, in_flight, skill, &input, wants, is_tool)).await;
    };
    // A parked read is found only by the call that it is for.
    let parked_key = |line_id: &str| key(caller, digest::of(&(line_id, skill.id(), &input)));
    let parked = request.params["requestState"].as_str().and_then(|line_id| {
        Some((
            shared.lines.find(caller, line_id)?,
            shared.parked.lock().remove(&parked_key(line_id))?,
        ))
    });
    let (mut attendance, mut read) = match parked {
        Some((line, read)) => (Attendance::new(line), read),
        None => begin_read(context, permitted, wants),
    };
    shared.lines.answer_all(caller, &request.params["inputResponses"]);
    Ok(match in_flight.wait(&mut attendance, &mut read).await {
        Waited::Done(answer) => result::of_answer(answer?, is_tool),
        Waited::Asked(questions) => {
            park(context, parked_key(attendance.line.id()), attendance, read);
            Ok(questions)
        }
        Waited::Canceled => Err(Failure::NoAnswer),
    })
}

fn begin_read(context: &Context, permitted: PermittedRead, wants: Wants) -> (Attendance, Read) {
    let Context { shared, caller, request, .. } = context;
    let line = shared.lines.open(caller, &new_id());
    let listener = Some(line.clone().listener(wants));
    let call = CallContext {
        caller: Some(who(caller)),
        trace: request.trace(),
        listener,
        ..CallContext::default()
    };
    (Attendance::new(line), permitted.run(call).boxed())
}

/// Keeps a read going while its client is away.
fn park(context: &Context, key: Key, Attendance { line, .. }: Attendance, read: Read) {
    let shared = context.shared.clone();
    let (reading, result) = read.remote_handle();
    shared.parked.lock().insert(key.clone(), result.boxed());
    context.engine().spawn(async move {
        reading.await;
        sleep(PARKED_LIFE).await;
        shared.parked.lock().remove(&key);
        drop(line);
    });
}

async fn as_task(
    context: &Arc<Context>,
    mut in_flight: InFlight<'_>,
    skill: &OfferedSkill,
    input: &Value,
    mut wants: Wants,
    is_tool: bool,
) -> Result<Outcome, Error> {
    let Context { shared, caller, request, .. } = &**context;
    let (deadline, gets_task) = (in_flight.deadline, is_tool && request.takes_tasks());
    if gets_task {
        (wants.progress, wants.logs) = (false, false);
    }
    shared.lines.answer_all(caller, &request.params["inputResponses"]);
    // The call may begin before the task is returned, so its line is attended from the start.
    let mut attendance = None;
    let attend = |id: &str| attendance = Some(Attendance::new(shared.lines.open(caller, id)));
    let Opened { task, history, mut message_id } =
        open(context, skill, input, Some(wants), attend).await?;
    if !message_id.is_new && !task.status.state.is_terminal() {
        history.rejoin(&mut message_id).await;
    }
    let (Some(mut attendance), false) = (attendance, gets_task) else {
        return Ok(tasks::created(context, task).await);
    };

    let task_id = task.id.clone();
    let mut hang_up = HangUp(request.is_stateless.then(|| Waiter {
        context: context.clone(),
        task_id: task_id.clone(),
        message_id: message_id.as_str().into(),
        version: message_id.version(),
    }));
    let ended = context.wait(task, deadline - Instant::now(), is_up_to_caller);
    let waited = in_flight.wait(&mut attendance, ended).await;
    hang_up.0 = None;
    let task = match waited {
        Waited::Done(task) => task?,
        Waited::Asked(questions) => return Ok(Ok(questions)),
        Waited::Canceled => {
            // A task cannot be canceled once its call has begun. Then the server is asked to stop.
            if context.cancel(&task_id).await.is_err() {
                attendance.line.canceled.cancel();
            }
            return Ok(Err(Failure::NoAnswer));
        }
    };
    if !is_up_to_caller(task.status.state) {
        let head = context.engine().head(&task.id).await?;
        // The head is newer than the task, so the task may have ended meanwhile.
        let may_have_begun = has_begun(&head) || head.state().is_terminal();
        return Ok(result::of_open_task(context, &task, may_have_begun, is_tool));
    }
    // A corrected call has other arguments, and so is another task. This one would only linger.
    if task.status.state == TaskState::InputRequired {
        context.cancel(&task.id).await?;
    }
    shared.handed_over.add(context.engine(), message_id.as_str());
    Ok(result::of_task(context, &task, is_tool))
}

/// Withdraws a request whose stateless client hangs up, which is how such a client cancels. It also
/// hangs up when its network fails, and then calls again, so it gets a few seconds for that. A call
/// that has begun is left to end.
struct HangUp(Option<Waiter>);

struct Waiter {
    context: Arc<Context>,
    task_id: String,
    message_id: String,
    /// That of its call's record, which a later call changes.
    version: u64,
}

impl Drop for HangUp {
    fn drop(&mut self) {
        let Some(Waiter { context, task_id, message_id, version }) = self.0.take() else { return };
        context.engine().clone().spawn(async move {
            sleep(REJOIN_GRACE).await;
            let line = context.shared.lines.find(&context.caller, &message_id);
            if !line.is_some_and(|line| line.is_attended())
                && repeats::is_last_call(context.engine(), &message_id, version).await
            {
                let _ = context.cancel(&task_id).await;
            }
        });
    }
}
