//! The official MCP clients. The platform is our sandbox.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::sleep;

use super::{part, provider, repository};
use crate::bex::Site;
use crate::deploys;
use crate::support::{Gate, PROGRAM, Tools, http, run, token, with_timeout};

/// Longer than the minute after which both clients give up on a call.
const APPROVAL_TAKES: Duration = Duration::from_secs(62);

async fn release(
    site: &Site,
    service: &str,
    mut client: Command,
    over_stdio: bool,
    version: Value,
) {
    site.platform.deploys.release(service, &format!("{service}:1")).await;
    client.arg(service);
    if over_stdio {
        client
            .args([PROGRAM, "mcp", "-a", &site.gate.url, "--token-file"])
            .arg(site.gate.path("assistant.token"));
    } else {
        client.arg(format!("{}/mcp", site.gate.url)).env("TOKEN", token("assistant"));
    }
    let mut client = client.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    let mut next = async || {
        serde_json::from_str::<Value>(
            &with_timeout(lines.next_line()).await.unwrap().expect(service),
        )
        .unwrap()
    };

    let asked = next().await;
    assert_eq!(
        asked["tools"],
        json!([
            "deploy_logs",
            "deploy_release",
            "deploy_rollback",
            "deploy_status",
            "task_status",
            "task_cancel"
        ])
    );
    assert_eq!(asked["logs"]["result"]["lines"][0]["text"], format!("{service}:1 is live"));
    assert_eq!(
        (&asked["request"]["state"], &asked["version"]),
        (&json!("auth-required"), &version)
    );
    sleep(APPROVAL_TAKES).await;
    let task_id = asked["request"]["taskId"].as_str().unwrap();
    assert_eq!(
        site.gate.command("oncall", &["approvals", "approve", task_id, "--yes"], "").await.code,
        0
    );
    let done = next().await;
    assert!(
        done["request"]["result"]["service"] == service && done["waits"].as_u64() >= Some(2),
        "{done}"
    );
    assert!(client.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_python_and_npm_clients_outlast_a_slow_approval_over_http_and_stdio() {
    let site = deploys::site().await;
    let command = |program: PathBuf, script| {
        let mut command = Command::new(program);
        command.arg(script);
        command
    };
    let python = || command(part("python-mcp/bin/python"), repository("real-parts/python/chat.py"));
    let node = || command("node".into(), part("js/chat.js"));
    tokio::join!(
        release(&site, "a", python(), false, json!("2026-07-28")),
        release(&site, "b", python(), true, json!("2026-07-28")),
        release(&site, "c", node(), false, json!("2025-11-25")),
        release(&site, "d", node(), true, Value::Null),
    );
    assert_eq!(site.platform.deploys.all().len(), 3 + 4 * 2);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_npm_client_finds_the_real_provider_and_its_token_cannot_vote() {
    let ((_provider, issuer), tools) = (provider(60).await, Tools::start().await);
    let gate = Gate::start(&format!(
        "{}[oidc.corp]\nissuer = {issuer:?}\naudience = \"urn:gate\"",
        tools.config("").replace("[mcp.kv]", "[mcp.kv]\nexpose = true")
    ))
    .await;
    for (path, tool) in [("/mcp", "kv_set"), ("/mcp/kv", "set")] {
        let mut client = Command::new("node");
        let ran =
            run(client.arg(part("js/chat-sign-in.js")).arg(gate.url.clone() + path), "").await;
        assert_eq!(ran.json()["tools"][0], tool);
        let inbox = http()
            .get(format!("{}/api/approvals", gate.url))
            .bearer_auth(ran.json()["token"].as_str().unwrap());
        assert_eq!(inbox.send().await.unwrap().status(), 401);
    }
}
