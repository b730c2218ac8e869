//! `countersign mcp`: a gate's `/mcp` or `/mcp/NAME` on stdio, for clients that can only start a
//! program.
//!
//! `link` reaches the gate, and `relay` passes messages both ways as they are.

mod link;
mod relay;

use std::path::PathBuf;

use self::link::Link;
use crate::failure::Result;
use crate::options::Agent;

#[derive(clap::Args)]
pub struct Args {
    /// Relay this exposed MCP server, in place of the gate's own tools
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// A file that holds the bearer token, so that the chat client's settings need not
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    agent: Agent,
}

/// Serves until the chat client hangs up. It starts even while the gate is down, since few chat
/// clients start a server a second time.
pub async fn run(Args { server, token_file, agent }: Args) -> Result {
    let is_exposed = server.is_some();
    relay::run(Link::new(agent, token_file, server)?, is_exposed).await
}
