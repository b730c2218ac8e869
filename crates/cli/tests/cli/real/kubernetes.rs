//! Rollbacks on a real kube-apiserver, through the real `mcp-server-kubernetes`.

use std::env;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use countersign_protocol::{Task, TaskState::*};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::cluster::{Api, Cluster};
use super::{part, repository};
use crate::bex::rollback;
use crate::support::{Gate, TIMEOUT, artifact, assert_completed, ending, eventually, token};

/// The cases share one control plane, which takes ten seconds to start. Each has its own
/// Deployment.
#[tokio::test]
#[ignore = "needs real parts"]
async fn rollbacks_on_a_real_control_plane() {
    let cluster = Cluster::start().await;
    let api = &cluster.api;
    let mut gate = start_gate(&cluster, "gate-token", "").await;
    the_python_client_asks_and_its_stream_outlasts_the_wait(api, &gate).await;
    a_hotfix_is_not_overwritten(api, &gate).await;
    a_restart_of_the_bad_release_is_not_a_release_to_return_to(api, &gate).await;
    a_release_that_a_person_left_is_not_picked(api, &gate).await;
    a_rollout_survives_a_kill_and_can_be_superseded(api, &mut gate).await;
    queued_and_never_ready_are_told_apart(
        api,
        &start_gate(&cluster, "gate-token", "ready_timeout = \"6s\"").await,
    )
    .await;
    rbac_stops_a_credential_that_may_only_read(
        api,
        &start_gate(&cluster, "viewer-token", "").await,
    )
    .await;
}

/// The one skill that the example lacks.
pub const RELEASE_SKILL: &str = "[skills.\"deploy.release\"]\n\
                                 mcp = \"cluster\"\n\
                                 platform = \"kubernetes\"\n\
                                 namespace = \"production\"\n";

pub async fn start_gate(cluster: &Cluster, credential: &str, more: &str) -> Gate {
    let mut gate = configure_gate(cluster, credential, more);
    gate.restart().await;
    gate
}

/// Configures a gate with the example's tables, and the pinned MCP server in place of `npx`.
pub fn configure_gate(cluster: &Cluster, credential: &str, more: &str) -> Gate {
    let example = fs::read_to_string(repository("examples/kubernetes/countersign.toml")).unwrap();
    let gate = Gate::configure(&format!("{}{more}", &example[example.find("[mcp.").unwrap()..]));
    fs::copy(cluster.kubeconfig(credential), gate.path("kubeconfig")).unwrap();
    let path = format!("{}:{}", part("kubernetes/bin").display(), env::var("PATH").unwrap());
    gate.edit_config(
        r#""npx", "-y", "mcp-server-kubernetes@4.1.7""#,
        &format!("{:?}", part("js/node_modules/.bin/mcp-server-kubernetes")),
    );
    gate.edit_config(
        "env = { ",
        &format!("env = {{ PATH = {path:?}, HOME = {:?}, ", gate.folder.path()),
    );
    gate
}

pub async fn deploy_all(api: &Api, name: &str, tags: &[&str]) {
    for tag in tags {
        api.deploy(name, &format!("{name}:{tag}")).await;
    }
}

async fn the_python_client_asks_and_its_stream_outlasts_the_wait(api: &Api, gate: &Gate) {
    api.bad_images.lock().push("web:2".into());
    deploy_all(api, "web", &["1", "2"]).await;
    let mut python = Command::new(part("python-1.3/bin/python"));
    python
        .arg(repository("examples/python/request_rollback.py"))
        .args([&gate.url, "web"])
        .env("MONITOR_TOKEN", token("monitor"));
    let mut python = python.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(python.stdout.take().unwrap()).lines();
    let mut read_until = async |words: &str| loop {
        let line = timeout(TIMEOUT, lines.next_line())
            .await
            .unwrap()
            .unwrap()
            .unwrap_or_else(|| panic!("the client ended before {words}"));
        if line.contains(words) {
            return line;
        }
    };
    let line = read_until("TASK_STATE_AUTH_REQUIRED").await;
    let task: Task =
        gate.client("monitor").await.get_task(line.split(' ').next().unwrap()).await.unwrap();
    assert!(
        artifact(&task, "plan")["facts"]["whyHealthy"].as_str().unwrap().contains("2 ready pods")
    );
    assert!(!serde_json::to_string(&task).unwrap().contains("marker-in-the-template"));

    // Longer than the five seconds that the client's HTTP library waits on a silent stream.
    sleep(Duration::from_secs(7)).await;
    assert_eq!(api.release("web").await, ("web:2".into(), 2));
    assert_eq!(
        gate.command("oncall", &["approvals", "approve", &task.id, "--yes"], "").await.code,
        0
    );
    assert!(
        read_until("jobId")
            .await
            .contains(r#""fromRevision": "2", "jobId": "production/web@3", "revision": "1""#)
    );
    read_until("TASK_STATE_COMPLETED").await;
    assert!(python.wait().await.unwrap().success());
    assert_eq!(
        (api.release("web").await, api.pods("web").await),
        (("web:1".into(), 3), Some([2, 2, 2]))
    );

    // `kubectl rollout undo` would now bring the bad release back.
    assert_eq!(
        ending(&gate.send("monitor", rollback("web")).await),
        (Rejected, "NO_HEALTHY_RELEASE", "no")
    );
}

async fn a_hotfix_is_not_overwritten(api: &Api, gate: &Gate) {
    deploy_all(api, "shop", &["1", "2"]).await;
    let task = gate.ask(rollback("shop")).await;
    deploy_all(api, "shop", &["hotfix"]).await;
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));
    assert_eq!(api.release("shop").await, ("shop:hotfix".into(), 3));
}

