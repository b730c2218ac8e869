//! `countersign grants`, a client of the grants API. `approvals approve` gives one.

use crate::failure::Result;
use crate::gate_api::Api;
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
    /// List the live grants that you may see
    List,
    /// End a grant at once
    Revoke { grant_id: String },
}

pub async fn run(Args { command, agent }: Args, format: Format) -> Result {
    let run = async {
        let api = Api::connect(&agent).await?;
        match command {
            Command::List => format.print(&api.grants().await?, print::approval::grants),
            Command::Revoke { grant_id } => {
                format.print(&api.revoke(grant_id.trim()).await?, print::approval::revoked)
            }
        }
        Ok(())
    };
    agent.within_timeout(run).await
}
