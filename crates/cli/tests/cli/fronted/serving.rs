//! An agent's card and bindings at the gate, and the commands that set it up.

use countersign_protocol::CARD_PATH;

use super::*;
use crate::init::NewUser;
use crate::support::{Receiver, Tools, http};

async fn card(gate: &Gate) -> Value {
    http().get(format!("{}{PATH}{CARD_PATH}", gate.url)).send().await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn the_card_has_the_agents_skills_and_the_gates_addresses_security_and_signature() {
    let (gate, puppet) = start().await;
    assert!(client(&gate, "monitor").await.card().signature().is_some());
    let card = card(&gate).await;
    assert_eq!(
        [&card["name"], &card["version"], &card["skills"][0]["id"]],
        ["Billing Desk", "7", "refund"]
    );
    assert_eq!(card["skills"][0]["security"], json!([{ "bearer": ["skill:billing"] }]));
    let interface = |path, binding, version| {
        let url = format!("{}{PATH}{path}", gate.url);
        json!({ "url": url, "protocolBinding": binding, "protocolVersion": version })
    };
    let expected = ["1.0", "0.3"].map(|version| {
        [interface("", "JSONRPC", version), interface("/rest", "HTTP+JSON", version)]
    });
    assert_eq!(card["supportedInterfaces"], json!(expected.concat()));
    assert!(
        !card.to_string().contains(&puppet.url[7..]) && !card.to_string().contains("localhost")
    );

    let address = format!("{}{PATH}", gate.url);
    let check = ["check", "-a", &address, "--bearer", "token-of-monitor", "--text", "done"];
    let checked = gate.operate(&check).await;
    assert_eq!(checked.code, 0, "{}", checked.stdout);
}

#[tokio::test]
async fn the_gate_starts_while_the_agent_is_down_with_the_card_that_it_last_saw() {
    let puppet = Puppet::start().await;
    let mut gate = configure(&puppet, "", ALLOW_ALL);
    let description =
        async |gate: &Gate| card(gate).await["description"].as_str().unwrap().to_owned();
    let mut last_seen = "This agent has not sent its card yet".to_owned();
    for next in ["Refunds", "Refunds and credits"] {
        puppet.lock().is_down = true;
        gate.restart().await;
        assert_eq!(description(&gate).await, last_seen);
        assert_eq!(gate.operate(&["doctor"]).await.code, 1);
        last_seen = format!("{next} at http://[hidden]");
        puppet.lock().description = next;
        puppet.lock().is_down = false;
        eventually("the card follows", async || description(&gate).await == last_seen).await;
        assert_eq!(send(&gate, "monitor", "done").await.status.state, TaskState::Completed);
    }
    assert_eq!(gate.operate(&["doctor"]).await.code, 0);
    gate.write("credential", "another-credential");
    let doctor = gate.operate(&["doctor"]).await;
    assert!(doctor.code == 1 && doctor.stdout.contains("UNAUTHENTICATED"), "{}", doctor.stdout);
}

/// The bodies are as `a2a.proto` of 0.3.0 has them. `real::agents` runs the official client.
#[tokio::test]
async fn a_caller_on_the_http_binding_of_0_3_sends_gets_pushes_and_cancels() {
    let (gate, puppet) =
        start_with("[push]\nallow_networks = ['127.0.0.0/8']\nallow_http = true", ALLOW_ALL).await;
    let receiver = Receiver::start().await;
    let call = async |path: &str, body: Option<Value>| {
        let url = format!("{}{PATH}/rest/v1/{path}", gate.url);
        let request = body.map_or(http().get(&url), |body| http().post(&url).json(&body));
        let response = request.bearer_auth(token("monitor")).send().await.unwrap();
        response.error_for_status().unwrap().json::<Value>().await.unwrap()
    };
    let content = json!([
        { "text": "Refund it" },
        { "file": { "fileWithBytes": "AP8A", "name": "scan.png", "mimeType": "image/png" } },
        { "data": { "data": { "order": 7 } } },
    ]);
    let message = json!({ "messageId": "m", "role": "ROLE_USER", "content": content });
    let configuration = json!({ "pushNotification": { "url": receiver.url } });
    let sent =
        call("message:send", Some(json!({ "message": message, "configuration": configuration })))
            .await;
    let id = sent["task"]["id"].as_str().unwrap();
    assert_eq!(sent["task"]["history"][0]["content"], content);
    let file = json!({ "raw": "AP8A", "filename": "scan.png", "mediaType": "image/png" });
    let parts = json!([{ "text": "Refund it" }, file, { "data": { "order": 7 } }]);
    assert_eq!(puppet.message(1).await["message"]["parts"], parts);

    let configs = call(&format!("tasks/{id}/pushNotificationConfigs"), None).await;
    assert_eq!(configs["configs"][0]["name"], format!("tasks/{id}/pushNotificationConfigs/{id}"));
    call(&format!("tasks/{id}:cancel"), Some(json!({ "name": format!("tasks/{id}") }))).await;
    let is_pushed =
        async || receiver.bodies().iter().any(|task| task["status"]["state"] == "canceled");
    eventually("the end is pushed", is_pushed).await;
    assert_eq!(call("tasks", None).await[0]["status"]["state"], "TASK_STATE_CANCELLED");
    assert_eq!(call("card", None).await["name"], "Billing Desk");
}

#[tokio::test]
async fn an_agents_name_cannot_be_a_skills_a_backends_or_part_of_a_path() {
    let (puppet, tools) = (Puppet::start().await, Tools::start().await);
    for (name, problem) in [
        ("kv", "has the name \"kv\" too"),
        ("'..'", "name"),
        ("'a/b'", "name"),
        ("'kv.set'", "too"),
    ] {
        let gate = configure(&puppet, &tools.config(""), ALLOW_ALL);
        gate.edit_config("[agents.billing]", &format!("[agents.{name}]"));
        let ran = gate.operate(&["serve"]).await;
        assert!(ran.code != 0 && ran.stderr.contains(problem), "{name}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn init_puts_an_agent_behind_a_gate_in_the_commands_that_it_prints() {
    let (puppet, mut user) = (Puppet::start().await, NewUser::new(&[]));
    let refused = user.try_line(&format!("countersign init agent {}", puppet.url)).await;
    assert!(refused.code == 3 && refused.stderr.contains("credential"), "{}", refused.stderr);

    user.env.push(("BILLING_TOKEN", CREDENTIAL.into()));
    user.init(&format!("agent {} --token-env BILLING_TOKEN", &puppet.url[7..])).await;
    assert!(user.command(" send ").contains("/agents/billing-desk"));
    user.type_in("countersign doctor").await;
    let _gate = user.start_gate().await;
    let id = user.ask(str::to_owned).await;
    assert_eq!(puppet.lock().received.len(), 0);
    user.approve(&id).await;
    assert_eq!(puppet.message(1).await["message"]["parts"], text("Hello"));
}
