//! `countersign receipt`.

use std::path::{Path, PathBuf};

use countersign_gate::evidence::receipt::{self, Bundle, Receipt};
use countersign_protocol::{Task, json};
use countersign_trust::KeySet;
use countersign_trust::http::{get_json, is_private_channel};
use url::Url;

use crate::failure::{Failure, Result};
use crate::files::{read_json, read_keys};
use crate::gate_api::Api;
use crate::options::Agent;
use crate::print;
use crate::print::{Fields, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fetch a receipt as an approver or an observer. It prints JSON, for `receipt verify`
    Get {
        task_id: String,
        #[command(flatten)]
        agent: Box<Agent>,
    },
    /// Check a task's receipt, and the task against it
    Verify {
        /// The task, as `task get -o json` prints it, or what `receipt get` prints
        file: PathBuf,
        /// The gate's public keys. Only a URL is fetched
        #[arg(long, value_name = "FILE_OR_URL")]
        jwks: String,
    },
}

pub async fn run(command: Command, format: Format) -> Result {
    match command {
        Command::Get { task_id, agent } => {
            let get = async {
                let bundle = Api::connect(&agent).await?.receipt(&task_id).await?;
                Format::Json.print(&bundle, |_| Fields::default());
                Ok(())
            };
            agent.within_timeout(get).await
        }
        Command::Verify { file, jwks } => {
            format.print(&verify(&file, &jwks).await?, summarise);
            Ok(())
        }
    }
}

enum Saved {
    Task(Box<Task>),
    Bundle(Bundle),
}

fn read(file: &Path) -> Result<Saved> {
    let saved = read_json(file)?;
    // A stray `jws` must not switch off the checks of a task. `send -o json` wraps the task.
    let read = match saved.get("jws").is_some() && saved.get("id").or(saved.get("task")).is_none() {
        true => json::from_value(&saved).map(Saved::Bundle),
        false => json::from_value(saved.get("task").unwrap_or(&saved)).map(Saved::Task),
    };
    read.map_err(|error| {
        Failure::usage(format!("{} is not a task or a receipt: {error}", file.display()))
    })
}

async fn verify(file: &Path, jwks: &str) -> Result<Receipt> {
    let saved = read(file)?;
    let keys = if jwks.contains("://") {
        fetch(jwks).await?
    } else {
        read_keys(jwks.as_ref()).map_err(Failure::usage)?
    };
    let checked = match &saved {
        Saved::Task(task) => receipt::verify(task, &keys),
        Saved::Bundle(bundle) => bundle.verify(&keys),
    };
    let receipt = checked.map_err(|problem| {
        Failure::with_code("RECEIPT_INVALID", format!("the receipt does not hold: {problem}"))
    })?;
    match &saved {
        Saved::Task(task) if receipt::is_erased(task) => print::warn(
            "this task's request, plan and result have been erased, so only its receipt and \
             status were checked",
        ),
        Saved::Task(_) => {}
        Saved::Bundle(Bundle { artifacts, .. }) => {
            let is_absent = |id: &&String| artifacts.iter().all(|one| one.artifact_id != **id);
            for id in receipt.artifacts.keys().filter(is_absent) {
                print::warn(format!(
                    "the artifact {id:?} is not in this file, so it was not checked"
                ));
            }
        }
    }
    Ok(receipt)
}

async fn fetch(url: &str) -> Result<KeySet> {
    let url = Url::parse(url)
        .ok()
        .filter(is_private_channel)
        .ok_or_else(|| Failure::usage("keys are fetched only over https"))?;
    get_json(&url).await.map_err(|error| {
        Failure::unreachable(format!("cannot fetch the keys: {error}"))
            .hint("a gate publishes them at /.well-known/jwks.json")
    })
}

fn summarise(receipt: &Receipt) -> Fields {
    let mut fields = Fields::default();
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    fields
        .field("Receipt", "valid")
        .field("Gate", &receipt.gate)
        .field("Task", &receipt.task_id)
        .field("Asked by", &receipt.requester);
    fields
        .field("Skill", text(&receipt.skill))
        .field("Target", text(&receipt.target))
        .field("Plan digest", text(&receipt.plan_digest));
    fields.field("Policy", &receipt.policy_version);
    for vote in &receipt.approvals {
        let is_current = receipt.plan_digest.as_ref() == Some(&vote.digest);
        fields.field(
            if is_current { "Decision" } else { "On an earlier plan" },
            format!("{vote}, at {}", vote.at),
        );
    }
    if let Some(grant) = &receipt.grant {
        fields.field("Under", grant);
    }
    fields
        .field("Ended", format!("{} at {}", receipt.state, receipt.ended_at))
        .field("Reason", text(&receipt.reason))
        .field("The call ran", &receipt.ran);
    fields
}
