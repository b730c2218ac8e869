//! Taking back a request that the command has given up on.

use std::time::Duration;

use countersign_client::{Client, ClientError};
use countersign_protocol::{ErrorKind, SendMessageRequest, Task, Terms, Timestamp, write_terms};

use super::card::{deduplicates, takes_terms};
use super::ending::{duplicate_of, ended_without_running};
use super::outstanding::Outstanding;
use crate::failure::{Failure, Result};

/// How long a withdrawal is tried for. CI systems wait a little longer between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

enum Withdrawal {
    /// Nothing has run, and nothing will.
    Withdrawn,
    /// The task had already ended by itself.
    Ended(Box<Task>),
    /// The action has begun, and cannot be canceled.
    Begun,
    /// There is no task to cancel, and no safe way to look for one.
    Unanswered,
}

/// Cancels what is outstanding. If the task had already ended by itself, this returns it. Otherwise
/// it fails with `cause`, and says what became of the request.
///
/// With `rejoins`, if our task was rejected as a duplicate, the original is withdrawn too.
pub async fn withdraw(
    client: &Client,
    mut outstanding: Outstanding,
    rejoins: bool,
    cause: Failure,
) -> Result<Task> {
    let mut problem = "the agent did not answer".to_owned();
    let retries = async {
        loop {
            match attempt(client, &mut outstanding, rejoins).await {
                Err(error) if error.is_transient() => problem = error.to_string(),
                settled => return settled,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    };
    let settled = tokio::time::timeout(GRACE, retries).await;
    let id = outstanding.task_id();
    let subject = id.map_or("the request".into(), |id| format!("task {id}"));
    let why_not = match settled {
        Ok(Ok(Withdrawal::Ended(task))) => return Ok(*task),
        Ok(Ok(Withdrawal::Withdrawn)) => {
            return Err(cause.and(format!("{subject} was withdrawn")).about_task(id));
        }
        Ok(Ok(Withdrawal::Begun)) => "it has begun an action that cannot be taken back".into(),
        Ok(Ok(Withdrawal::Unanswered)) | Err(_) => format!("it may still run, since {problem}"),
        Ok(Err(error)) => format!("it may still run, since {error}"),
    };
    let message = format!("{cause}; {subject} was not withdrawn: {why_not}");
    Err(outstanding.explain(Failure::with_code("NOT_WITHDRAWN", message), client.card().card()))
}

async fn attempt(
    client: &Client,
    outstanding: &mut Outstanding,
    rejoins: bool,
) -> Result<Withdrawal, ClientError> {
    let verified = client.card();
    let card = verified.card();
    loop {
        let id = match outstanding {
            Outstanding::Nothing => return Ok(Withdrawal::Withdrawn),
            Outstanding::Message(request) if takes_terms(card) && deduplicates(card) => {
                match client.send(already_late(request)).await?.into_task() {
                    Some(task) => task.id,
                    None => return Ok(Withdrawal::Begun),
                }
            }
            Outstanding::Message(_) => return Ok(Withdrawal::Unanswered),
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
            None if ended_without_running(&task) => return Ok(Withdrawal::Withdrawn),
            None if task.status.state.is_terminal() => return Ok(Withdrawal::Ended(task.into())),
            None => return Ok(Withdrawal::Begun),
        }
    }
}

/// The same message with a deadline long past, for when we do not know whether the first copy
/// arrived.
///
/// If it did, sending this returns its task. If not, this opens a task that can run nothing. Should
/// the first copy arrive later, it counts as a repeat, since deduplication ignores terms.
fn already_late(request: &SendMessageRequest) -> SendMessageRequest {
    let mut request = request.clone().return_immediately();
    let terms = Terms::default().with_deadline(Timestamp::from_millis(1000));
    write_terms(&terms, &mut request.message.metadata);
    request
}
