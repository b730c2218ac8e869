//! Cases in which bex behaves unexpectedly. Our own local platform stands in for it.

use std::time::Duration;

use countersign_protocol::{TaskState::*, Timestamp};
use countersign_sandbox::service_id;
use serde_json::json;

use super::{Site, rollback};
use crate::deploys::{request, site_with_every_skill};
use crate::support::{artifact, assert_completed, ending, eventually};

#[tokio::test]
async fn an_api_key_works_as_an_oauth_client_and_as_a_bearer_token() {
    let mut site = Site::start("").await;
    let key = site.platform.api_key.clone();
    site.gate.write("bex.token", &key.bearer());
    site.gate.restart().await;
    let task = site.gate.ask(rollback("web")).await;
    site.gate.vote("oncall", "deny", &task).await.unwrap();

    let oauth = format!(
        "oauth = {{ token_url = {:?}, client_id = {:?}, \
         client_secret = {{ file = \"bex.token\" }} }}",
        site.platform.token_url(),
        key.id
    );
    site.gate.edit_config("token = { file = \"bex.token\" }", &oauth);
    site.gate.write("bex.token", "not-the-secret");
    assert!(site.gate.operate(&["doctor"]).await.stdout.contains("invalid_client"));
    site.gate.write("bex.token", &key.secret);
    site.gate.restart().await;
    assert_completed(&site.gate.approve_and_wait(&site.gate.ask(rollback("web")).await).await);
    assert!(!site.gate.read("log").contains(&key.secret));
}

#[tokio::test]
async fn a_rollback_past_a_tag_that_is_known_to_have_moved_goes_by_digest() {
    let site = Site::start("").await;
    for image in ["web:4", "web:5-broken"] {
        site.platform.deploys.move_tag("registry:5000/web:latest", image);
        site.platform.deploys.release("web", "registry:5000/web:latest").await;
    }
    let task = site.gate.ask(rollback("web")).await;
    let plan = artifact(&task, "plan");
    assert!(plan["warnings"].to_string().contains("has moved since dep-4"), "{plan}");
    assert!(
        plan["arguments"]["imageUrl"].as_str().unwrap().starts_with("registry:5000/web@sha256:")
    );
    assert_completed(&site.gate.approve_and_wait(&task).await);
    assert_eq!(site.serving().await, "web:4");
}

#[tokio::test]
async fn a_rollback_that_pulls_another_image_under_its_tag_does_not_complete() {
    let site = Site::start("").await;
    let task = site.gate.ask(rollback("web")).await;
    assert!(artifact(&task, "plan")["warnings"].to_string().contains("may have moved"));
    site.platform.deploys.move_tag("web:2", "web:3-broken");
    let ended = site.gate.approve_and_wait(&task).await;
    assert_eq!(ending(&ended), (Failed, "RELEASE_MISMATCH", "yes"));
    assert_eq!(site.serving().await, "web:3-broken");

    // The deploy history now shows that the tag moved, so the next rollback avoids the tag.
    assert_completed(&site.gate.approve_and_wait(&site.gate.ask(rollback("web")).await).await);
    assert_eq!(site.serving().await, "web:2");
}

#[tokio::test]
async fn a_change_of_settings_is_rolled_back_and_the_approver_is_told_what_returns() {
    for trigger in ["service_updated", "blueprint_sync"] {
        let site = Site::start("").await;
        let deploys = &site.platform.deploys;
        deploys.release("web", "web:4").await;
        deploys.set_variables("web", "MODE=fast", trigger).await.unwrap();
        deploys.set_variables("web", "MODE=half-broken", trigger).await.unwrap();
        let task = site.gate.ask(rollback("web")).await;
        let warnings = artifact(&task, "plan")["warnings"].to_string();
        for restored in ["variables", "secret files", "replicas", "pre-deploy command"] {
            assert!(warnings.contains(restored), "{warnings}");
        }
        assert_completed(&site.gate.approve_and_wait(&task).await);
        assert_eq!(site.serving().await, "web:4 MODE=fast");

        // The next rollback skips both the settings that were rolled back and those that run now.
        assert_completed(&site.gate.approve_and_wait(&site.gate.ask(rollback("web")).await).await);
        assert_eq!(site.serving().await, "web:4");
    }
}

