//! Providers, persons, API keys and limits by caller. The identity provider is a stand-in.

use countersign_client::Client;
use countersign_protocol::{ErrorKind, ListTasksRequest, Message, TaskState};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    Gate, PROGRAM, Provider, Tools, assert_completed, digest, eventually, http, needing, run,
    token, with_timeout,
};

async fn inbox_status(gate: &Gate, token: &str) -> u16 {
    http()
        .get(format!("{}/api/approvals", gate.url))
        .bearer_auth(token)
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test]
async fn with_the_provider_down_cached_keys_work_and_unknown_ones_fail_until_it_is_back() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let gate = Gate::start(&format!(
        "{}{}[limits]\nmax_failed_logins_per_minute = 100000",
        tools.config(""),
        provider.config()
    ))
    .await;
    assert_eq!(inbox_status(&gate, &provider.token("first", json!({}))).await, 200);
    provider.set_down(true);
    let by_old_key = provider.token("second", json!({}));
    provider.rotate();
    let by_new_key = provider.token("third", json!({}));
    eventually("the gate has tried the provider", async || {
        assert_ne!(inbox_status(&gate, &by_new_key).await, 200);
        gate.read("log").contains("502")
    })
    .await;
    assert_eq!(inbox_status(&gate, &by_old_key).await, 200);
    provider.set_down(false);
    eventually("the new key is taken up", async || inbox_status(&gate, &by_new_key).await == 200)
        .await;
}

#[tokio::test]
async fn one_person_behind_several_identities_fills_one_seat_and_never_on_their_own_request() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let mut gate = Gate::configure(&format!(
        "{}{}person_claim = \"email\"\n\
         grants.sre = [\"approve\"]\n\
         [policy]\n\
         file = \"policy.cedar\"",
        tools.config(""),
        provider.config()
    ));
    gate.write("policy.cedar", &needing("2 of sre"));
    gate.add_to_identity("monitor", "person = \"owner@example.com\"");
    gate.add_to_identity("oncall", "person = \"oncall@example.com\"");
    gate.restart().await;
    let task = gate.ask(Tools::request("a", 1)).await;
    let approve = async |email: &str| {
        let token = provider.token(
            &email.to_lowercase(),
            json!({ "email": email, "groups": ["sre"], "scope": "" }),
        );
        let arguments = [
            "approvals",
            "approve",
            &task.id,
            "--digest",
            digest(&task),
            "-a",
            &gate.url,
            "--bearer",
            &token,
            "-o",
            "json",
        ];
        gate.operate(&arguments).await.json()["error"]["code"].clone()
    };
    assert_eq!(approve("Owner@example.com").await, "COUNTERSIGN_OWN_REQUEST");
    gate.vote("oncall", "approve", &task).await.unwrap();
    assert_eq!(approve("oncall@example.com").await, "COUNTERSIGN_ALREADY_VOTED");
    assert!(tools.calls().is_empty());
    assert_eq!(approve("second@example.com").await, json!(null));
    assert_completed(&gate.ended(&task).await);
    assert_eq!(tools.calls()[0]["authorization"], json!(null), "a caller's token reached the tool");
}

