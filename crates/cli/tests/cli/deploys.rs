//! The deploy skills other than rollback, on bex. Our own local platform stands in for bex.

use countersign_protocol::TaskState::*;
use countersign_sandbox::service_id;
use serde_json::{Value, json};

use crate::bex::{Site, rollback};
use crate::support::{artifact, assert_completed, ending, eventually};

async fn site_with(actions: &[&str]) -> Site {
    let table =
        |action| format!("[skills.\"deploy.{action}\"]\nmcp = \"bex\"\nplatform = \"bex\"\n");
    Site::start(&actions.iter().map(table).collect::<String>()).await
}

pub async fn site() -> Site {
    site_with(&["status", "logs", "release"]).await
}

pub async fn site_with_every_skill() -> Site {
    site_with(&["services", "status", "logs", "release", "restart", "scale"]).await
}

pub fn request(action: &str, input: Value) -> Value {
    json!({ "skill": format!("deploy.{action}"), "input": input })
}

#[tokio::test]
async fn status_and_logs_need_no_approval_and_outlast_a_freeze() {
    let site = site().await;
    site.gate.operate(&["freeze"]).await;
    let task = site.gate.send("assistant", request("status", json!({ "service": "web" }))).await;
    let status = artifact(&task, "result");
    assert_eq!(
        [
            &status["current"]["image"],
            &status["current"]["health"],
            &status["history"][1]["revision"]
        ],
        ["web:3-broken", "healthy", "dep-1"]
    );

    site.platform.deploys.log("web", &format!("a key: {}", site.platform.read_write_token));
    site.serving().await;
    let task =
        site.gate.send("assistant", request("logs", json!({ "service": "web", "lines": 2 }))).await;
    let lines = artifact(&task, "result")["lines"].as_array().unwrap();
    assert_eq!(
        lines.iter().map(|line| &line["text"]).collect::<Vec<_>>(),
        ["a key: [hidden]", "GET / 500"]
    );
    assert_eq!(
        site.gate
            .send("assistant", request("logs", json!({ "service": "web", "lines": 1001 })))
            .await
            .status
            .state,
        InputRequired
    );
    assert_eq!(
        ending(
            &site.gate.send("assistant", request("status", json!({ "service": "absent" }))).await
        ),
        (Failed, "FACTS_UNAVAILABLE", "no")
    );
}

#[tokio::test]
async fn an_image_or_a_commit_is_released_once_approved_and_done_once_live() {
    let mut site = site().await;
    let task =
        site.gate.ask(request("release", json!({ "service": "web", "image": "web:4" }))).await;
    assert_eq!(
        artifact(&task, "plan")["summary"],
        "Release web: revision dep-3 (web:3-broken) → web:4"
    );
    let done = site.gate.approve_and_wait(&task).await;
    assert_eq!(
        ["fromRevision", "revision"].map(|field| &artifact(&done, "result")[field]),
        ["dep-3", "dep-4"]
    );
    assert_eq!(site.serving().await, "web:4");

    let task =
        site.gate.ask(request("release", json!({ "service": "web", "commit": "abc1234" }))).await;
    site.platform.deploys.hold(true);
    site.gate.vote("oncall", "approve", &task).await.unwrap();
    eventually("the deploy is queued", async || site.platform.deploys.all().len() == 5).await;
    site.gate.restart().await;
    site.platform.deploys.hold(false);
    assert_completed(&site.gate.ended(&task).await);
    assert_eq!((&*site.serving().await, site.platform.deploys.all().len()), ("web:abc1234", 5));
}

