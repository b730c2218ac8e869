//! `countersign approvals`, a client of the approvals API.

use std::time::Duration;

use countersign_console::APPROVALS_PATH;
use countersign_gate::approvals::{Ballot, Counted, Decision, Inbox, RequestDetails};
use countersign_protocol::{CARD_PATH, Error, ErrorKind, Limits, json};
use countersign_trust::http::{self as guarded, describe};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::failure::{Failure, Result};
use crate::operator::ask;
use crate::options::Agent;
use crate::print::{self, Format};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    agent: Agent,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the requests that you can decide
    List,
    /// Show a request's plan, with the exact call
    Show { task_id: String },
    /// Show a plan, ask, and approve it
    Approve {
        #[command(flatten)]
        vote: VoteArgs,
        /// Skip the other approvers, as an identity that may. This is announced
        #[arg(long, requires = "note")]
        break_glass: bool,
    },
    /// Deny a request, which ends it. This does not ask
    Deny(VoteArgs),
    /// Send a request back, with a --note that says what to correct
    Return(VoteArgs),
}

#[derive(clap::Args)]
struct VoteArgs {
    task_id: String,
    /// Decide only the plan with this digest, without asking
    #[arg(long)]
    digest: Option<String>,
    /// Do not ask. This covers only a task's first plan
    #[arg(short, long)]
    yes: bool,
    /// Words to keep with the decision. The requester can read them
    #[arg(long, visible_alias = "reason")]
    note: Option<String>,
}

pub async fn run(Args { command, agent }: Args, format: Format) -> Result {
    agent.within_timeout(async { command.run(&Api::connect(&agent).await?, format).await }).await
}

impl Command {
    async fn run(self, api: &Api, format: Format) -> Result {
        let (vote, decision, break_glass) = match self {
            Self::List => {
                return api
                    .send::<Inbox>(&[], None)
                    .await
                    .map(|inbox| format.print(&inbox, print::approval::inbox));
            }
            Self::Show { task_id } => {
                return api
                    .show(&task_id)
                    .await
                    .map(|request| format.print(&request, print::approval::waiting));
            }
            Self::Approve { vote, break_glass } => (vote, Decision::Approve, break_glass),
            Self::Deny(vote) => (vote, Decision::Deny, false),
            Self::Return(vote) => (vote, Decision::Return, false),
        };
        format.print(&vote.cast(api, decision, break_glass).await?, print::approval::counted);
        Ok(())
    }
}

impl VoteArgs {
    async fn cast(self, api: &Api, decision: Decision, break_glass: bool) -> Result<Counted> {
        let digest = match self.digest {
            Some(digest) => digest.trim().into(),
            None => {
                let waiting = api.show(&self.task_id).await?;
                if decision == Decision::Approve {
                    confirm(&waiting, self.yes).await?;
                }
                waiting.summary.digest
            }
        };
        api.decide(&self.task_id, &Ballot { decision, digest, note: self.note, break_glass }).await
    }
}

async fn confirm(waiting: &RequestDetails, yes: bool) -> Result {
    eprintln!("{}", print::approval::waiting(waiting));
    if yes && waiting.plan.number > 1 {
        return Err(Failure::usage("the task has a newer plan than its first")
            .hint("read it, then name it with --digest"));
    }
    if yes || ask("Approve this plan?").await == Some(true) {
        return Ok(());
    }
    Err(Failure::with_code("NOT_APPROVED", "nothing was decided")
        .hint("answer y, or pass --yes; `approvals deny` ends the request"))
}

pub struct Api {
    http: reqwest::Client,
    url: Url,
    headers: Vec<(String, String)>,
}

impl Api {
    /// Finds the gate through its card, so the token goes only where the trust policy allows.
    pub async fn connect(agent: &Agent) -> Result<Self> {
        let card = agent.anonymous()?.card().await?;
        let base = card
            .url()
            .and_then(|url| url.strip_suffix(CARD_PATH))
            .ok_or_else(|| Failure::usage("name the gate by its base URL"))?;
        let url = Url::parse(&format!("{base}{APPROVALS_PATH}")).map_err(Failure::usage)?;
        let http = agent
            .tls()?
            .builder()
            .map_err(Failure::usage)?
            .timeout(TIMEOUT)
            .build()
            .map_err(|error| Failure::other(describe(error)))?;
        Ok(Self { http, url, headers: agent.headers().await? })
    }

    pub async fn show(&self, task_id: &str) -> Result<RequestDetails> {
        self.send(&[task_id], None).await
    }

    pub async fn decide(&self, task_id: &str, ballot: &Ballot) -> Result<Counted> {
        self.send(&[task_id, "decision"], Some(ballot)).await
    }

    async fn send<T: DeserializeOwned>(&self, path: &[&str], ballot: Option<&Ballot>) -> Result<T> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| Failure::usage("the gate's address is not a URL"))?
            .extend(path);
        let request = ballot.map_or_else(
            || self.http.get(url.clone()),
            |ballot| self.http.post(url.clone()).json(ballot),
        );
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let no_answer =
            |error| Failure::unreachable(format!("no answer from the gate: {}", describe(error)));
        let response = request.send().await.map_err(no_answer)?;
        let status = response.status();
        let body = guarded::read_body(response, Limits::default().max_bytes)
            .await
            .map_err(no_answer)??;
        let body: Value = json::parse(&body, usize::MAX).unwrap_or_default();
        match (body["error"]["reason"].as_str(), body["error"]["message"].as_str()) {
            (_, Some(message)) if status == 401 => {
                Err(Error::new(ErrorKind::Unauthenticated, message).into())
            }
            (Some(reason), Some(message)) => Err(Failure::with_code(reason, message)),
            _ => json::from_value(&body).map_err(|_| {
                Failure::other(format!(
                    "the agent answered {status}, and not as a Countersign gate does"
                ))
            }),
        }
    }
}
