//! `countersign audit`. It reads the store, whether or not the gate is running.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use countersign_engine::store::{Store, StoreError};
use countersign_gate::evidence::audit::{self, Kind, Listing, Selection, Verification};
use countersign_protocol::Timestamp;
use serde_json::json;

use crate::config::{self, StoreAndKeys};
use crate::failure::{Failure, Result};
use crate::files::read_text;
use crate::options::{ConfigFile, Since};
use crate::print::audit::AuditWriter;
use crate::print::progress::ProgressBar;
use crate::print::{self, Fields, Format, Output};

const USUAL_LIMIT: usize = 100;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the newest records, oldest first
    List(Filter),
    /// Look for records that were edited, removed or reordered
    Verify {
        /// A checkpoint exported earlier, which shows whether the newest records were cut off
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Sign all records so far, and print the checkpoint, to keep somewhere else
    Checkpoint,
}

#[derive(clap::Args)]
struct Filter {
    /// Only this task's
    #[arg(long, value_name = "ID")]
    task_id: Option<String>,
    /// Only those of this kind, such as decision, call or ending
    #[arg(long)]
    kind: Option<Kind>,
    /// Only those that hold this text
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// Only those before the record with this number
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
    /// Only those from this time on, such as 2026-01-31T00:00:00Z, or from this long ago, as in 7d
    #[arg(long, value_name = "TIME_OR_DURATION")]
    since: Option<Since>,
    /// Only those before this time, or before this long ago
    #[arg(long, value_name = "TIME_OR_DURATION")]
    until: Option<Since>,
    /// How many of the newest to list [default: all for a period, for jsonl and for csv; else 100]
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Go on to list new records as they are written
    #[arg(short, long, conflicts_with_all = ["until", "before"])]
    follow: bool,
}

impl Args {
    pub fn is_list(&self) -> bool {
        matches!(self.command, Command::List(_))
    }
}

pub async fn run(args: Args, output: Output) -> Result {
    let format = output.format().unwrap_or(Format::Text);
    let StoreAndKeys { storage, keys } = config::load_store(&args.config.path)?.attach().await?;
    let ring = keys.ring();
    match args.command {
        Command::List(filter) => list(&*storage.store, filter, output).await?,
        Command::Verify { checkpoint } => {
            let exported =
                checkpoint.map(|file| read_text(&file)).transpose().map_err(Failure::usage)?;
            let (bar, exported) =
                (ProgressBar::new("Verifying"), exported.as_deref().map(str::trim));
            let verified = audit::verify(&storage, &ring, exported, &|share| bar.show(share)).await;
            drop(bar);
            let verification = verified.map_err(Failure::other)?;
            format.print(&verification, summarise);
            if !verification.problems.is_empty() {
                return Err(Failure::after_result("the audit trail is not as the gate wrote it"));
            }
        }
        Command::Checkpoint => {
            let newest = audit::checkpoint(&*storage.store, &ring).await.map_err(Failure::other)?;
            let newest = newest.ok_or_else(|| Failure::other("there are no records yet"))?;
            match format {
                Format::Text => print::out(newest.statement),
                Format::Json => {
                    print::json_line(&json!({ "number": newest.number, "jws": newest.statement }))
                }
            }
        }
    }
    Ok(())
}

impl Filter {
    fn selection(self, output: Output) -> Result<Selection> {
        let Self { task_id, kind, contains, before, since, until, limit, follow } = self;
        if follow && output == Output::Json {
            return Err(Failure::usage("a list that is followed has no end").hint("use -o jsonl"));
        }
        let now = Timestamp::now();
        let until = until.map(|until| until.before(now));
        let since = since.map(|since| since.before(now));
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            return Err(Failure::usage("the period ends before it starts"));
        }
        let is_export = since.or(until).is_some() || output.format().is_none();
        let limit = limit.or((!is_export).then_some(USUAL_LIMIT));
        Ok(Selection { task_id, kind, contains, since, until, before, limit })
    }
}

async fn list(store: &dyn Store, filter: Filter, output: Output) -> Result {
    let follows = filter.follow;
    let mut listing =
        Listing::new(store, filter.selection(output)?).await.map_err(Failure::other)?;
    let write = async {
        let mut writer = AuditWriter::begin(output)?;
        loop {
            match listing.next_page().await {
                Ok(Some(records)) => writer.write(&records)?,
                Ok(None) if !follows => return writer.end().map(Ok),
                Ok(None) => {
                    listing.follow();
                    tokio::time::sleep(FOLLOW_INTERVAL).await;
                }
                Err(error @ StoreError::Unavailable(_)) if follows => {
                    print::warn(error);
                    tokio::time::sleep(10 * FOLLOW_INTERVAL).await;
                }
                Err(error) => return io::Result::Ok(Err(Failure::after_result(error))),
            }
        }
    };
    write.await.unwrap_or_else(|error| match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Failure::after_result(format!("cannot write the list: {error}"))),
    })
}

fn summarise(verification: &Verification) -> Fields {
    let mut fields = Fields::default();
    fields.field("Records", verification.records).field("Checkpoints", verification.checkpoints);
    fields.field("Newer than the last checkpoint", verification.unsealed);
    for problem in &verification.problems {
        fields.field("Problem", problem);
    }
    fields.field("Result", if verification.problems.is_empty() { "intact" } else { "altered" });
    fields
}
