//! How a tool becomes a skill, and how a message is read as a request.

use countersign_protocol::{
    ErrorKind, ListTasksRequest, Message, Part, TaskState::*, TraceContext,
};
use countersign_trust::digest;
use serde_json::{Value, json};

use crate::support::{Gate, Tools, artifact, assert_completed, ending, token};

const ALLOW: &str = "permit (principal, action, resource);";

#[tokio::test]
async fn the_card_shows_nothing_internal_and_fixed_arguments_cannot_be_overridden() {
    let tools = Tools::start().await;
    let skill = "description = \"Sets a flag\"\n\
                 describe.key = \"The flag\"\n\
                 fixed.cluster = \"eu-internal\"";
    let gate = Gate::with_policy(&tools.config(skill), ALLOW).await;
    let card = gate.client("monitor").await.card().served().to_string();
    for hidden in ["internal", "cluster", "wipe", &tools.url] {
        assert!(!card.contains(hidden), "{hidden} is in {card}");
    }
    for name in ["cluster", "Cluster", "tool"] {
        let mut request = Tools::request("a", 1);
        request["input"][name] = "us-internal".into();
        assert_eq!(gate.send("monitor", request).await.status.state, InputRequired, "{name}");
    }
    assert_eq!(gate.send("monitor", json!({ "skill": "wipe" })).await.status.state, InputRequired);
    assert_completed(&gate.send("monitor", Tools::request("a", 1)).await);
    let calls: Vec<_> = tools
        .calls()
        .iter()
        .map(|call| (call["name"].clone(), call["arguments"].clone()))
        .collect();
    assert_eq!(
        calls,
        [(json!("set"), json!({ "key": "a", "value": 1, "cluster": "eu-internal" }))]
    );
}

#[tokio::test]
async fn each_artifact_fits_the_published_schema_of_its_media_type() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let task = gate.approve_and_wait(&gate.ask(Tools::request("a", 1)).await).await;
    let card = gate.client("monitor").await.card();
    let schemas = card
        .card()
        .capabilities
        .extensions
        .iter()
        .find_map(|extension| extension.params.as_ref()?.get("schemas")?.as_array())
        .unwrap();
    assert_eq!(
        task.artifacts.iter().map(|artifact| &artifact.name).collect::<Vec<_>>(),
        ["plan", "result", "receipt"]
    );
    for artifact in &task.artifacts {
        let published = schemas
            .iter()
            .find(|schema| schema["mediaType"] == artifact.parts[0].media_type)
            .unwrap();
        jsonschema::validate(&published["schema"], artifact.data().unwrap()).unwrap();
        assert_eq!(
            artifact.metadata["inputDigest"],
            digest::of(&json!({ "key": "a", "value": 1 }))
        );
    }
    assert_eq!(artifact(&task, "result"), &json!({ "stored": "a" }));
}

#[tokio::test]
async fn a_request_is_read_alike_in_each_of_its_forms() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(
        &tools.config("[skills.\"kv.get\"]\nmcp = \"kv\"\ntool = \"get\""),
        ALLOW,
    )
    .await;
    let input = json!({ "key": "a", "value": "x", "ttl": 7.0 });
    let request = json!({ "skill": "kv.set", "input": input });
    let forms = [
        Message::from(request.clone()),
        Message::from(format!("\u{feff}{request:#}\r\n")),
        Message::from(json!({ "input": input })).with_metadata("skillId", "kv.set"),
        Part::data(input)
            .with_media_type("application/vnd.countersign.kv.set.input.v1+json")
            .into(),
    ];
    for form in forms {
        assert_completed(&gate.send("monitor", form).await);
        assert_eq!(
            tools.calls().pop().unwrap()["arguments"].to_string(),
            r#"{"key":"a","value":"x","ttl":7}"#
        );
    }
}

#[tokio::test]
async fn an_unusable_request_is_told_what_is_wrong_and_can_be_corrected() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let mut task = gate.send("monitor", "please set a to 1").await;
    for (request, complaint) in [
        (json!({ "input": { "key": "a" } }), "\"value\" is a required property"),
        (json!({ "input": { "key": 5, "value": 1 } }), "at input/key"),
        (json!({ "key": "a", "value": 1 }), "unknown field `key`"),
        (json!(["kv.set"]), "a JSON object"),
        (Tools::request("a", 9_007_199_254_740_993_u64), "2^53"),
        (Tools::request("a", "x".repeat(2 << 20)), "larger than the limit"),
    ] {
        assert_eq!(ending(&task), (InputRequired, "INVALID_INPUT", ""));
        task = gate.send("monitor", task.follow_up(request)).await;
        assert!(task.status.text().contains(complaint), "{}", task.status.text());
    }
    let example: Value = task.status.message.as_ref().unwrap().metadata["example"].clone();
    assert_eq!(gate.ask(task.follow_up(example)).await.id, task.id);
}

#[tokio::test]
async fn a_caller_without_the_scope_gets_403_and_no_task() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(
        &tools.config("[skills.\"kv.get\"]\nmcp = \"kv\"\ntool = \"get\"\nread_only = true"),
    );
    gate.edit_config("[\"skill:*\"]", "[\"skill:kv.get\"]");
    gate.restart().await;
    let http = countersign_trust::http::builder().build().unwrap();
    for (identity, status, code) in
        [("monitor", 403, -31403), ("oncall", 403, -31403), ("nobody", 401, -31401)]
    {
        let call = json!({
            "jsonrpc": "2.0",
            "id": 1,
            "method": "SendMessage",
            "params": { "message": Message::from(Tools::request("a", 1)) },
        });
        let response =
            http.post(&gate.url).bearer_auth(token(identity)).json(&call).send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers().contains_key("www-authenticate")),
            (status, true)
        );
        assert_eq!(response.json::<Value>().await.unwrap()["error"]["code"], code);
    }
    let client = gate.client("monitor").await;
    assert_eq!(client.list_tasks(ListTasksRequest::default()).await.unwrap().total_size, 0);

    // The scope is checked for a corrected request too.
    let unclear = gate.send("monitor", "hello").await;
    let refusal = client.send(unclear.follow_up(Tools::request("a", 1))).await.unwrap_err();
    assert_eq!(refusal.kind(), Some(ErrorKind::PermissionDenied));
    assert_completed(
        &gate.send("monitor", json!({ "skill": "kv.get", "input": { "key": "a" } })).await,
    );
}

#[tokio::test]
async fn a_tools_own_read_only_hint_does_not_spare_it_approval() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("[skills.wipe]\nmcp = \"kv\"\ntool = \"wipe\"")).await;
    gate.ask(json!({ "skill": "wipe" })).await;
    assert_eq!(tools.calls().len(), 0);
}

#[tokio::test]
async fn the_requesters_trace_reaches_the_tool_across_the_pause() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let client =
        gate.client("monitor").await.with_trace(TraceContext::parse(parent, None).as_ref());
    let task = client.send(Tools::request("a", 1)).await.unwrap().into_task().unwrap();
    assert_completed(&gate.approve_and_wait(&task).await);
    assert_eq!(tools.calls()[0]["_meta"]["traceparent"], parent);
}
