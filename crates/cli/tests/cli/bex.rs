//! `deploy.rollback` on bex, against our own local platform, which stands in for it.

mod behaviour;
mod overtaking;

use countersign_protocol::{Message, Task, TaskState::*};
use countersign_sandbox::Platform;
use serde_json::{Value, json};

use crate::deploys::request;
use crate::support::{Gate, PROGRAM, artifact, assert_completed, ending, eventually, http};

pub struct Site {
    pub platform: Platform,
    pub gate: Gate,
}

pub fn rollback(service: &str) -> Value {
    json!({ "skill": "deploy.rollback", "input": { "service": service } })
}

/// Asks for a change, approves it, and waits until its status text contains `words`.
pub async fn approve_until(gate: &Gate, request: Value, words: &str) -> Task {
    let task = gate.ask(request).await;
    gate.vote("oncall", "approve", &task).await.unwrap();
    eventually(&format!("the change is {words}"), async || {
        let status = gate.current(&task).await.status;
        let is_seen = status.text().contains(words);
        assert!(is_seen || !status.state.is_terminal(), "{}", status.text());
        is_seen
    })
    .await;
    task
}

impl Site {
    /// Starts a platform on which `web` has two good deploys, `dep-1` and `dep-2`, and a broken
    /// one, `dep-3`, which is live.
    pub async fn start(more: &str) -> Self {
        let platform = Platform::start(PROGRAM.into()).await.unwrap();
        for image in ["web:1", "web:2", "web:3-broken"] {
            platform.deploys.release("web", image).await;
        }
        let url = platform.mcp_url();
        let skill = "[skills.\"deploy.rollback\"]\nmcp = \"bex\"\nplatform = \"bex\"";
        let mut gate = Gate::configure(&format!(
            "[mcp.bex]\nurl = \"{url}\"\ntoken = {{ file = \"bex.token\" }}\n{skill}\n{more}"
        ));
        gate.write("bex.token", &platform.read_write_token);
        gate.restart().await;
        Self { platform, gate }
    }

    pub fn rollbacks(&self) -> usize {
        self.platform.deploys.all().iter().filter(|deploy| deploy.rollback_of.is_some()).count()
    }

    pub async fn serving(&self) -> String {
        http().get(self.platform.service_url("web")).send().await.unwrap().text().await.unwrap()
    }

    /// Approves a rollback that the platform then keeps in its queue.
    async fn queue_rollback(&self) -> Task {
        self.platform.deploys.hold(true);
        self.approve_until(rollback("web"), "queued").await
    }

    pub async fn approve_until(&self, request: Value, words: &str) -> Task {
        approve_until(&self.gate, request, words).await
    }

    /// Releases an image that never becomes ready.
    async fn release_stuck(&self) -> Task {
        let input = json!({ "service": "web", "image": "web:4-stuck" });
        self.approve_until(request("release", input), "update_in_progress").await
    }
}

#[tokio::test]
async fn the_same_message_twice_is_one_rollback_and_a_new_one_never_returns_to_the_bad_release() {
    let site = Site::start("").await;
    let message = Message::from(rollback("web"));
    let task = site.gate.ask(message.clone()).await;
    let facts = &artifact(&task, "plan")["facts"];
    assert_eq!(
        (&facts["from"]["revision"], &facts["to"]["revision"]),
        (&json!("dep-3"), &json!("dep-2"))
    );
    assert!(artifact(&task, "plan")["warnings"].to_string().contains("auto-deploy"));

    let done = site.gate.approve_and_wait(&task).await;
    let result = artifact(&done, "result");
    assert_eq!(
        ["jobId", "service", "fromRevision", "revision"].map(|field| &result[field]),
        ["dep-4", "web", "dep-3", "dep-2"]
    );
    assert_eq!(site.gate.send("monitor", message).await.id, task.id);
    assert_eq!((site.rollbacks(), &*site.serving().await), (1, "web:2"));

    let further = site.gate.ask(rollback("web")).await;
    assert!(artifact(&further, "plan")["warnings"].to_string().contains("further back"));
    assert_completed(&site.gate.approve_and_wait(&further).await);
    assert_eq!(site.serving().await, "web:1");
    assert_eq!(
        ending(&site.gate.send("monitor", rollback("web")).await),
        (Rejected, "NO_HEALTHY_RELEASE", "no")
    );
}

