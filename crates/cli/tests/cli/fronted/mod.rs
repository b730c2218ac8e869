//! An A2A agent behind the gate. The agent is a stand-in, and `real::agents` has real ones.

mod faults;
mod judging;
mod passing;
pub mod puppet;
mod serving;

use countersign_client::{Client, Trust};
use countersign_protocol::{Message, SendMessageRequest, Task, TaskState};
use rusqlite::Connection;
use serde_json::{Value, json};

use self::puppet::{CREDENTIAL, Puppet};
use crate::support::{ALLOW_ALL, Gate, eventually, token, with_timeout};

pub const PATH: &str = "/agents/billing";

/// A gate that has not started. `more` follows the agent's own keys.
pub fn configure(puppet: &Puppet, more: &str, policy: &str) -> Gate {
    let gate = Gate::configure(&format!(
        "[policy]\nfile = 'policy.cedar'\n\
         [agents.billing]\nurl = '{}'\ntoken = {{ file = 'credential' }}\n{more}",
        puppet.url
    ));
    gate.write("credential", CREDENTIAL);
    gate.write("policy.cedar", policy);
    gate
}

async fn start_with(more: &str, policy: &str) -> (Gate, Puppet) {
    let puppet = Puppet::start().await;
    let mut gate = configure(&puppet, more, policy);
    gate.restart().await;
    (gate, puppet)
}

/// A gate that sends every message on.
async fn start() -> (Gate, Puppet) {
    start_with("", ALLOW_ALL).await
}

fn text(text: &str) -> Value {
    json!([{ "text": text }])
}

pub async fn client(gate: &Gate, identity: &str) -> Client {
    let builder = Client::builder(format!("{}{PATH}", gate.url)).bearer(token(identity));
    builder.trust(Trust::default().require_signed()).connect().await.unwrap()
}

/// Sends a message, and waits until its task ends or pauses.
pub async fn send(gate: &Gate, identity: &str, message: impl Into<Message>) -> Task {
    let client = client(gate, identity).await;
    with_timeout(client.send(message.into())).await.unwrap().into_task().unwrap()
}

/// Sends a message as `monitor`, and waits for nothing.
pub async fn start_task(gate: &Gate, message: impl Into<Message>) -> Task {
    let request = SendMessageRequest::new(message.into()).return_immediately();
    client(gate, "monitor").await.send(request).await.unwrap().into_task().unwrap()
}

/// Waits until one of the monitor's tasks is as `wanted`.
pub async fn until(gate: &Gate, task: &Task, wanted: impl Fn(&Task) -> bool) -> Task {
    let client = client(gate, "monitor").await;
    let get = async || client.get_task(&task.id).await.unwrap();
    eventually("the task gets there", async || wanted(&get().await)).await;
    get().await
}

pub async fn ended(gate: &Gate, task: &Task) -> Task {
    until(gate, task, |task| task.status.state.is_terminal()).await
}

/// Has the agent ask a question about a new task of the monitor's.
async fn ask_question(gate: &Gate, puppet: &Puppet) -> Task {
    let count = puppet.lock().received.len();
    let task = start_task(gate, "Refund it").await;
    puppet.message(count + 1).await;
    puppet.status("INPUT_REQUIRED", text("All of it?"));
    until(gate, &task, |task| task.status.state == TaskState::InputRequired).await
}

/// Waits until the id of the agent's own task is on disk.
pub async fn until_taken(gate: &Gate, task: &Task) {
    let store = Connection::open(gate.path("countersign-state/countersign.db")).unwrap();
    let sql = "SELECT instr(head, '\"done\"') > 0 FROM tasks WHERE id = ?";
    let is_taken = async || store.query_row(sql, [&task.id], |row| row.get(0)).unwrap();
    eventually("the agent has taken the message", is_taken).await;
}

/// Checks an ended task against its receipt with `receipt verify`, and returns the receipt.
pub async fn receipt(gate: &Gate, task: &Task) -> Value {
    let ran = verify(gate, &json!(task)).await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.json()
}

async fn verify(gate: &Gate, task: &Value) -> crate::support::CommandOutput {
    gate.write("task.json", &task.to_string());
    let keys = format!("{}{PATH}/.well-known/jwks.json", gate.url);
    gate.operate(&["receipt", "verify", "task.json", "--jwks", &keys, "-o", "json"]).await
}
