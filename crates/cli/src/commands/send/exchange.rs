//! Sending a message and following its task, with a note of how far that has got.

use countersign_client::{Client, ClientError, TaskStream};
use countersign_protocol::{ErrorKind, SendMessageRequest, SendMessageResponse, Task, TaskState};

use super::ending::{came_to_nothing, duplicate_of, missed_its_deadline};
use super::{Args, is_gate};
use crate::failure::{Failure, Result};
use crate::print::{self, Format};

/// How many earlier runs' tasks `--rejoin` looks past.
const MAX_EARLIER_RUNS: usize = 100;

/// What the agent may have of ours. It outlives the exchange, which a timeout or a signal cuts off.
#[derive(Default)]
pub enum Outstanding {
    #[default]
    Nothing,
    /// It was sent, and no answer has come.
    Message(Box<SendMessageRequest>),
    Task(String),
}

impl Outstanding {
    pub fn task_id(&self) -> Option<&str> {
        if let Self::Task(id) = self { Some(id) } else { None }
    }

    /// Adds to a failure how to find out what became of the request.
    pub fn explain(&self, failure: Failure) -> Failure {
        let hint = match self {
            _ if failure.advice().is_some() => return failure.about_task(self.task_id()),
            Self::Nothing => return failure,
            Self::Message(request) => format!(
                "to find out what happened, send it again with --message-id {}",
                request.message.message_id
            ),
            Self::Task(id) => format!(
                "the task goes on; follow it with `countersign task subscribe {id} -a AGENT`, or stop it with `countersign task cancel {id} -a AGENT`"
            ),
        };
        failure.hint(hint).about_task(self.task_id())
    }
}

pub struct Exchange<'a> {
    pub args: &'a Args,
    pub client: &'a Client,
    pub format: Format,
    pub outstanding: &'a mut Outstanding,
}

impl Exchange<'_> {
    pub async fn run(&mut self, request: SendMessageRequest) -> Result<SendMessageResponse> {
        let client = self.client;
        if self.args.rejoin {
            return self.rejoin(request).await;
        }
        let request = match (self.args.at_once, self.is_followed()) {
            (true, _) => request.return_immediately(),
            (_, true) => return Ok(self.send_and_follow(request).await?.0),
            _ => request,
        };
        let response = self.submit(&request, client.send(request.clone())).await?;
        if let SendMessageResponse::Task(task) = &response {
            self.opened(task);
        }
        Ok(response)
    }

    /// Only a stream names the task before it has settled. But only a blocking call gets the bare
    /// message with which a slow agent may reply, as a gate never does.
    fn is_followed(&self) -> bool {
        self.args.is_watched()
            || self.args.agent.timeout().is_some()
            || is_gate(self.client.card().card())
    }

    /// Each run goes through the same series of message ids, and so finds what the last one left.
    async fn rejoin(&mut self, mut request: SendMessageRequest) -> Result<SendMessageResponse> {
        let first_id = request.message.message_id.clone();
        for next in 2..=MAX_EARLIER_RUNS + 1 {
            let (mut response, mut found_in) = self.send_and_follow(request.clone()).await?;
            if let SendMessageResponse::Task(task) = &response
                && let Some(original) = duplicate_of(task)
            {
                *self.outstanding = Outstanding::Task(original.into());
                let stream = self.client.subscribe(original).await?;
                (response, found_in) = self.follow(stream).await?;
            }
            // A task that this run opened is found in the state submitted, and its ending is ours.
            let is_spent = |task: &Task| match found_in {
                TaskState::Submitted => false,
                state if state.is_terminal() => came_to_nothing(task),
                _ => missed_its_deadline(task),
            };
            if !matches!(&response, SendMessageResponse::Task(task) if is_spent(task)) {
                return Ok(response);
            }
            eprintln!("an earlier run left that task, and nothing ran; asking anew");
            *self.outstanding = Outstanding::Nothing;
            request.message.message_id = format!("{first_id}/{next}");
        }
        Err(Failure::other(format!("{MAX_EARLIER_RUNS} runs with this id have come to nothing"))
            .hint("mend what ends them, and pass another --message-id"))
    }

    async fn send_and_follow(
        &mut self,
        mut request: SendMessageRequest,
    ) -> Result<(SendMessageResponse, TaskState)> {
        let client = self.client;
        // An agent with no streams is polled, and must name its task before it has done the work.
        if client.card().card().capabilities.streaming != Some(true) {
            request = request.return_immediately();
        }
        let stream = self.submit(&request, client.stream(request.clone())).await?;
        self.follow(stream).await
    }

    async fn submit<T>(
        &mut self,
        request: &SendMessageRequest,
        call: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T> {
        *self.outstanding = match &*request.message.task_id {
            "" => Outstanding::Message(request.clone().into()),
            id => Outstanding::Task(id.into()),
        };
        let answer = call.await;
        if answer.as_ref().is_err_and(was_not_taken) {
            *self.outstanding = Outstanding::Nothing;
        }
        Ok(answer?)
    }

    /// Also returns the state in which the task was found.
    async fn follow(&mut self, stream: TaskStream) -> Result<(SendMessageResponse, TaskState)> {
        let (args, client, mut found_in) = (self.args, self.client, TaskState::Submitted);
        let events = args.stream.then_some(self.format);
        let followed = args.follow.follow(client, stream, events, |task| {
            found_in = task.status.state;
            self.opened(task);
        });
        Ok((followed.await?, found_in))
    }

    fn opened(&mut self, task: &Task) {
        *self.outstanding = Outstanding::Task(task.id.clone());
        eprintln!("task: {}", print::line(&task.id));
    }
}

/// An agent that fails may have stored the message first, and one that refuses it has not.
fn was_not_taken(error: &ClientError) -> bool {
    use ErrorKind::*;
    match error {
        ClientError::Protocol(error) => {
            !matches!(error.kind(), Unavailable | Internal | InvalidAgentResponse | TooLarge)
        }
        ClientError::Interrupted(_) | ClientError::ArtifactRefused(_) => false,
        _ => true,
    }
}
