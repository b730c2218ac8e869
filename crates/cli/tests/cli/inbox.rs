//! The list of waiting requests. The MCP server is a stand-in.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_protocol::Message;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Embedded, Gate, Intercept, Tools, eventually, http, intercepted, needing};

/// Records the calls of the store methods that can read a task.
#[derive(Default)]
struct Reads(Mutex<Vec<&'static str>>);

#[async_trait]
impl Intercept for Reads {
    async fn before_head(&self, _: &str) {
        self.before_call("head");
    }

    fn before_call(&self, method: &'static str) {
        if ["head", "log", "list", "open_tasks"].contains(&method) {
            self.0.lock().push(method);
        }
    }
}

fn task_ids(inbox: &Value) -> Vec<String> {
    let approvals = inbox["approvals"].as_array().unwrap();
    approvals.iter().map(|request| request["taskId"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_list_reads_one_head_for_each_request_that_it_shows_and_nothing_else() {
    let (tools, reads) = (Tools::start().await, Arc::<Reads>::default());
    let gate = Embedded::start(&tools, intercepted(reads.clone())).await;
    let list = async |approver| {
        reads.0.lock().clear();
        let list = http().get(format!("{}/api/approvals", gate.server.url())).bearer_auth(approver);
        (task_ids(&list.send().await.unwrap().json().await.unwrap()), reads.0.lock().clone())
    };
    list("first").await;
    let mut asked = Vec::new();
    for key in ["a", "b", "c"] {
        let task = gate.client.send(Message::from(Tools::request(key, 1))).await.unwrap();
        asked.insert(0, task.into_task().unwrap().id);
    }
    assert_eq!(list("clerk").await, (Vec::new(), Vec::new()));
    assert_eq!(list("first").await, (asked.clone(), vec!["head"; 3]));
    gate.client.cancel(&asked.remove(1)).await.unwrap();
    assert_eq!(list("first").await, (asked, vec!["head"; 2]));
}

#[tokio::test]
async fn a_request_moves_to_whoever_the_rules_ask_after_a_reload_or_a_restart() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(&tools.config(""), &needing("leads")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    let who_sees = async |gate: &Gate| {
        let mut seen_by = Vec::new();
        for approver in ["lead", "oncall", "clerk", "stranger"] {
            if task_ids(&gate.api(approver, "", None).await.1) == [&*task.id] {
                seen_by.push(approver);
            }
        }
        seen_by
    };
    assert_eq!(who_sees(&gate).await, ["lead"]);
    gate.write("policy.cedar", &needing("sre"));
    gate.signal(Signal::HUP);
    eventually("the policy is reloaded", async || gate.read("log").contains("reloaded the policy"))
        .await;
    assert_eq!(who_sees(&gate).await, ["lead", "oncall"]);

    gate.edit_config("file = \"policy.cedar\"", "");
    gate.restart().await;
    assert_eq!(who_sees(&gate).await, ["lead", "oncall", "clerk"]);
}