#[tokio::test]
async fn the_requester_may_name_a_revision() {
    let site = Site::start("").await;
    let named = |revision| json!({ "input": { "service": "web", "revision": revision } });
    assert_eq!(
        ending(&site.gate.send("monitor", named("dep-9")).await),
        (Rejected, "UNKNOWN_REVISION", "no")
    );
    assert_eq!(
        ending(&site.gate.send("monitor", rollback("other")).await),
        (Failed, "FACTS_UNAVAILABLE", "no")
    );
    assert_completed(&site.gate.approve_and_wait(&site.gate.ask(named("dep-1")).await).await);
    assert_eq!(site.serving().await, "web:1");
}

#[tokio::test]
async fn a_hotfix_that_ships_while_waiting_is_not_overwritten() {
    let site = Site::start("").await;
    let task = site.gate.ask(rollback("web")).await;
    site.platform.deploys.release("web", "web:4").await;
    assert_eq!(ending(&site.gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));
    assert_eq!((site.rollbacks(), &*site.serving().await), (0, "web:4"));
}

#[tokio::test]
async fn a_call_whose_answer_is_stored_is_known_to_have_run_even_if_its_skill_then_changes() {
    let mut site = Site::start("").await;
    let task = site.queue_rollback().await;
    site.gate
        .edit_config("[skills.\"deploy.rollback\"]", "[skills.renamed]\naction = \"rollback\"");
    site.gate.restart().await;
    assert_eq!(ending(&site.gate.ended(&task).await), (Failed, "PLAN_STALE", "yes"));
}

#[tokio::test]
async fn a_gate_killed_while_the_rollback_is_queued_completes_only_once_it_is_live() {
    let mut site = Site::start("").await;
    let task = site.queue_rollback().await;
    site.gate.restart().await;
    assert_eq!(site.gate.current(&task).await.status.state, Working);
    site.platform.deploys.hold(false);
    assert_completed(&site.gate.ended(&task).await);
    assert_eq!((site.rollbacks(), &*site.serving().await), (1, "web:2"));
}

#[tokio::test]
async fn queued_superseded_and_never_ready_are_told_apart() {
    let site = Site::start("ready_timeout = \"1s\"").await;
    let task = site.queue_rollback().await;
    assert_eq!(ending(&site.gate.ended(&task).await), (Failed, "RELEASE_QUEUED", "yes"));
    assert_eq!(
        ending(&site.gate.send("monitor", rollback("web")).await),
        (Rejected, "DUPLICATE_REQUEST", "no")
    );

    let site = Site::start("").await;
    let task = site.queue_rollback().await;
    site.platform.deploys.queue("web", "web:4", None);
    assert_eq!(ending(&site.gate.ended(&task).await), (Failed, "RELEASE_SUPERSEDED", "yes"));

    let site = Site::start("").await;
    site.platform.deploys.delete_image("web:2");
    let task = site.gate.approve_and_wait(&site.gate.ask(rollback("web")).await).await;
    assert_eq!(ending(&task), (Failed, "RELEASE_NOT_READY", "yes"));
    assert_eq!(
        artifact(&site.gate.ask(rollback("web")).await, "plan")["facts"]["to"]["revision"],
        "dep-1"
    );
}

#[tokio::test]
async fn the_read_only_credential_can_plan_a_rollback_but_not_make_one() {
    let mut site = Site::start("").await;
    site.gate.write("bex.token", &site.platform.read_only_token);
    site.gate.restart().await;
    let task = site.gate.approve_and_wait(&site.gate.ask(rollback("web")).await).await;
    assert_eq!((ending(&task), site.rollbacks()), ((Failed, "TOOL_ERROR", "yes"), 0));
    assert!(
        task.status.text().contains("read-only. The platform shows no rollback"),
        "{}",
        task.status.text()
    );
}

#[tokio::test]
async fn a_plan_warns_of_a_deploy_under_way_and_a_stale_plan_does_not_block_a_fresh_one() {
    let site = Site::start("").await;
    let stale = site.gate.ask(rollback("web")).await;
    site.platform.deploys.hold(true);
    site.platform.deploys.delete_image("web:4");
    let (_, rollout) = site.platform.deploys.queue("web", "web:4", None);
    let warned = site.gate.ask(rollback("web")).await;
    assert!(
        artifact(&warned, "plan")["warnings"]
            .to_string()
            .contains("dep-4 is queued; this will replace it")
    );

    site.platform.deploys.hold(false);
    assert_eq!(rollout.await.unwrap().status, "update_failed");
    for task in [stale, warned] {
        assert_eq!(ending(&site.gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));
    }
    assert_eq!(site.rollbacks(), 0);
}
