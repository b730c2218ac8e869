//! The gate's own tokens, from a real `oidc-provider`. The MCP server and the API are stand-ins.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_protocol::TaskState::Failed;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{SECRET, provider};
use crate::backends::api::Api;
use crate::support::{Gate, Mode, Tools, assert_completed, ending, run};

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_gate_renews_its_token_hides_it_and_says_that_nothing_ran_once_it_cannot() {
    let life = Duration::from_secs(3);
    let (mut provider, url) = provider(life.as_secs()).await;
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(&format!(
        "[mcp.kv.oauth]\n\
         token_url = \"{url}/token\"\n\
         client_id = \"gate\"\n\
         client_secret = {{ file = \"secret\" }}\n\
         scopes = [\"deploy\"]\n\
         resource = \"urn:kv\""
    )));
    gate.write("secret", "not the secret");
    assert!(run(&mut gate.serve(), "").await.stderr.contains("invalid_client"));
    gate.write("secret", SECRET);
    gate.restart().await;

    let set = async || gate.approve_and_wait(&gate.ask(Tools::request("a", 1)).await).await;
    assert_completed(&set().await);
    sleep(life).await;
    tools.set_mode(Mode::ToolError);
    assert!(set().await.status.text().contains("Bearer [hidden]"));
    let tokens: Vec<_> = tools
        .calls()
        .iter()
        .map(|call| call["authorization"].as_str().unwrap().replace("Bearer ", ""))
        .collect();
    assert_ne!(tokens[0], tokens[1]);
    let claims: Value = serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(tokens[1].split('.').nth(1).unwrap()).unwrap(),
    )
    .unwrap();
    assert_eq!(
        [&claims["aud"], &claims["scope"], &claims["client_id"]],
        ["urn:kv", "deploy", "gate"]
    );

    provider.kill().await.unwrap();
    sleep(life).await;
    assert_eq!(
        (ending(&set().await), tools.calls().len()),
        ((Failed, "TOOL_UNAVAILABLE", "no"), 2)
    );
    assert!(
        [SECRET, &tokens[0], &tokens[1]].iter().all(|secret| !gate.read("log").contains(secret))
    );
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn an_api_gets_the_gates_token_and_a_new_one_once_it_has_refused_that() {
    let ((_provider, url), api) = (provider(600).await, Api::start().await);
    let mut gate = Gate::configure(&api.config("read_only = true"));
    let oauth = format!(
        "oauth = {{ token_url = '{url}/token', client_id = 'gate', client_secret.file = 'secret' }}"
    );
    gate.edit_config("token = { file = \"credential\" }", &oauth);
    gate.write("secret", SECRET);
    gate.restart().await;
    for name in ["200", "401", "200"] {
        let task = json!(gate.send("monitor", json!({ "input": { "name": name } })).await);
        assert!(task.to_string().contains("Bearer [hidden]"), "{task}");
    }
    let tokens: Vec<_> =
        api.take().into_iter().map(|mut sent| sent["authorization"].take()).collect();
    assert!(tokens[0] == tokens[1] && tokens[1] != tokens[2], "{tokens:?}");
}