#[tokio::test]
async fn the_gate_waits_as_long_as_a_build_and_a_rollout_may_take() {
    let (site, before) = (Site::start("").await, Timestamp::now());
    let status = site.gate.current(&site.queue_rollback().await).await.status.text();
    let (_, deadline) = status.trim_end_matches('.').split_once("waits until ").unwrap();
    assert!(deadline.parse::<Timestamp>().unwrap() > before + Duration::from_secs(135 * 60));
}

#[tokio::test]
async fn logs_name_their_instance_and_go_back_further_than_an_hour() {
    let site = site_with_every_skill().await;
    site.platform.deploys.log_at(
        "web",
        "yesterday",
        Timestamp::now() - Duration::from_secs(86_400),
    );
    let task = site.gate.send("assistant", request("logs", json!({ "service": "web" }))).await;
    let first = &artifact(&task, "result")["lines"][0];
    assert_eq!([&first["text"], &first["instance"]], ["yesterday", "web-1"]);
}

#[tokio::test]
async fn both_spellings_of_a_service_make_one_call() {
    let site = Site::start("").await;
    let task = site.gate.ask(rollback(&service_id("web"))).await;
    assert!(artifact(&task, "plan")["warnings"].to_string().contains("is the service web."));
    let again = site.gate.send("monitor", rollback("web")).await;
    assert_eq!(ending(&again), (Rejected, "DUPLICATE_REQUEST", "no"));
}

#[tokio::test]
async fn a_forbid_on_either_spelling_stops_both_even_after_a_relabel() {
    let (mut site, id) = (site_with_every_skill().await, service_id("web"));
    site.platform.deploys.relabel("web", "Storefront");
    site.platform.deploys.release("other", "other:1").await;
    site.gate.edit_config("[mcp.bex]", "[policy]\nfile = \"policy.cedar\"\n[mcp.bex]");
    for forbidden in ["web", &id] {
        let policy = format!(
            "permit (principal, action, resource);\n\
             forbid (principal, action, resource) \
             when {{ context.input has service && context.input.service == {forbidden:?} }};"
        );
        site.gate.write("policy.cedar", &policy);
        site.gate.restart().await;
        for spelled in ["web", &id] {
            for action in ["rollback", "restart", "status", "logs"] {
                let task =
                    site.gate.send("monitor", request(action, json!({ "service": spelled }))).await;
                assert_eq!(ending(&task), (Rejected, "POLICY_DENIED", "no"), "{action} {spelled}");
            }
        }
        assert_completed(
            &site.gate.send("monitor", request("status", json!({ "service": "other" }))).await,
        );
    }
}

#[tokio::test]
async fn a_cooldown_holds_for_both_spellings() {
    let id = service_id("web");
    for (first, second) in [("web", &*id), (&id, "web")] {
        let site = Site::start("[guards.settle]\ncooldown = \"1h\"").await;
        assert_completed(&site.gate.approve_and_wait(&site.gate.ask(rollback(first)).await).await);
        let again = site.gate.send("monitor", rollback(second)).await;
        assert_eq!(ending(&again), (Rejected, "COOLDOWN", "no"));
    }
}

#[tokio::test]
async fn the_lock_holds_for_both_spellings() {
    let site = site_with_every_skill().await;
    let first = site.release_stuck().await;
    let input = json!({ "service": service_id("web"), "image": "web:5" });
    let second = site.gate.ask(request("release", input)).await;
    site.gate.vote("oncall", "approve", &second).await.unwrap();
    eventually("it waits for the first", async || {
        site.gate.current(&second).await.status.text().contains("Waiting for another change")
    })
    .await;
    assert_eq!(site.platform.deploys.all().len(), 4);
    site.platform.deploys.cancel("dep-4").unwrap();
    assert_eq!(ending(&site.gate.ended(&first).await), (Failed, "RELEASE_CANCELED", "yes"));
}