#[tokio::test]
async fn a_release_is_exact_goes_stale_and_warns_of_an_image_that_was_rolled_back_from() {
    let site = site().await;
    for input in [
        json!({ "service": "web" }),
        json!({ "service": "web", "commit": "main" }),
        json!({ "service": "web", "image": "a", "commit": "abc1234" }),
    ] {
        assert_eq!(
            site.gate.send("monitor", request("release", input)).await.status.state,
            InputRequired
        );
    }
    let stale =
        site.gate.ask(request("release", json!({ "service": "web", "image": "web:4" }))).await;
    site.gate.approve_and_wait(&site.gate.ask(rollback("web")).await).await;
    assert_eq!(ending(&site.gate.approve_and_wait(&stale).await), (Failed, "PLAN_STALE", "no"));
    let again = site
        .gate
        .ask(request("release", json!({ "service": "web", "image": "web:3-broken" })))
        .await;
    assert_eq!(
        artifact(&again, "plan")["warnings"][0],
        "Revision dep-3 ran the same image, and a rollback replaced it."
    );
    site.platform.deploys.delete_image("web:5");
    site.platform.deploys.release("web", "web:5").await;
    let again =
        site.gate.ask(request("release", json!({ "service": "web", "image": "web:5" }))).await;
    assert_eq!(
        artifact(&again, "plan")["warnings"][0],
        "Revision dep-5 ran the same image, and it never became live."
    );
}

#[tokio::test]
async fn a_change_cannot_be_marked_read_only() {
    let site = Site::start("").await;
    site.gate.edit_config("platform = \"bex\"", "platform = \"bex\"\nread_only = true");
    assert!(site.gate.operate(&["doctor"]).await.stdout.contains("this skill changes a service"));
}

#[tokio::test]
async fn a_restart_keeps_the_running_image_and_is_done_once_live_even_across_a_kill() {
    let mut site = site_with_every_skill().await;
    site.platform.deploys.move_tag("web:3-broken", "web:other");
    site.platform.deploys.hold(true);
    let task = site.approve_until(request("restart", json!({ "service": "web" })), "queued").await;
    assert_eq!(artifact(&task, "plan")["summary"], "Restart web: revision dep-3 (web:3-broken)");
    site.gate.restart().await;
    site.platform.deploys.hold(false);
    let done = site.gate.ended(&task).await;
    assert_eq!(artifact(&done, "result")["revision"], "dep-4");
    assert_eq!((&*site.serving().await, site.platform.deploys.all().len()), ("web:3-broken", 4));

    // `dep-3` ran the same release as the restart does, so a rollback skips it.
    let back = site.gate.ask(rollback("web")).await;
    assert_eq!(artifact(&back, "plan")["facts"]["to"]["revision"], "dep-2");
}

#[tokio::test]
async fn a_scale_shows_in_the_list_of_services_and_makes_only_another_scale_stale() {
    let site = site_with_every_skill().await;
    site.platform.deploys.release("api", "api:1").await;
    let scale = |replicas| request("scale", json!({ "service": "web", "replicas": replicas }));
    assert_eq!(ending(&site.gate.send("monitor", scale(1)).await), (Rejected, "NO_CHANGE", "no"));
    assert_eq!(site.gate.send("monitor", scale(0)).await.status.state, InputRequired);
    let (five, two) = (site.gate.ask(scale(5)).await, site.gate.ask(scale(2)).await);
    let back = site.gate.ask(rollback("web")).await;
    assert_eq!(artifact(&five, "plan")["facts"]["replicas"], json!({ "from": 1, "to": 5 }));
    assert_eq!(artifact(&site.gate.approve_and_wait(&five).await, "result")["replicas"], 5);
    assert_eq!(ending(&site.gate.approve_and_wait(&two).await), (Failed, "PLAN_STALE", "no"));

    let listed = site.gate.send("assistant", request("services", json!({}))).await;
    let service = |name, replicas| {
        json!({
            "name": name,
            "id": service_id(name),
            "replicas": replicas,
            "detail": "Running",
        })
    };
    assert_eq!(
        artifact(&listed, "result")["services"],
        json!([service("api", 1), service("web", 5)])
    );
    assert_completed(&site.gate.approve_and_wait(&back).await);
}
