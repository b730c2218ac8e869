//! A request that repeats an earlier one under a new message id. The MCP server is a stand-in.

use countersign_protocol::Task;
use countersign_protocol::TaskState::{AuthRequired, Rejected};
use futures_util::future::join_all;
use serde_json::json;

use crate::support::{ALLOW_ALL, Gate, Tools, artifact, assert_completed, ending, eventually};

/// A gate whose one skill has no target.
async fn start(tools: &Tools, policy_keys: &str) -> Gate {
    let mut gate = Gate::configure(&format!("{}\n[policy]\n{policy_keys}", tools.config("")));
    gate.write("policy.cedar", ALLOW_ALL);
    gate.restart().await;
    gate
}

fn warnings(task: &Task) -> String {
    artifact(task, "plan")["warnings"].to_string()
}

#[track_caller]
fn assert_warns(task: &Task, first: &Task, how_it_stands: &str) {
    let expected = format!("repeats task {}, which {how_it_stands}", first.id);
    assert!(warnings(task).contains(&expected), "{}", warnings(task));
}

#[tokio::test]
async fn a_second_plan_warns_of_the_first_however_that_stands() {
    let tools = Tools::start().await;
    let mut gate = start(&tools, "").await;
    let request = Tools::request("a", 1);
    let denied = gate.ask(request.clone()).await;
    assert_eq!(warnings(&denied), "[]");
    gate.vote("oncall", "deny", &denied).await.unwrap();
    gate.ended(&denied).await;
    let first = gate.ask(request.clone()).await;
    assert_warns(&first, &denied, "did not run");

    gate.restart().await;
    let second = gate.ask(request.clone()).await;
    assert_warns(&second, &first, "is still open");
    assert_completed(&gate.approve_and_wait(&first).await);
    gate.client("monitor").await.cancel(&second.id).await.unwrap();
    assert_warns(&gate.ask(request.clone()).await, &first, "has run");

    assert_eq!(warnings(&gate.ask(Tools::request("a", 2)).await), "[]");
    assert_eq!(warnings(&gate.send("assistant", request).await), "[]");
}

#[tokio::test]
async fn a_request_that_needs_no_approval_warns_too() {
    let tools = Tools::start().await;
    let gate = start(&tools, "file = 'policy.cedar'").await;
    let first = gate.send("monitor", Tools::request("a", 1)).await;
    assert_warns(&gate.send("monitor", Tools::request("a", 1)).await, &first, "has run");
}

#[tokio::test]
async fn of_equal_requests_that_come_together_only_one_has_no_warning_or_is_not_rejected() {
    let tools = Tools::start().await;
    let together = async |gate: &Gate| {
        join_all((0..8).map(|_| gate.send("monitor", Tools::request("a", 1)))).await
    };
    let tasks = together(&start(&tools, "").await).await;
    assert_eq!(tasks.iter().filter(|task| warnings(task) == "[]").count(), 1);

    let gate = start(&tools, "repeats = 'reject'").await;
    let (open, repeats): (Vec<_>, Vec<_>) =
        together(&gate).await.into_iter().partition(|task| task.status.state == AuthRequired);
    assert_eq!(open.len(), 1);
    for repeat in &repeats {
        assert_eq!(ending(repeat), (Rejected, "DUPLICATE_REQUEST", "no"));
        assert_eq!(repeat.status.message.as_ref().unwrap().metadata["duplicateOf"], open[0].id);
    }
    assert_eq!(gate.send("assistant", Tools::request("a", 1)).await.status.state, AuthRequired);
    assert_completed(&gate.approve_and_wait(&open[0]).await);
    assert_warns(&gate.ask(Tools::request("a", 1)).await, &open[0], "has run");
}

#[tokio::test]
async fn a_request_that_was_corrected_to_another_is_no_longer_repeated() {
    let tools = Tools::start().await;
    let gate = start(&tools, "repeats = 'reject'").await;
    let task = gate.ask(Tools::request("a", 1)).await;
    gate.cast("oncall", &task, json!({ "decision": "return", "note": "Use 2" })).await.unwrap();
    let is_returned = async || gate.current(&task).await.status.reason() == Some("RETURNED");
    eventually("it is returned", is_returned).await;
    gate.ask(task.follow_up(Tools::request("a", 2))).await;
    assert_eq!(warnings(&gate.ask(Tools::request("a", 1)).await), "[]");
    assert_eq!(gate.send("monitor", Tools::request("a", 2)).await.status.state, Rejected);
}