async fn a_restart_of_the_bad_release_is_not_a_release_to_return_to(api: &Api, gate: &Gate) {
    deploy_all(api, "mail", &["1", "2"]).await;
    let restarted =
        json!({ "annotations": { "kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z" } });
    api.patch("mail", json!({ "spec": { "template": { "metadata": restarted } } })).await;
    eventually("the restart is over", async || api.pods("mail").await == Some([2, 2, 2])).await;
    assert_completed(&gate.approve_and_wait(&gate.ask(rollback("mail")).await).await);
    assert_eq!(api.release("mail").await.0, "mail:1");
}

async fn a_rollout_survives_a_kill_and_can_be_superseded(api: &Api, gate: &mut Gate) {
    for (name, expected, image, generation) in [
        ("feed", (Completed, "", ""), "feed:1", 3),
        ("chat", (Failed, "RELEASE_SUPERSEDED", "yes"), "chat:3", 4),
    ] {
        deploy_all(api, name, &["1", "2"]).await;
        api.bad_images.lock().push(format!("{name}:1"));
        let task = gate.ask(rollback(name)).await;
        gate.vote("oncall", "approve", &task).await.unwrap();
        eventually("the rollout is under way", async || {
            gate.current(&task).await.status.text().contains("not ready")
        })
        .await;
        gate.restart().await;
        match name {
            "feed" => api.bad_images.lock().clear(),
            _ => deploy_all(api, name, &["3"]).await,
        }
        assert_eq!(ending(&gate.ended(&task).await), expected);
        assert_eq!(api.release(name).await, (image.into(), generation));
    }
}

async fn queued_and_never_ready_are_told_apart(api: &Api, gate: &Gate) {
    deploy_all(api, "auth", &["1", "2"]).await;
    deploy_all(api, "docs", &["1", "2"]).await;
    api.bad_images.lock().push("auth:1".into());
    api.patch("docs", json!({ "spec": { "paused": true } })).await;
    let outcome = async |name| gate.approve_and_wait(&gate.ask(rollback(name)).await).await;
    let (never_ready, queued) = tokio::join!(outcome("auth"), outcome("docs"));
    assert_eq!(ending(&never_ready), (Failed, "RELEASE_NOT_READY", "yes"));
    assert_eq!(ending(&queued), (Failed, "RELEASE_QUEUED", "yes"));
}

async fn rbac_stops_a_credential_that_may_only_read(api: &Api, gate: &Gate) {
    let task = gate.approve_and_wait(&gate.ask(rollback("shop")).await).await;
    assert_eq!(ending(&task), (Failed, "TOOL_ERROR", "yes"));
    assert!(task.status.text().contains("forbidden"), "{}", task.status.text());
    assert_eq!(api.release("shop").await, ("shop:hotfix".into(), 3));
}

async fn a_release_that_a_person_left_is_not_picked(api: &Api, gate: &Gate) {
    deploy_all(api, "wiki", &["1", "2", "1"]).await;
    assert_eq!(
        ending(&gate.send("monitor", rollback("wiki")).await),
        (Rejected, "NO_HEALTHY_RELEASE", "no")
    );

    // Deploying the newer release again does not mark the one that it replaces as bad.
    deploy_all(api, "wiki", &["2"]).await;
    assert_eq!(
        artifact(&gate.ask(rollback("wiki")).await, "plan")["facts"]["to"]["image"],
        "wiki:1"
    );
}
