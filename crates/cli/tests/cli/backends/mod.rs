//! Programs and HTTP APIs as backends. The programs are real shell scripts. The API is a stand-in,
//! and `real::fastapi` has a real one.

pub mod api;
pub mod crashes;
mod examples;
mod mistakes;
mod operating;
mod programs;
mod requests;

use std::os::unix::fs::symlink;

use countersign_protocol::{Task, TaskState};
use serde_json::{Value, json};

use crate::support::{ALLOW_ALL, Gate};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/backends/tool.sh");
/// What the file `credential` holds.
const CREDENTIAL: &str = "marker-credential";

/// Values that a shell, an option parser or a URL would take for something other than text.
pub const AWKWARD: [&str; 14] = [
    "two words",
    "it's \"quoted\"",
    "$(touch planted) `touch planted`; touch planted",
    "one\ntwo",
    "-rf",
    "--help",
    "../../etc/passwd",
    "..",
    "a?b=c&d#e",
    "%2e%2e%2f",
    "*",
    "back\\slash",
    "héllo ☃",
    "",
];

/// A gate that has not started, with the script as `./tool`, and with a policy.
fn configure(tables: &str, policy: &str) -> Gate {
    let gate = Gate::configure(&format!("{tables}\n[policy]\nfile = 'policy.cedar'\n"));
    symlink(SCRIPT, gate.path("tool")).unwrap();
    gate.write("credential", &format!("{CREDENTIAL}\n"));
    gate.write("policy.cedar", policy);
    gate
}

async fn start_with(tables: &str, policy: &str) -> Gate {
    let mut gate = configure(tables, policy);
    gate.restart().await;
    gate
}

/// A gate that lets every request run.
async fn start(tables: &str) -> Gate {
    start_with(tables, ALLOW_ALL).await
}

pub async fn call(gate: &Gate, skill: &str, input: Value) -> Task {
    gate.send("monitor", json!({ "skill": skill, "input": input })).await
}

/// Whether a request was turned away for its input, with no plan made.
pub fn is_refused(task: &Task) -> bool {
    task.status.state == TaskState::InputRequired && task.artifact("plan").is_none()
}
