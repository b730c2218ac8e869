//! `countersign audit`. It reads the store, whether or not the gate is running.

use std::path::PathBuf;

use countersign_engine::store::{AuditQuery, Store};
use countersign_gate::evidence::audit::Kind;
use countersign_gate::evidence::audit::{self, AuditRecord, Verification};
use serde::Serialize;
use serde_json::json;

use crate::config::{self, ConfigFile, Opened};
use crate::failure::{Failure, Result};
use crate::files::read_text;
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
struct Numbered {
    number: u64,
    #[serde(flatten)]
    record: AuditRecord,
}

pub async fn run(args: Args, format: Format) -> Result {
    let Opened { storage, keys } = config::load_state(&args.config.path)?.visit().await?;
    let ring = keys.ring();
    match args.command {
        Command::List(filter) => {
            format.print(&list(&*storage.store, filter).await?, |it| describe(it))
        }
        Command::Verify { checkpoint } => {
            let exported =
                checkpoint.map(|it| read_text(&it)).transpose().map_err(Failure::usage)?;
            let report = audit::verify(&storage, &ring, exported.as_deref().map(str::trim))
                .await
                .map_err(Failure::other)?;
            format.print(&report, summarise);
            if !report.problems.is_empty() {
                return Err(Failure::verdict("the audit trail is not as the gate wrote it"));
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
) -> Result<Vec<Numbered>> {
    let query = AuditQuery {
        task_id,
        kind: kind.map(|it| it.to_string()),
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
            Ok(Numbered {
                number: row.number,
                record: AuditRecord::read(row).map_err(Failure::other)?,
            })
        })
        .collect()
}

fn describe(records: &[Numbered]) -> Fields {
    let mut fields = Fields::default();
    for Numbered { number, record } in records {
        let task = record.task_id.as_deref().unwrap_or("-");
        fields.field(&number.to_string(), format!("{} {task} {}", record.at, record.describe()));
    }
    fields
}

fn summarise(report: &Verification) -> Fields {
    let mut fields = Fields::default();
    fields.field("Records", report.records).field("Checkpoints", report.checkpoints);
    fields.field("Newer than the last checkpoint", report.unsealed);
    report.problems.iter().for_each(|it| _ = fields.field("Problem", it));
    fields.field("Result", if report.problems.is_empty() { "intact" } else { "altered" });
    fields
}
