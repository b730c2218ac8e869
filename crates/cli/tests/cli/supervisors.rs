//! Supervising agents, with one that is built here on our own library. `real::supervisor` runs the
//! examples.

use std::sync::Arc;
use std::time::Duration;

use countersign_engine::{Agent, HandlerError, Outcome, Turn};
use countersign_protocol::TaskState::*;
use countersign_protocol::{Artifact, Part, Task};
use countersign_server::{Running, Server};
use countersign_store::Sqlite;
use countersign_trust::KeySet;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::support::{Gate, Tools, assert_completed, ending, eventually, needing};

/// A supervisor whose review is dictated by the test: it copies the fields of the request's `value`
/// into its answer. It does not answer while `holding` is true.
struct Supervisor {
    server: Option<Running>,
    url: String,
    folder: TempDir,
    holding: watch::Sender<bool>,
    /// The ids of the tasks that it has been given.
    tasks: Arc<Mutex<Vec<String>>>,
}

impl Supervisor {
    async fn start() -> Self {
        let mut supervisor = Self {
            server: None,
            url: "http://127.0.0.1:0".into(),
            folder: TempDir::new().unwrap(),
            holding: watch::Sender::new(false),
            tasks: Arc::default(),
        };
        supervisor.restart().await;
        supervisor
    }

    async fn restart(&mut self) {
        if let Some(server) = self.server.take() {
            server.shutdown(Duration::ZERO).await;
        }
        let (holding, tasks) = (self.holding.clone(), self.tasks.clone());
        let agent = Agent::new("supervisor", "Reviews plans", move |turn: Turn| {
            tasks.lock().push(turn.task_id().into());
            let mut holding = holding.subscribe();
            async move {
                holding.wait_for(|is_holding| !is_holding).await.map(drop)?;
                let asked: Value = turn.input()?;
                let mut review = json!({ "digest": asked["digest"], "reason": "as asked" });
                review
                    .as_object_mut()
                    .unwrap()
                    .extend(asked["plan"]["input"]["value"].as_object().unwrap().clone());
                let part = Part::data(review)
                    .with_media_type("application/vnd.countersign.review.v1+json");
                Ok::<_, HandlerError>(Outcome::complete(Artifact::new("review", [part])))
            }
        });
        let mut store = None;
        eventually("the store is free", async || {
            Sqlite::open(self.folder.path().join("db")).map(|opened| store = Some(opened)).is_ok()
        })
        .await;
        let server =
            Server::new(agent, store.unwrap()).bind(&self.url["http://".len()..]).await.unwrap();
        (self.url, self.server) = (server.url().into(), Some(server));
    }

    async fn gate(&self, tools: &Tools, seats: &str, more: &str) -> Gate {
        let table = format!(
            "[supervisors.reviewer]\n\
             url = {:?}\n\
             skills = [\"kv.set\"]\n\
             groups = [\"guardrail\"]\n\
             escalate_to = \"leads\"\n\
             {more}",
            self.url
        );
        Gate::with_policy(&tools.config(&table), &needing(seats)).await
    }
}

async fn ask_for(gate: &Gate, review: Value) -> Task {
    gate.ask(Tools::request("a", review)).await
}

/// Waits until the supervisor's seat has passed to the leads, and returns why.
async fn escalation(gate: &Gate, task: &Task) -> String {
    let show = async || gate.api("lead", &format!("/{}", task.id), None).await.1;
    eventually("it is escalated", async || show().await["votes"][0]["decision"] == "escalate")
        .await;
    show().await["votes"][0]["note"].as_str().unwrap().into()
}

