//! `countersign task`.

mod push_config;

use countersign_client::Client;
use countersign_gate::settings::suggest;
use countersign_protocol::{
    GetTaskRequest, ListTasksRequest, ListTasksResponse, Task, TaskState, Timestamp,
    is_up_to_caller,
};

use crate::failure::Result;
use crate::options::{Agent, ArtifactChecks, Follow, Since};
use crate::print::{self, Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    agent: Agent,
    #[command(flatten)]
    checks: ArtifactChecks,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a task and its artifacts
    Get {
        task_id: String,
        /// Show this many of its latest messages
        #[arg(long, value_name = "N")]
        history: Option<u16>,
        /// Wait until it ends or pauses
        #[arg(long, visible_alias = "watch")]
        wait: bool,
        #[command(flatten)]
        follow: Follow,
    },
    /// List your tasks, latest first
    List(List),
    /// Manage a task's webhooks
    #[command(subcommand)]
    PushConfig(push_config::Command),
    /// Cancel a task
    Cancel { task_id: String },
    /// Follow a task until it ends or needs input, through any wait for approval
    Subscribe {
        task_id: String,
        /// With -o json, print each event instead of the final task
        #[arg(long)]
        stream: bool,
        /// Exit with 1 unless the task has completed
        #[arg(long)]
        fail: bool,
    },
}

#[derive(clap::Args)]
struct List {
    /// Only tasks in this state, such as auth-required
    #[arg(long, visible_alias = "state", value_parser = state)]
    status: Option<TaskState>,
    /// Only tasks of this conversation
    #[arg(long, value_name = "ID")]
    context_id: Option<String>,
    /// Only tasks whose status is from this time, or this long ago, or later
    #[arg(long, value_name = "TIME_OR_DURATION")]
    since: Option<Since>,
    /// How many to list, from 1 to 100
    #[arg(long, value_name = "N")]
    page_size: Option<i32>,
    /// Go on from an earlier page
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<String>,
}

fn state(name: &str) -> Result<TaskState, String> {
    let found =
        TaskState::ALL.iter().find(|state| state.name() == name || state.wire_name() == name);
    found
        .copied()
        .ok_or_else(|| suggest(name, TaskState::ALL.iter().skip(1).map(|state| state.name())))
}

pub async fn run(Args { command, mut agent, checks }: Args, format: Format) -> Result {
    agent.checks = checks;
    agent.within_timeout(async { command.run(&agent.connect().await?, format).await }).await
}

impl Command {
    async fn run(self, client: &Client, format: Format) -> Result {
        match self {
            Self::Get { task_id, history, wait, follow } => {
                let mut request = GetTaskRequest::from(&task_id);
                request.history_length = history.map(Into::into);
                let mut task = client.get_task(request.clone()).await?;
                let state = task.status.state;
                if (wait || follow.wait_for_approval) && !is_up_to_caller(state) {
                    follow.follow(client, client.subscribe(&task_id).await?, None, |_| {}).await?;
                    task = client.get_task(request).await?;
                }
                format.print(
                    &task,
                    if history.is_some() {
                        print::task::task_with_history
                    } else {
                        print::task::task
                    },
                );
                return follow.conclude(&task);
            }
            Self::List(list) => format.print(&client.list_tasks(list.request()).await?, page),
            Self::PushConfig(command) => command.run(client, format).await?,
            Self::Cancel { task_id } => {
                format.print(&client.cancel(&task_id).await?, print::task::task)
            }
            Self::Subscribe { task_id, stream, fail } => {
                let follow = Follow { wait_for_approval: true, fail, save_to: None };
                let events = (stream || format == Format::Text).then_some(format);
                let task: Task = follow
                    .follow(client, client.subscribe(&task_id).await?, events, |_| {})
                    .await?
                    .into_task()
                    .unwrap_or_default();
                if events.is_none() {
                    format.print(&task, print::task::task);
                }
                return follow.conclude(&task);
            }
        }
        Ok(())
    }
}

impl List {
    fn request(self) -> ListTasksRequest {
        let mut request = ListTasksRequest::default();
        request.status = self.status.unwrap_or_default();
        request.context_id = self.context_id.unwrap_or_default();
        request.page_size = self.page_size;
        request.page_token = self.page_token.unwrap_or_default();
        request.status_timestamp_after = self.since.map(|since| since.before(Timestamp::now()));
        request.history_length = Some(0);
        request
    }
}

fn page(page: &ListTasksResponse) -> Fields {
    let mut fields = Fields::default();
    fields.field("Total", page.total_size).field("Next page", &page.next_page_token);
    page.tasks.iter().for_each(|task| {
        print::task::status(fields.gap(), &task.id, &task.context_id, &task.status)
    });
    fields
}
