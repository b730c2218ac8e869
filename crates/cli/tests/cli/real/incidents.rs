//! What goes wrong in an incident, on a real kube-apiserver and its controllers, through the real
//! `mcp-server-kubernetes`. With no kubelet, a stand-in marks pods ready, and a patch stands in for
//! an autoscaler.

use std::time::Duration;

use axum::Router;
use countersign_protocol::{Task, TaskState::*};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::cluster::{Api, Cluster};
use super::kubernetes::{RELEASE_SKILL, configure_gate, deploy_all, start_gate};
use crate::bex::{approve_until, rollback};
use crate::deploys::request;
use crate::support::{
    Gate, Monitor, artifact, assert_completed, ending, eventually, needing, serve,
};

/// How soon after the last vote a service must be back on its good release.
const RECOVERY: Duration = Duration::from_secs(30);

fn release(service: &str, tag: &str) -> Value {
    request("release", json!({ "service": service, "image": format!("{service}:{tag}") }))
}

/// Deploys a good image, and then releases one that never becomes ready.
async fn release_stuck(api: &Api, gate: &Gate, name: &str) -> Task {
    deploy_all(api, name, &["1"]).await;
    api.bad_images.lock().push(format!("{name}:2"));
    approve_until(gate, release(name, "2"), "not ready").await
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_bad_release_is_rolled_back_at_once_though_the_deployment_scales_between_two_votes() {
    let cluster = Cluster::start().await;
    let (api, served) = (&cluster.api, cluster.api.clone());
    let more = format!("{RELEASE_SKILL}[policy]\nfile = \"policy.cedar\"");
    let mut gate = configure_gate(&cluster, "gate-token", &more);
    gate.write("policy.cedar", &needing("2 of sre"));
    gate.restart().await;
    deploy_all(api, "web", &["1"]).await;
    // A stand-in for the pods' health check. Its answer depends on the Deployment's image.
    let check = async move || match &*served.release("web").await.0 {
        "web:1" => StatusCode::OK,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let health = serve(|_| Router::new().fallback(check)).await;
    let watch = format!("[services.web]\nhealth = {health:?}\ninterval = \"200ms\"\nfor = \"1s\"");
    let monitor = Monitor::start(&gate, &watch).await;

    api.bad_images.lock().push("web:2".into());
    let bad = gate.ask(release("web", "2")).await;
    for approver in ["oncall", "backup"] {
        gate.vote(approver, "approve", &bad).await.unwrap();
    }
    let (id, client) =
        (monitor.until("asked", 1).await["taskId"].take(), gate.client("monitor").await);
    let asked = async || client.get_task(id.as_str().unwrap()).await.unwrap();
    eventually("the request waits", async || asked().await.status.state == AuthRequired).await;
    let task = asked().await;
    gate.vote("oncall", "approve", &task).await.unwrap();
    api.scale("web", 4).await;
    assert_eq!(gate.current(&bad).await.status.state, Working);
    gate.vote("backup", "approve", &task).await.unwrap();

    let done = timeout(RECOVERY, gate.ended(&task)).await.expect("it is back in time");
    assert_completed(&done);
    assert_eq!((&*api.release("web").await.0, api.pods("web").await), ("web:1", Some([4, 4, 4])));
    assert_eq!(ending(&gate.ended(&bad).await), (Failed, "RELEASE_SUPERSEDED", "yes"));
    assert_eq!(monitor.until("recovered", 1).await["taskId"], id);
}

/// The cases share one control plane. Each has its own Deployment.
#[tokio::test]
#[ignore = "needs real parts"]
async fn rollouts_are_watched_through_scaling_and_deadlines() {
    let cluster = Cluster::start().await;
    let (api, gate) = (&cluster.api, &start_gate(&cluster, "gate-token", RELEASE_SKILL).await);
    a_rollout_that_kubernetes_gave_up_on_ends_and_its_verdict_does_not_outlast_it(api, gate).await;
    scaling_neither_stales_a_plan_nor_supersedes_its_rollout(api, gate).await;
    the_api_server_refuses_a_patch_once_anything_else_was_released(api, gate).await;
    a_restart_and_a_scale_are_done_once_live(api, gate).await;
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_rollback_or_a_scale_overtakes_a_rollout() {
    let cluster = Cluster::start().await;
    let (api, gate) = (&cluster.api, &start_gate(&cluster, "gate-token", RELEASE_SKILL).await);
    let stuck = release_stuck(api, gate, "shop").await;
    let scale = gate.ask(request("scale", json!({ "service": "shop", "replicas": 3 }))).await;
    gate.vote("oncall", "approve", &scale).await.unwrap();
    eventually("it is scaled", async || api.get("shop").await["spec"]["replicas"] == 3).await;
    api.bad_images.lock().clear();
    assert_completed(&gate.ended(&scale).await);
    assert_completed(&gate.ended(&stuck).await);

    deploy_all(api, "mail", &["1", "2", "3"]).await;
    api.bad_images.lock().extend(["mail:2".into(), "mail:3".into()]);
    let restart =
        approve_until(gate, request("restart", json!({ "service": "mail" })), "not ready").await;
    let first = approve_until(gate, rollback("mail"), "not ready").await;
    assert_eq!(ending(&gate.ended(&restart).await), (Failed, "RELEASE_SUPERSEDED", "yes"));
    let further = request("rollback", json!({ "service": "mail", "revision": 1 }));
    assert_completed(&gate.approve_and_wait(&gate.ask(further).await).await);
    assert_eq!(ending(&gate.ended(&first).await), (Failed, "RELEASE_SUPERSEDED", "yes"));
    assert_eq!(api.release("mail").await.0, "mail:1");
}

async fn a_rollout_that_kubernetes_gave_up_on_ends_and_its_verdict_does_not_outlast_it(
    api: &Api,
    gate: &Gate,
) {
    let stuck = release_stuck(api, gate, "auth").await;
    api.patch("auth", json!({ "spec": { "progressDeadlineSeconds": 1 } })).await;
    let ended = gate.ended(&stuck).await;
    assert_eq!(ending(&ended), (Failed, "RELEASE_NOT_READY", "yes"));
    assert!(ended.status.text().contains("gave up"), "{}", ended.status.text());

    api.patch("auth", json!({ "spec": { "progressDeadlineSeconds": 600 } })).await;
    assert_completed(&gate.approve_and_wait(&gate.ask(rollback("auth")).await).await);
    assert_eq!(api.release("auth").await.0, "auth:1");
}

async fn scaling_neither_stales_a_plan_nor_supersedes_its_rollout(api: &Api, gate: &Gate) {
    deploy_all(api, "feed", &["1"]).await;
    api.bad_images.lock().push("feed:2".into());
    let task = gate.ask(release("feed", "2")).await;
    api.scale("feed", 3).await;
    let again = gate.send("monitor", release("feed", "2")).await;
    assert_eq!(ending(&again), (Rejected, "DUPLICATE_REQUEST", "no"));
    gate.vote("oncall", "approve", &task).await.unwrap();
    for (seen, replicas) in [("of 3 pods are updated", 5), ("of 5 pods are updated", 4)] {
        eventually(seen, async || gate.current(&task).await.status.text().contains(seen)).await;
        api.scale("feed", replicas).await;
    }
    api.bad_images.lock().clear();
    assert_completed(&gate.ended(&task).await);
    assert_eq!(api.pods("feed").await, Some([4, 4, 4]));
}

/// The test sends the plan's patch straight to the API server, as a delayed or repeated call would
/// arrive.
async fn the_api_server_refuses_a_patch_once_anything_else_was_released(api: &Api, gate: &Gate) {
    let plan = async |name| {
        deploy_all(api, name, &["1", "2"]).await;
        let task = gate.ask(rollback(name)).await;
        let (_, mut shown) = gate.api("oncall", &format!("/{}", task.id), None).await;
        (task, shown["plan"]["arguments"]["patchData"].take())
    };
    let (task, patch) = plan("wiki").await;
    deploy_all(api, "wiki", &["hotfix"]).await;
    assert!(!api.takes("wiki", &patch).await);
    deploy_all(api, "wiki", &["2"]).await;
    assert!(!api.takes("wiki", &patch).await);
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));

    // A paused Deployment keeps its revision, whatever its template becomes.
    let (_, patch) = plan("docs").await;
    api.patch("docs", json!({ "spec": { "paused": true, "replicas": 3 } })).await;
    assert!(api.takes("docs", &patch).await);
    assert!(!api.takes("docs", &patch).await);
}

async fn a_restart_and_a_scale_are_done_once_live(api: &Api, gate: &Gate) {
    deploy_all(api, "chat", &["1"]).await;
    let scale = |replicas| request("scale", json!({ "service": "chat", "replicas": replicas }));
    // The second restart finds an annotation to replace.
    for (action, revision, pods) in [
        (request("restart", json!({ "service": "chat" })), "2", 2),
        (request("restart", json!({ "service": "chat" })), "3", 2),
        (scale(3), "3", 3),
    ] {
        api.bad_images.lock().push("chat:1".into());
        let task = approve_until(gate, action, "not ready").await;
        api.bad_images.lock().clear();
        assert_eq!(artifact(&gate.ended(&task).await, "result")["revision"], revision);
        assert_eq!(api.pods("chat").await, Some([pods; 3]));
    }
    let listed = gate.send("assistant", request("services", json!({}))).await;
    let chat =
        json!({ "name": "chat", "id": "chat", "replicas": 3, "detail": "3 of 3 pods are ready" });
    assert!(artifact(&listed, "result")["services"].as_array().unwrap().contains(&chat));

    let (stale, stop) = (gate.ask(scale(4)).await, gate.ask(scale(0)).await);
    assert!(artifact(&stop, "plan")["warnings"].to_string().contains("stops the service"));
    assert_completed(&gate.approve_and_wait(&stop).await);
    assert_eq!(api.pods("chat").await, Some([0; 3]));
    assert_eq!(ending(&gate.approve_and_wait(&stale).await), (Failed, "PLAN_STALE", "no"));
}