#[tokio::test]
async fn its_approval_runs_the_plan_and_its_denial_ends_the_request() {
    let (tools, supervisor) = (Tools::start().await, Supervisor::start().await);
    let gate = supervisor.gate(&tools, "guardrail", "").await;
    let approved = gate.receipt(&ask_for(&gate, json!({ "decision": "approve" })).await).await;
    assert_eq!(
        [&approved["state"], &approved["approvals"][0]["by"], &approved["approvals"][0]["channel"]],
        ["completed", "reviewer", "agent"]
    );
    let denied = gate
        .ended(&ask_for(&gate, json!({ "decision": "deny", "reason": "not at peak" })).await)
        .await;
    assert!(
        ending(&denied) == (Rejected, "APPROVAL_DENIED", "no")
            && denied.status.text().contains("not at peak")
    );
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn escalation_a_malformed_answer_and_silence_pass_its_seat_to_people() {
    let (tools, supervisor) = (Tools::start().await, Supervisor::start().await);
    let mut gate = supervisor.gate(&tools, "guardrail", "timeout = \"60s\"").await;
    for (review, why) in [
        (json!({ "decision": "escalate", "reason": "unsure" }), "unsure"),
        (json!({ "decision": "yes" }), "malformed"),
        (json!({ "decision": "approve", "reason": "" }), "malformed"),
        (json!({ "decision": "approve", "digest": "sha256:other" }), "another plan"),
    ] {
        assert!(escalation(&gate, &ask_for(&gate, review).await).await.contains(why), "{why}");
    }
    supervisor.holding.send_replace(true);
    gate.edit_config("60s", "1s");
    gate.restart().await;
    let task = ask_for(&gate, json!({ "decision": "approve" })).await;
    assert!(escalation(&gate, &task).await.contains("in time") && tools.calls().is_empty());
    gate.vote("lead", "approve", &task).await.unwrap();
    assert_completed(&gate.ended(&task).await);
}

#[tokio::test]
async fn it_is_asked_nothing_outside_its_groups_and_skills_or_if_its_card_fails() {
    let (tools, supervisor, other) =
        (Tools::start().await, Supervisor::start().await, Supervisor::start().await);
    let mut gate = supervisor.gate(&tools, "sre", "#keys").await;
    assert_completed(
        &gate.approve_and_wait(&ask_for(&gate, json!({ "decision": "deny" })).await).await,
    );

    let keys: KeySet = other.server.as_ref().unwrap().handle().public_keys();
    gate.write("keys.json", &json!(keys).to_string());
    gate.write("policy.cedar", &needing("guardrail"));
    gate.edit_config("#keys", "jwks = \"keys.json\"");
    gate.restart().await;
    assert!(
        escalation(&gate, &ask_for(&gate, json!({ "decision": "approve" })).await)
            .await
            .contains("could not be asked")
    );

    gate.edit_config("jwks = \"keys.json\"", "[skills.\"kv.wipe\"]\nmcp = \"kv\"\ntool = \"wipe\"");
    gate.restart().await;
    let outside = gate.ask(json!({ "skill": "kv.wipe", "input": {} })).await;
    let inside = gate.ended(&ask_for(&gate, json!({ "decision": "approve" })).await).await;
    assert_eq!(
        (inside.status.state, gate.current(&outside).await.status.state),
        (Completed, AuthRequired)
    );
    assert_eq!(supervisor.tasks.lock().len(), 1);
}

#[tokio::test]
async fn the_exchange_survives_a_restart_of_either_side() {
    let (tools, mut supervisor) = (Tools::start().await, Supervisor::start().await);
    let mut gate = supervisor.gate(&tools, "guardrail", "").await;
    supervisor.holding.send_replace(true);
    let task = ask_for(&gate, json!({ "decision": "approve" })).await;
    eventually("it is asked", async || !supervisor.tasks.lock().is_empty()).await;
    gate.restart().await;
    supervisor.restart().await;
    supervisor.holding.send_replace(false);
    assert_completed(&gate.ended(&task).await);
    supervisor.tasks.lock().dedup();
    assert_eq!((supervisor.tasks.lock().len(), tools.calls().len()), (1, 1));
}

#[tokio::test]
async fn its_seat_passes_on_if_the_person_behind_it_has_already_voted() {
    let (tools, supervisor) = (Tools::start().await, Supervisor::start().await);
    let gate = supervisor.gate(&tools, "guardrail and sre", "person = \"backup\"").await;
    supervisor.holding.send_replace(true);
    let task = ask_for(&gate, json!({ "decision": "approve" })).await;
    gate.vote("backup", "approve", &task).await.unwrap();
    supervisor.holding.send_replace(false);
    eventually("the seat has passed", async || {
        gate.current(&task).await.status.text().contains("1 of leads")
    })
    .await;
}

#[tokio::test]
async fn the_report_says_how_often_people_agreed_with_it_and_which_rules_they_always_approved() {
    let (tools, supervisor) = (Tools::start().await, Supervisor::start().await);
    let mut gate = supervisor.gate(&tools, "guardrail and sre", "").await;
    gate.write("policy.cedar", &format!("@id(\"writes\")\n{}", needing("guardrail and sre")));
    gate.restart().await;
    let decide = async |decision, state| {
        let task = ask_for(&gate, json!({ "decision": "approve" })).await;
        eventually("only the person is missing", async || {
            gate.current(&task).await.status.text().contains("approval by 1 of sre,")
        })
        .await;
        gate.vote("oncall", decision, &task).await.unwrap();
        assert_eq!(gate.ended(&task).await.status.state, state);
        let skill = gate.operate(&["report", "-o", "json"]).await.json()["skills"]["kv.set"].take();
        json!([skill["agreed"], skill["disagreed"], skill["rules"]["writes"]["alwaysApproved"]])
    };
    assert_eq!(decide("approve", Completed).await, json!([1, 0, true]));
    assert_eq!(decide("deny", Rejected).await, json!([1, 1, false]));
}
