//! `kill -9` at every step of a request.
//!
//! The tool keeps files in the gate's folder. It waits at a step while `hold` names it, and says so
//! in `at`. It adds an order to `ledger` for each effect.

use std::fs;

use countersign_protocol::TaskState::*;
use countersign_protocol::{Message, SendMessageRequest, Task};
use serde_json::json;

use super::start_with;
use crate::support::{Gate, artifact, assert_completed, ending, eventually, needing};

/// The skill `ship`, for a backend `shop` that has the tools `read` and `ship`.
pub const SKILL: &str = r#"
[skills.ship]
backend = "shop"
tool = "ship"
target = "order"
facts.stock = { tool = "read" }
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Planning,
    Waiting,
    Rechecking,
    BeforeEffect,
    AfterEffect,
    Ended,
}

impl Step {
    pub const ALL: [Self; 6] = {
        use Step::*;
        [Planning, Waiting, Rechecking, BeforeEffect, AfterEffect, Ended]
    };

    /// Its name in the file `hold`.
    fn pause(self) -> Option<&'static str> {
        match self {
            Self::Planning | Self::Rechecking => Some("read"),
            Self::BeforeEffect => Some("before"),
            Self::AfterEffect => Some("after"),
            Self::Waiting | Self::Ended => None,
        }
    }

    pub fn is_in_the_call(self) -> bool {
        matches!(self, Self::BeforeEffect | Self::AfterEffect)
    }
}

pub fn count(gate: &Gate, file: &str, order: &str) -> usize {
    gate.read(file).lines().filter(|line| *line == order).count()
}

pub fn release(gate: &Gate) {
    for file in ["hold", "at"] {
        let _ = fs::remove_file(gate.path(file));
    }
}

/// Takes a request as far as a step, and kills the gate there. The tool is still held.
pub async fn kill_at(gate: &mut Gate, step: Step, order: &str) -> Message {
    let message = Message::from(json!({ "skill": "ship", "input": { "order": order } }));
    release(gate);
    if step == Step::Planning {
        gate.write("hold", "read");
        let request = SendMessageRequest::new(message.clone()).return_immediately();
        gate.client("monitor").await.send(request).await.unwrap();
    } else {
        let task = gate.ask(message.clone()).await;
        gate.write("hold", step.pause().unwrap_or_default());
        if step != Step::Waiting {
            gate.vote("oncall", "approve", &task).await.unwrap();
        }
        if step == Step::Ended {
            gate.ended(&task).await;
        }
    }
    if let Some(pause) = step.pause() {
        eventually("the tool is held", async || gate.read("at").trim() == pause).await;
    }
    gate.kill().await;
    message
}

/// Sends the request again, as its requester would, and sees it to its end.
pub async fn finish(gate: &Gate, message: Message) -> Task {
    match gate.send("monitor", message).await {
        task if task.status.state == AuthRequired => gate.approve_and_wait(&task).await,
        task => gate.ended(&task).await,
    }
}

const SCRIPT: &str = r#"
[programs.shop.tools.read]
command = ["./tool", "read"]
[programs.shop.tools.ship]
command = ["./tool", "ship", { argument = "order" }]
input.order = { type = "string" }
[programs.shop.tools.shipped]
command = ["./tool", "shipped", { argument = "order" }]
input.order = { type = "string" }
"#;

#[tokio::test]
async fn a_shell_script_runs_once_and_to_its_end_through_a_crash_at_every_step() {
    let reconcile =
        "reconcile = { tool = 'shipped', arguments.order = { argument = 'order' }, equals = true }";
    for more in ["", reconcile] {
        let mut gate = start_with(&format!("{SCRIPT}{SKILL}{more}"), &needing("sre")).await;
        for step in Step::ALL {
            let order = format!("{step:?}");
            let message = kill_at(&mut gate, step, &order).await;
            release(&gate);
            if step.is_in_the_call() {
                eventually("it has shipped", async || count(&gate, "ledger", &order) > 0).await;
            }
            gate.restart().await;
            let task = finish(&gate, message).await;
            match (step.is_in_the_call(), more) {
                (false, _) => assert_eq!(artifact(&task, "result")["shipped"], true),
                (true, "") => assert_eq!(ending(&task), (Failed, "OUTCOME_UNKNOWN", "unknown")),
                (true, _) => assert_completed(&task),
            }
        }
        let once_each = Step::ALL.map(|step| format!("{step:?}\n")).concat();
        assert_eq!([gate.read("starts"), gate.read("ledger")], [once_each.as_str(); 2]);
    }
}
