//! Taking back a request that the command has given up on.

use std::time::Duration;

use countersign_client::{Client, ClientError};
use countersign_protocol::{ErrorKind, SendMessageRequest, Task, Terms, Timestamp};

use super::ending::{came_to_nothing, duplicate_of};
use super::exchange::Outstanding;
use super::takes_terms;
use crate::failure::{Failure, Result};

/// How long a withdrawal is tried for. CI systems wait a little longer between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(200);

enum Found {
    /// Nothing has run, and nothing will.
    Withdrawn,
    /// It had reached its own ending.
    Ended(Box<Task>),
    Begun,
    /// There is no task to cancel, and no safe way to look for one.
    Unanswered,
}

/// Returns the task if it turns out to have ended by itself, and otherwise `cause`, with what
/// became of the request. `rejoins` says that a task that ours duplicates is ours too.
pub async fn withdraw(
    client: &Client,
    mut outstanding: Outstanding,
    rejoins: bool,
    cause: Failure,
) -> Result<Task> {
    let mut problem = "the agent did not answer".to_owned();
    let insist = async {
        loop {
            match attempt(client, &mut outstanding, rejoins).await {
                Err(error) if error.is_transient() => problem = error.to_string(),
                settled => return settled,
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    let settled = tokio::time::timeout(GRACE, insist).await;
    let id = outstanding.task_id();
    let subject = id.map_or("the request".into(), |id| format!("task {id}"));
    let why_not = match settled {
        Ok(Ok(Found::Ended(task))) => return Ok(*task),
        Ok(Ok(Found::Withdrawn)) => {
            return Err(cause.and(format!("{subject} was withdrawn")).about_task(id));
        }
        Ok(Ok(Found::Begun)) => "it has begun an action that cannot be taken back".into(),
        Ok(Ok(Found::Unanswered)) | Err(_) => format!("it may still run, since {problem}"),
        Ok(Err(error)) => format!("it may still run, since {error}"),
    };
    let message = format!("{cause}; {subject} was not withdrawn: {why_not}");
    Err(outstanding.explain(Failure::ours("NOT_WITHDRAWN", message)))
}

async fn attempt(
    client: &Client,
    outstanding: &mut Outstanding,
    rejoins: bool,
) -> Result<Found, ClientError> {
    loop {
        let id = match outstanding {
            Outstanding::Nothing => return Ok(Found::Withdrawn),
            Outstanding::Message(request) if takes_terms(client.card().card()) => {
                match client.send(already_late(request)).await?.into_task() {
                    Some(task) => task.id,
                    None => return Ok(Found::Begun),
                }
            }
            Outstanding::Message(_) => return Ok(Found::Unanswered),
            Outstanding::Task(id) => id.clone(),
        };
        *outstanding = Outstanding::Task(id.clone());
        let task = match client.cancel(&id).await {
            Err(refusal) if refusal.kind() == Some(ErrorKind::TaskNotCancelable) => {
                client.get_task(&id).await?
            }
            canceled => canceled?,
        };
        match duplicate_of(&task).filter(|_| rejoins) {
            Some(original) => *outstanding = Outstanding::Task(original.into()),
            None if came_to_nothing(&task) => return Ok(Found::Withdrawn),
            None if task.status.state.is_terminal() => return Ok(Found::Ended(task.into())),
            None => return Ok(Found::Begun),
        }
    }
}

/// The same message, with a deadline long past. If the first copy has arrived, this finds its task.
/// If not, it opens one that can run nothing, and the first copy then counts as a repeat, since
/// terms do not tell messages apart.
fn already_late(request: &SendMessageRequest) -> SendMessageRequest {
    let mut request = request.clone().return_immediately();
    let terms = Terms::default().with_deadline(Timestamp::from_millis(1000));
    countersign_protocol::write_terms(&terms, &mut request.message.metadata);
    request
}