#[tokio::test]
async fn an_owner_who_is_named_by_subject_is_still_the_owner_with_an_oid() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let mut gate = Gate::configure(&format!("{}{}", tools.config(""), provider.config()));
    gate.add_to_identity("monitor", &format!("person = '{}#7'", provider.url));
    gate.restart().await;
    let task = gate.ask(Tools::request("a", 1)).await;
    for (subject, status) in [("7", 403), ("8", 200)] {
        let oid = format!("aaaaaaaa-0000-1111-2222-bbbbbbbbbbb{subject}");
        let vote = http().post(format!("{}/api/approvals/{}/decision", gate.url, task.id));
        let vote = vote.bearer_auth(provider.token(subject, json!({ "oid": oid })));
        let vote = vote.json(&json!({ "decision": "approve", "digest": digest(&task) }));
        assert_eq!(vote.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let gate = Gate::start(&format!("{}{}", tools.config(""), provider.config())).await;
    let lasting = gate.client_with(&provider.token("bot", json!({}))).await;
    let task =
        lasting.send(Message::from(Tools::request("a", 1))).await.unwrap().into_task().unwrap();
    let brief =
        gate.client_with(&provider.token("bot", json!({ "exp": Provider::in_seconds(5) }))).await;
    let ended = with_timeout(brief.subscribe(&task.id).await.unwrap().finish()).await;
    assert_eq!(ended.unwrap_err().kind(), Some(ErrorKind::Unauthenticated));
}

#[tokio::test]
async fn the_card_names_its_schemes_and_shows_an_unlisted_skill_only_to_those_who_may_use_it() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let hidden = "[skills.\"kv.wipe\"]\n\
                  mcp = \"kv\"\n\
                  tool = \"wipe\"\n\
                  listed = false\n\
                  [identities.script]\n\
                  api_key = { file = \"key\" }\n\
                  scopes = [\"skill:kv.wipe\"]\n";
    let mut gate = Gate::configure(&format!("{}{}", tools.config(hidden), provider.config()));
    gate.write("key", "the-key-of-the-script\r\n");
    gate.restart().await;
    let public = json!(gate.client("oncall").await.card().card());
    let schemes = public["securitySchemes"].to_string();
    assert!(
        ["httpAuthSecurityScheme", "apiKeySecurityScheme", &provider.url]
            .iter()
            .all(|scheme| schemes.contains(scheme)),
        "{schemes}"
    );
    assert!(
        !schemes.contains("mtls")
            && public["skills"][0]["securityRequirements"].to_string().contains("skill:kv.set")
    );
    assert!(!public.to_string().contains("wipe"));

    let skills = async |client: Client| {
        client
            .extended_card()
            .await
            .unwrap()
            .card()
            .skills
            .iter()
            .map(|skill| skill.id.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(skills(gate.client("monitor").await).await, ["kv.set", "kv.wipe"]);
    assert!(
        !json!(gate.client("oncall").await.extended_card().await.unwrap().card())
            .to_string()
            .contains("kv.")
    );
    let mut send = Command::new(PROGRAM);
    send.args([
        "send",
        "-a",
        &gate.url,
        "--api-key",
        "the-key-of-the-script",
        "--data",
        r#"{"skill": "kv.wipe", "input": {}}"#,
    ]);
    let ran = run(&mut send, "").await;
    assert!(ran.stdout.contains("auth-required"), "{}", ran.stderr);
}

#[tokio::test]
async fn another_callers_context_and_page_token_are_as_if_they_did_not_exist() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let (task, _) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await);
    let list = async |who, request: Value| {
        gate.client(who)
            .await
            .list_tasks(serde_json::from_value::<ListTasksRequest>(request).unwrap())
            .await
            .map_err(|error| error.to_string())
    };
    let page = list("monitor", json!({ "pageSize": 1 })).await.unwrap().next_page_token;
    assert_eq!(
        list("monitor", json!({ "pageSize": 1, "pageToken": page })).await.unwrap().tasks[0].id,
        task.id
    );
    assert_eq!(
        list("assistant", json!({ "pageToken": page })).await.unwrap_err(),
        list("assistant", json!({ "pageToken": "made-up" })).await.unwrap_err()
    );
    assert_eq!(
        list("assistant", json!({ "contextId": task.context_id })).await.unwrap().total_size,
        0
    );
}

#[tokio::test]
async fn limits_apply_by_caller_and_say_when_to_come_back() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(
        &tools.config("[limits]\nmax_open_tasks = 1\nmax_failed_logins_per_minute = 2"),
    )
    .await;
    let task = gate.ask(Tools::request("a", 1)).await;
    let send = async |token: &str| {
        let request = json!({
            "jsonrpc": "2.0",
            "id": 1,
            "method": "SendMessage",
            "params": { "message": Message::from(Tools::request("b", 1)) },
        });
        let response = http()
            .post(&gate.url)
            .header("a2a-version", "1.0")
            .bearer_auth(token)
            .json(&request)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.headers().contains_key("retry-after"))
    };
    assert_eq!(
        [send(&token("monitor")).await, send(&token("assistant")).await],
        [(429, true), (200, false)]
    );
    assert_eq!(
        gate.client("monitor").await.cancel(&task.id).await.unwrap().status.state,
        TaskState::Canceled
    );
    assert_eq!(
        [send("guess-1").await, send("guess-2").await, send("guess-3").await],
        [(401, false), (401, false), (429, true)]
    );
    assert_eq!(send(&token("monitor")).await, (200, false));

    gate.edit_config("max_open_tasks", "max_requests_per_second");
    gate.restart().await;
    eventually("the rate is limited", async || inbox_status(&gate, &token("oncall")).await == 429)
        .await;
    assert_eq!(inbox_status(&gate, &token("backup")).await, 200);
}
