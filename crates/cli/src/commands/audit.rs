//! `countersign audit`. It reads the store, whether or not the gate is running.

use std::path::PathBuf;

use countersign_engine::store::{AuditQuery, Store};
use countersign_gate::evidence::audit::{self, AuditRecord, Kind, Verification};
use serde::Serialize;
use serde_json::json;

use crate::config::{self, StoreAndKeys};
use crate::failure::{Failure, Result};
use crate::files::read_text;
use crate::options::ConfigFile;
use crate::print::{self, Fields, Format};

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
    /// How many to list
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    limit: usize,
}

#[derive(Serialize)]
struct NumberedRecord {
    number: u64,
    #[serde(flatten)]
    record: AuditRecord,
}

pub async fn run(args: Args, format: Format) -> Result {
    let StoreAndKeys { storage, keys } = config::load_store(&args.config.path)?.attach().await?;
    let ring = keys.ring();
    match args.command {
        Command::List(filter) => {
            format.print(&list(&*storage.store, filter).await?, |records| describe(records))
        }
        Command::Verify { checkpoint } => {
            let exported =
                checkpoint.map(|file| read_text(&file)).transpose().map_err(Failure::usage)?;
            let verification = audit::verify(&storage, &ring, exported.as_deref().map(str::trim))
                .await
                .map_err(Failure::other)?;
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

async fn list(
    store: &dyn Store,
    Filter { task_id, kind, contains, before, limit }: Filter,
) -> Result<Vec<NumberedRecord>> {
    let query = AuditQuery {
        task_id,
        kind: kind.map(|kind| kind.to_string()),
        contains,
        after: before,
        limit,
        newest_first: true,
        ..AuditQuery::default()
    };
    let rows = store.audit(query).await.map_err(Failure::other)?;
    rows.iter()
        .rev()
        .map(|row| {
            Ok(NumberedRecord {
                number: row.number,
                record: AuditRecord::read(row).map_err(Failure::other)?,
            })
        })
        .collect()
}

fn describe(records: &[NumberedRecord]) -> Fields {
    let mut fields = Fields::default();
    for NumberedRecord { number, record } in records {
        let task = record.task_id.as_deref().unwrap_or("-");
        let why = record.denial().map(|why| format!(": {why}")).unwrap_or_default();
        let line = format!("{} {task} {}{why}", record.at, record.describe());
        fields.field(&number.to_string(), line);
    }
    fields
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
