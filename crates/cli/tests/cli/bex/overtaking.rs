//! Changes that do not wait for a rollout. Our own local platform stands in for bex.

use countersign_protocol::TaskState::*;
use serde_json::json;

use super::rollback;
use crate::deploys::{request, site_with_every_skill};
use crate::support::{artifact, assert_completed, ending, eventually};

#[tokio::test]
async fn a_release_that_never_becomes_ready_does_not_block_its_own_rollback() {
    let site = site_with_every_skill().await;
    site.platform.deploys.release("web", "web:good").await;
    let release = site.release_stuck().await;
    let task = site.gate.ask(rollback("web")).await;
    assert_eq!(
        artifact(&task, "plan")["summary"],
        "Roll back web: revision dep-5 (web:4-stuck) → revision dep-4 (web:good)"
    );
    assert_completed(&site.gate.approve_and_wait(&task).await);
    assert_eq!(ending(&site.gate.ended(&release).await), (Failed, "RELEASE_SUPERSEDED", "yes"));
    assert_eq!(
        (&*site.serving().await, site.platform.deploys.all()[0].status),
        ("web:good", "canceled")
    );
}

#[tokio::test]
async fn a_rollback_that_bex_queues_behind_a_release_ends_the_wait_for_that_release() {
    let site = site_with_every_skill().await;
    let release = site.release_stuck().await;
    let task =
        site.gate.ask(request("rollback", json!({ "service": "web", "revision": "dep-1" }))).await;
    site.gate.vote("oncall", "approve", &task).await.unwrap();
    assert_eq!(ending(&site.gate.ended(&release).await), (Failed, "RELEASE_SUPERSEDED", "yes"));
    site.platform.deploys.cancel("dep-4").unwrap();
    assert_completed(&site.gate.ended(&task).await);
    assert_eq!(site.serving().await, "web:1");
}

#[tokio::test]
async fn a_rollback_overtakes_a_queued_restart_or_rollback() {
    for action in ["restart", "rollback"] {
        let site = site_with_every_skill().await;
        site.platform.deploys.hold(true);
        let first =
            site.approve_until(request(action, json!({ "service": "web" })), "queued").await;
        let input = json!({ "service": "web", "revision": "dep-1" });
        let second = site.approve_until(request("rollback", input), "queued").await;
        assert_eq!(ending(&site.gate.ended(&first).await), (Failed, "RELEASE_SUPERSEDED", "yes"));
        site.platform.deploys.hold(false);
        assert_completed(&site.gate.ended(&second).await);
        assert_eq!(site.serving().await, "web:1");
    }
}

#[tokio::test]
async fn a_scale_overtakes_a_release_and_leaves_it_to_complete() {
    let site = site_with_every_skill().await;
    site.platform.deploys.hold(true);
    let input = json!({ "service": "web", "image": "web:4" });
    let release = site.approve_until(request("release", input), "queued").await;
    let scale = site.gate.ask(request("scale", json!({ "service": "web", "replicas": 3 }))).await;
    assert_completed(&site.gate.approve_and_wait(&scale).await);
    site.platform.deploys.hold(false);
    eventually("the release is live", async || site.serving().await == "web:4").await;
    assert_completed(&site.gate.ended(&release).await);
}
