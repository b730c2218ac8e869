//! What our server sends on the wire, read with a plain HTTP client.

use countersign_a2a::{AgentExtension, Identity, Message, Server, Sqlite};
use serde_json::{Value, json};

use crate::support::{Fixture, Probe, agent, http, send};

async fn rpc(server: &Fixture, headers: &[(&str, &str)], body: impl ToString) -> Value {
    let request = http().post(&server.url).header("content-type", "application/json");
    let response = headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(body.to_string())
        .send()
        .await
        .unwrap();
    assert_eq!(response.status(), 200);
    response.json().await.unwrap()
}

fn call(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": "r1", "method": method, "params": params })
}

fn legacy_send() -> Value {
    let message = json!({
        "kind": "message",
        "messageId": Message::from("").message_id,
        "role": "user",
        "parts": [{ "kind": "text", "text": "hi" }],
    });
    call("message/send", json!({ "message": message, "configuration": {} }))
}

#[tokio::test]
async fn each_malformed_request_gets_its_json_rpc_error_with_error_info() {
    let server = Fixture::new().await;
    for (body, code, id) in [
        ("{".to_owned(), -32700, Value::Null),
        ("[]".into(), -32600, Value::Null),
        (r#"["2.0", 1, "GetTask", {}]"#.into(), -32600, Value::Null),
        (r#"{"jsonrpc":"1.0","id":4,"method":"GetTask"}"#.into(), -32600, json!(4)),
        (r#"{"jsonrpc":"2.0","id":{},"method":"GetTask"}"#.into(), -32600, Value::Null),
        (call("Dance", json!({})).to_string(), -32601, json!("r1")),
        (call("GetTask", json!(["t"])).to_string(), -32602, json!("r1")),
        (
            call("SendMessage", json!({ "message": { "parts": [{ "text": "a", "url": "b" }] } }))
                .to_string(),
            -32602,
            json!("r1"),
        ),
    ] {
        let answer = rpc(&server, &[], &body).await;
        assert_eq!(
            (&answer["error"]["code"], &answer["id"], answer.get("result")),
            (&json!(code), &id, None),
            "{body}"
        );
        assert_eq!(answer["error"]["data"][0]["@type"], "type.googleapis.com/google.rpc.ErrorInfo");
    }
    let plain = http()
        .post(&server.url)
        .header("content-type", "text/plain")
        .body("{")
        .send()
        .await
        .unwrap();
    assert_eq!(plain.json::<Value>().await.unwrap()["error"]["code"], -32005);
}

#[tokio::test]
async fn no_version_means_0_3_except_for_a_1_0_method_unless_the_server_is_strict() {
    let mut server = Fixture::new().await;
    let current = call("ListTasks", json!({}));
    let answer = rpc(&server, &[], legacy_send()).await;
    assert_eq!(
        (&answer["result"]["kind"], &answer["result"]["status"]["state"], answer.get("error")),
        (&json!("task"), &json!("completed"), None)
    );
    assert_eq!(rpc(&server, &[], &current).await["result"]["nextPageToken"], "");
    assert_eq!(
        rpc(&server, &[("a2a-version", "1.0")], legacy_send()).await["error"]["code"],
        -32601
    );
    assert_eq!(rpc(&server, &[("a2a-version", "7.0")], &current).await["error"]["code"], -32009);

    server.reconfigure(|agent, store| Server::new(agent, store).strict_versions()).await;
    assert_eq!(rpc(&server, &[], &current).await["error"]["code"], -32009);
    for (query, status) in [("", 400), ("?A2A-Version=1.0", 200)] {
        assert_eq!(
            http().get(format!("{}/rest/tasks{query}", server.url)).send().await.unwrap().status(),
            status
        );
    }
}

#[tokio::test]
async fn a_0_3_caller_asks_for_an_extension_under_its_own_header_and_is_told_that_it_is_active() {
    let server = Fixture::with(|agent, store| {
        Server::new(agent.extension(AgentExtension::new("urn:test", "").required()), store)
    })
    .await;
    assert_eq!(rpc(&server, &[], call("ListTasks", json!({}))).await["error"]["code"], -32008);
    let response = http()
        .post(&server.url)
        .header("x-a2a-extensions", "urn:other, urn:test")
        .json(&legacy_send())
        .send()
        .await
        .unwrap();
    assert_eq!(response.headers()["x-a2a-extensions"], "urn:test");
    assert_eq!(response.json::<Value>().await.unwrap()["result"]["status"]["state"], "completed");
}

#[tokio::test]
async fn rest_answers_in_the_media_type_that_was_named_and_with_1_0_1s_statuses() {
    let server = Fixture::new().await;
    let done = send(&server.any_client().await, "x").await.id;
    let rest = format!("{}/rest", server.url);
    for (accept, expected) in
        [("*/*", "application/json"), ("application/a2a+json", "application/a2a+json")]
    {
        let response = http()
            .get(format!("{rest}/tasks/{done}"))
            .header("accept", accept)
            .send()
            .await
            .unwrap();
        assert_eq!(response.headers()["content-type"], expected);
    }
    for (method, path, status, reason) in [
        ("POST", format!("tasks/{done}:cancel"), 400, "TASK_NOT_CANCELABLE"),
        ("GET", "tasks/missing".into(), 404, "TASK_NOT_FOUND"),
        ("GET", "tasks?pageSize=many".into(), 400, "INVALID_PARAMS"),
        ("PUT", "tasks".into(), 404, "METHOD_NOT_FOUND"),
    ] {
        let response =
            http().request(method.parse().unwrap(), format!("{rest}/{path}")).send().await.unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(
            response.json::<Value>().await.unwrap()["error"]["details"][0]["reason"],
            reason
        );
    }
    let deleted = http()
        .delete(format!("{rest}/tasks/{done}/pushNotificationConfigs/w"))
        .send()
        .await
        .unwrap();
    assert_eq!((deleted.status().as_u16(), &*deleted.text().await.unwrap()), (200, "{}"));
}

#[tokio::test]
async fn the_card_has_0_3s_members_unless_1_0_is_asked_for_and_is_cached_by_etag() {
    let server =
        Fixture::with(|agent, store| Server::new(agent, store).bearer("t", Identity::new("ann")))
            .await;
    let get = || http().get(format!("{}/.well-known/agent-card.json", server.url));
    let response = get().send().await.unwrap();
    assert_eq!(
        get().header("if-none-match", &response.headers()["etag"]).send().await.unwrap().status(),
        304
    );
    let combined: Value = response.json().await.unwrap();
    assert_eq!(
        combined["securitySchemes"]["bearer"],
        json!({
            "httpAuthSecurityScheme": { "scheme": "Bearer" },
            "type": "http",
            "scheme": "Bearer",
        })
    );
    assert_eq!(
        (&combined["security"], &combined["protocolVersion"]),
        (&json!([{ "bearer": [] }]), &json!("0.3.0"))
    );

    let pure: Value =
        get().header("a2a-version", "1.0").send().await.unwrap().json().await.unwrap();
    assert_eq!(
        (
            pure.get("url"),
            pure["skills"][0]["tags"].is_array(),
            pure["supportedInterfaces"].as_array().unwrap().len()
        ),
        (None, true, 4)
    );
}

#[tokio::test]
async fn behind_a_proxy_the_card_names_the_public_url_and_never_the_listening_address() {
    let folder = tempfile::tempdir().unwrap();
    let server =
        |file| Server::new(agent(&Probe::new()), Sqlite::open(folder.path().join(file)).unwrap());
    assert!(server("a.db").start().await.unwrap_err().to_string().contains("public_url"));

    let running = server("b.db")
        .public_url("https://agents.example.com:8443/tester")
        .bind("127.0.0.1:0")
        .await
        .unwrap();
    let request = http()
        .get(format!("http://{}/.well-known/agent-card.json", running.address()))
        .header("host", "evil.example");
    let card: Value = request.send().await.unwrap().json().await.unwrap();
    let urls: Vec<_> = card["supportedInterfaces"]
        .as_array()
        .unwrap()
        .iter()
        .map(|interface| &interface["url"])
        .collect();
    let base = "https://agents.example.com:8443/tester";
    assert_eq!(urls, [base, &format!("{base}/rest"), base]);
}
