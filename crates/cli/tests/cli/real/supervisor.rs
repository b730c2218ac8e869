//! The example supervisors, and PyJWT. The platform that is rolled back is our sandbox.

use std::path::Path;

use countersign_protocol::TaskState::Rejected;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::{part, repository, start};
use crate::bex::Site;
use crate::support::{PROGRAM, assert_completed, ending, eventually, needing, run};

fn python(example: &str) -> Command {
    let mut command = Command::new(part("python-1.3/bin/python"));
    command.arg(repository("examples/python").join(example));
    command
}

fn rollback(error_rate: f64) -> Value {
    json!({ "input": { "service": "web" }, "evidence": { "errorRate": error_rate } })
}

async fn supervised(url: &str, seats: &str) -> Site {
    let table = "skills = [\"deploy.rollback\"]\ngroups = [\"guardrail\"]\nescalate_to = \"sre\"";
    let mut site = Site::start(&format!("[supervisors.reviewer]\nurl = {url:?}\n{table}")).await;
    site.gate.edit_config("[agent]", "[policy]\nfile = \"policy.cedar\"\n[agent]");
    site.gate.write("policy.cedar", &needing(seats));
    site.gate.restart().await;
    site
}

async fn rolls_back_with_no_person(url: &str) -> Site {
    let site = supervised(url, "guardrail").await;
    let gate = &site.gate;
    assert_eq!(
        ending(&gate.ended(&gate.ask(rollback(0.01)).await).await),
        (Rejected, "APPROVAL_DENIED", "no")
    );
    let receipt = gate.receipt(&gate.ask(rollback(0.31)).await).await;
    assert_eq!(
        [&receipt["state"], &receipt["approvals"][0]["note"]],
        ["completed", "31% of requests fail"]
    );
    assert_eq!((site.rollbacks(), &*site.serving().await), (1, "web:2"));
    site
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_python_supervisor_approves_a_rollback_alone_and_pyjwt_verifies_the_receipt() {
    let (_supervisor, url) = start(python("supervisor.py").arg("0")).await;
    let gate = rolls_back_with_no_person(&url).await.gate;
    gate.write("keys.json", &gate.keys().await);
    let verify = async || {
        run(python("verify_receipt.py").arg(gate.path("task.json")).arg(gate.path("keys.json")), "")
            .await
    };
    assert_eq!(verify().await.json()["approvals"][0]["by"], "reviewer");
    gate.write("task.json", &gate.read("task.json").replace(".eyJ", ".eyK"));
    assert!(verify().await.stderr.contains("InvalidSignatureError"));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_rule_can_need_the_python_supervisor_and_a_person() {
    let (_supervisor, url) = start(python("supervisor.py").arg("0")).await;
    let site = supervised(&url, "guardrail and sre").await;
    let task = site.gate.ask(rollback(0.31)).await;
    eventually("only the person is missing", async || {
        site.gate.current(&task).await.status.text().contains("approval by 1 of sre,")
    })
    .await;
    assert_eq!(site.rollbacks(), 0);
    assert_completed(&site.gate.approve_and_wait(&task).await);
    assert_eq!(site.rollbacks(), 1);
}

#[tokio::test]
#[ignore = "needs the library's examples built, as real-parts/run does"]
async fn the_rust_supervisor_approves_a_rollback_alone() {
    let (program, folder) =
        (Path::new(PROGRAM).with_file_name("examples/supervisor"), TempDir::new().unwrap());
    let (_supervisor, url) =
        start(Command::new(program).arg("127.0.0.1:0").arg(folder.path().join("db"))).await;
    rolls_back_with_no_person(&url).await;
}
