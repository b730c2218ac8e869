//! `countersign store`.

use countersign_store::moving::{Counts, move_store};
use serde_json::json;

use crate::config;
use crate::failure::{Failure, Result};
use crate::options::ConfigFile;
use crate::print::progress::ProgressBar;
use crate::print::{Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Move a stopped gate's SQLite store to PostgreSQL. If it is interrupted, run it again
    Move {
        /// An empty database. Other users can see arguments, so prefer the variable
        #[arg(long, value_name = "URL", env = "COUNTERSIGN_MOVE_TO", hide_env_values = true)]
        to: String,
    },
}

pub async fn run(Args { command: Command::Move { to }, config }: Args, format: Format) -> Result {
    let file = config::sqlite_file(&config.path)?;
    if !file.exists() {
        return Err(Failure::other(format!("there is no store at {}", file.display()))
            .hint("-c names the config of the gate whose store it is"));
    }
    let moved = {
        let bar = ProgressBar::new("Moving");
        move_store(&file, &to, &|share| bar.show(share)).await.map_err(Failure::other)?
    };
    let result = json!({
        "alreadyMoved": moved.is_none(),
        "tasks": moved.as_ref().map(|counts| counts.tasks),
        "auditRecords": moved.as_ref().map(|counts| counts.audit),
    });
    format.print(&result, |_| {
        let mut fields = Fields::default();
        match moved {
            Some(Counts { tasks, audit }) => {
                fields.field("Moved", format!("{tasks} tasks and {audit} audit records"))
            }
            None => fields.field("Moved", "by an earlier run"),
        };
        let next =
            "name that database as [store] url, keep the same master key, and start the gate";
        fields.field("Next", next);
        fields
    });
    Ok(())
}
