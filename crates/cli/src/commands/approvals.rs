//! `countersign approvals`, a client of the approvals API.

use std::num::NonZeroU32;

use countersign_gate::approvals::{Ballot, Counted, Decision, GrantTerms, RequestDetails};
use countersign_gate::display::grant::would_cover;
use countersign_gate::settings::Span;

use crate::failure::{Failure, Result};
use crate::gate_api::Api;
use crate::operator::ask;
use crate::options::Agent;
use crate::print::{self, Format};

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
        #[arg(long, requires = "note", conflicts_with = "GrantArgs")]
        break_glass: bool,
        #[command(flatten)]
        grant: GrantArgs,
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

#[derive(clap::Args)]
struct GrantArgs {
    /// Also approve similar requests for this long, such as 1h, where the policy allows a grant
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<Span>,
    /// Also approve at most this many similar requests
    #[arg(long, value_name = "N")]
    uses: Option<NonZeroU32>,
    /// Have that grant cover every input and target of the skill, where the policy allows it
    #[arg(long)]
    any_input: bool,
}

impl GrantArgs {
    fn terms(self) -> Option<GrantTerms> {
        let Self { length, uses, any_input } = self;
        Some(GrantTerms { length, uses, any_input }).filter(|terms| *terms != GrantTerms::default())
    }
}

pub async fn run(Args { command, agent }: Args, format: Format) -> Result {
    agent.within_timeout(async { command.run(&Api::connect(&agent).await?, format).await }).await
}

impl Command {
    async fn run(self, api: &Api, format: Format) -> Result {
        let (vote, decision, break_glass, grant) = match self {
            Self::List => {
                return api.inbox().await.map(|inbox| format.print(&inbox, print::approval::inbox));
            }
            Self::Show { task_id } => {
                return api
                    .show(&task_id)
                    .await
                    .map(|request| format.print(&request, print::approval::waiting));
            }
            Self::Approve { vote, break_glass, grant } => {
                (vote, Decision::Approve, break_glass, grant.terms())
            }
            Self::Deny(vote) => (vote, Decision::Deny, false, None),
            Self::Return(vote) => (vote, Decision::Return, false, None),
        };
        let counted = vote.cast(api, decision, break_glass, grant).await?;
        if grant.is_some() && counted.grant.is_none() && counted.waiting_for.is_none() {
            print::warn("no grant was made, since those who asked for one are not a full quorum");
        }
        format.print(&counted, print::approval::counted);
        Ok(())
    }
}

impl VoteArgs {
    async fn cast(
        self,
        api: &Api,
        decision: Decision,
        break_glass: bool,
        grant: Option<GrantTerms>,
    ) -> Result<Counted> {
        let digest = match self.digest {
            Some(digest) => digest.trim().into(),
            None => {
                let waiting = api.show(&self.task_id).await?;
                if decision == Decision::Approve {
                    confirm(&waiting, grant, self.yes).await?;
                }
                waiting.summary.digest
            }
        };
        api.decide(&self.task_id, &Ballot { decision, digest, note: self.note, break_glass, grant })
            .await
    }
}

async fn confirm(waiting: &RequestDetails, grant: Option<GrantTerms>, yes: bool) -> Result {
    let mut fields = print::approval::waiting(waiting);
    if let Some(terms) = grant {
        let length = terms.length.or(waiting.grant_limit.map(|limit| limit.longest));
        let how_long = GrantTerms { length, any_input: false, ..terms };
        let covers = would_cover(&waiting.plan, terms.any_input);
        fields.field("You also grant", format!("{covers}, without asking, {how_long}"));
    }
    eprintln!("{fields}");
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
