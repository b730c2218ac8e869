//! What an HTTP API is sent, and what its answers and failures mean.

use countersign_protocol::TaskState::*;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::api::Api;
use super::{CREDENTIAL, call, configure, start, start_with};
use crate::support::{
    ALLOW_ALL, NO_RATE_LIMIT, artifact, assert_completed, ending, free_port, needing,
};

#[tokio::test]
async fn the_plan_shows_the_request_that_is_sent_and_never_the_credential() {
    let api = Api::start().await;
    let more = "summary = 'Pay {amount} for {name}'\n\
                facts.before = { tool = 'look', arguments.name = 'a', pointer = '/line' }";
    let gate = start_with(&api.config(more), &needing("sre")).await;
    let task = gate.ask(json!({ "input": { "name": "a b?", "amount": 2.5 } })).await;
    let (plan, url) = (artifact(&task, "plan"), format!("{}/v1/things/a%20b%3F", api.url));
    assert_eq!(plan["call"], json!({ "method": "POST", "url": url, "body": { "amount": 2.5 } }));
    assert_eq!(plan["summary"], "Pay 2.5 for \"a b?\"");
    assert_eq!(plan["facts"]["before"], "GET /v1/things/a?page=1");
    let shown = gate.command("oncall", &["approvals", "show", &task.id], "").await.stdout;
    assert!(shown.contains(&format!("  POST {url}\n  body: {{\n    \"amount\": 2.5")), "{shown}");

    let done = gate.approve_and_wait(&task).await;
    let mut sent = json!({
        "line": "POST /v1/things/a%20b%3F",
        "body": { "amount": 2.5 },
        "type": "application/json",
        "key": task.id,
        "authorization": format!("Bearer {CREDENTIAL}"),
    });
    assert_eq!(api.take().pop().as_ref(), Some(&sent));
    sent["authorization"] = "Bearer [hidden]".into();
    assert_eq!(artifact(&done, "result"), &sent);
    assert!(!(json!(done).to_string() + &shown + &gate.read("log")).contains(CREDENTIAL));
}

#[tokio::test]
async fn each_status_says_whether_the_call_ran_and_no_redirect_is_followed() {
    let api = Api::start().await;
    let gate = start(&api.config(NO_RATE_LIMIT)).await;
    for (answers, expected) in [
        ("200 201 202 204", (Completed, "", "")),
        ("breaks floods", (Completed, "RESULT_WITHHELD", "yes")),
        ("301 308 401 403 407 408 421 425 429", (Failed, "TOOL_UNAVAILABLE", "no")),
        ("400 404 405 409 413 422", (Failed, "TOOL_ERROR", "yes")),
        ("300 302 303 304 307 500 502 503 504", (Failed, "OUTCOME_UNKNOWN", "unknown")),
    ] {
        for answer in answers.split(' ') {
            let task = call(&gate, "act", json!({ "name": answer })).await;
            assert_eq!((ending(&task), api.take().len()), (expected, 1), "{answer}");
            let text = task.status.text();
            assert!(expected.0 == Completed || text.contains(&format!("HTTP {answer}")), "{text}");
            assert!(!text.contains(CREDENTIAL), "{text}");
        }
    }
    let refused = call(&gate, "act", json!({ "name": "422" })).await;
    assert!(refused.status.text().contains("POST /v1/things/422"), "the body is left out");
}

#[tokio::test]
async fn a_failure_before_the_request_is_sent_did_not_run_and_any_later_one_is_unknown() {
    let api = Api::start().await;
    let closer = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let closes = format!("http://{}", closer.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = closer.accept().await {
            let _ = connection.read(&mut [0; 4096]).await;
        }
    });
    let never_accepts = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (not_run, unknown) =
        ((Failed, "TOOL_UNAVAILABLE", "no"), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    for (url, expected, words) in [
        (format!("http://127.0.0.1:{}", free_port()), not_run, "not available"),
        (api.url.replace("http:", "https:"), not_run, "not available"),
        (format!("https://{}", never_accepts.local_addr().unwrap()), not_run, "not available"),
        (closes, unknown, "broke"),
        (api.url.clone(), unknown, "3s (`timeout` in [skills.\"act\"]"),
    ] {
        let mut gate = configure(&api.config("timeout = '3s'").replace(&api.url, &url), ALLOW_ALL);
        let mut serve = gate.serve();
        serve.env("NO_PROXY", "127.0.0.1");
        gate.restart_as(serve).await;
        let task = call(&gate, "act", json!({ "name": "hangs" })).await;
        assert_eq!(ending(&task), expected, "{url}");
        assert!(task.status.text().contains(words), "{}", task.status.text());
    }
    assert_eq!(api.take().len(), 1);
}

#[tokio::test]
async fn a_retry_has_its_first_calls_key_and_another_request_has_another() {
    let api = Api::start().await;
    let gate = start(&api.config("idempotent = true")).await;
    let lost = call(&gate, "act", json!({ "name": "502" })).await;
    let next = call(&gate, "act", json!({ "name": "200" })).await;
    let keys: Vec<_> = api.take().into_iter().map(|mut request| request["key"].take()).collect();
    assert_eq!(keys, [&*lost.id, &*lost.id, &*lost.id, &*lost.id, &*next.id]);
}

#[tokio::test]
async fn a_secret_in_a_url_is_hidden_in_the_plan_and_where_the_api_echoes_it() {
    let api = Api::start().await;
    let tables = api.config("secret_arguments = ['name']");
    let tables = tables.replace(&format!("\"{}/v1\"", api.url), "{ file = 'url' }");
    let tables =
        tables.replace("token =", "# token =").replace("type = \"number\", default = 1", "");
    let mut gate = configure(&tables, ALLOW_ALL);
    let host = api.url.replace("//", "//marker-user:marker%2Bpassword@");
    gate.write("url", &format!("{host}/hooks/marker-path?key=marker%2Bkey\r\n"));
    gate.restart().await;
    // The API echoes the body, which has each part as a server might quote it.
    let parts = ["marker-user", "marker+password", "marker-path", "marker+key"];
    let task = call(&gate, "act", json!({ "name": "marker value", "amount": parts })).await;
    assert_completed(&task);
    let line = "POST /hooks/marker-path/things/marker%20value?key=marker%2Bkey";
    assert_eq!(api.take()[0]["line"], line);
    assert_eq!(artifact(&task, "result")["authorization"], "Basic [hidden]");
    assert_eq!(artifact(&task, "plan")["call"]["url"], "[hidden]/things/%5Bhidden%5D");
    assert!(!(json!(task).to_string() + &gate.read("log")).contains("marker"), "{task:?}");
}

#[tokio::test]
async fn a_missing_thing_makes_an_optional_fact_null_and_no_error_shows_a_private_one() {
    let api = Api::start().await;
    let fact = "facts.a = { tool = 'look', arguments.name = { argument = 'name' }, private = true, \
                optional = true }";
    let gate = start(&api.config(fact)).await;
    assert_eq!(ending(&call(&gate, "act", json!({ "name": "404" })).await).1, "TOOL_ERROR");
    assert_eq!(api.take().len(), 3, "two reads and the call");
    for status in ["403", "500"] {
        let task = call(&gate, "act", json!({ "name": status })).await;
        assert_eq!((ending(&task), api.take().len()), ((Failed, "TOOL_UNAVAILABLE", "no"), 1));
        assert!(!task.status.text().contains("/things"), "{}", task.status.text());
    }
}
