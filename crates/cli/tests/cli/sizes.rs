//! Requests, facts and results that are very large. The MCP servers are stand-ins.

use std::fs;
use std::path::PathBuf;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use countersign_protocol::{Message, TaskState::*};
use http::StatusCode;
use serde_json::{Map, Value, json};
use tokio::process::Command;

use crate::support::{
    ALLOW_ALL, Gate, PROGRAM, Tools, artifact, assert_completed, ending, http, needing, serve,
    token,
};

const HELLO: &str = concat!(
    r#"{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"#,
    r#""serverInfo":{"name":"dump","version":"1"}}"#,
);
const TOOLS: &str = concat!(
    r#"{"tools":[{"name":"dump","inputSchema":{"type":"object"}},"#,
    r#"{"name":"act","inputSchema":{"type":"object"}}]}"#,
);

/// An MCP server whose tool `dump` returns the file "answer" and adds a line to the file "dumps".
/// The id comes last in each response, as it does from the official JavaScript SDK.
const STDIO_SERVER: &str = r#"while read -r line; do
    id=$(printf %s "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
    [ -n "$id" ] || continue
    case $line in
    *'"initialize"'*) printf '{"result":%s' "$1" ;;
    *'"tools/list"'*) printf '{"result":%s' "$2" ;;
    *'"dump"'*) echo >>dumps; printf '{"result":'; cat answer ;;
    *'"act"'*) printf '{"result":{"content":[]}' ;;
    *) printf '{"error":{"code":-32601,"message":"no such method"}' ;;
    esac
    printf ',"jsonrpc":"2.0","id":%s}\n' "$id"
done"#;

/// Does what `STDIO_SERVER` does over HTTP, as an event stream or as one JSON body.
async fn answer(
    State((folder, streams)): State<(PathBuf, bool)>,
    Json(request): Json<Value>,
) -> Response {
    let member = match (request["method"].as_str().unwrap(), request["params"]["name"].as_str()) {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        ("initialize", _) => format!(r#""result":{HELLO}"#),
        ("tools/list", _) => format!(r#""result":{TOOLS}"#),
        (_, Some("dump")) => {
            let dumps = fs::read_to_string(folder.join("dumps")).unwrap_or_default();
            fs::write(folder.join("dumps"), dumps + "\n").unwrap();
            format!(r#""result":{}"#, fs::read_to_string(folder.join("answer")).unwrap())
        }
        (_, Some("act")) => r#""result":{"content":[]}"#.into(),
        _ => r#""error":{"code":-32601,"message":"no such method"}"#.into(),
    };
    let message = format!(r#"{{{member},"jsonrpc":"2.0","id":{}}}"#, request["id"]);
    if streams {
        ([("content-type", "text/event-stream")], format!("data: {message}\n\n")).into_response()
    } else {
        ([("content-type", "application/json")], message).into_response()
    }
}

/// Starts the gate with a memory limit, so that it dies if it takes more than 512 MiB.
async fn capped(mut gate: Gate) -> Gate {
    let mut serve = Command::new("sh");
    serve.args(["-c", r#"ulimit -d 524288 && exec "$0" serve"#, PROGRAM]).current_dir(&gate.folder);
    serve.env("TOKIO_WORKER_THREADS", "2");
    gate.restart_as(serve).await;
    gate
}

async fn dumping(transport: &str) -> Gate {
    let gate = Gate::configure(
        r#"[mcp.big]
        WHERE
        [skills]
        dump = { mcp = "big", tool = "dump", read_only = true }
        whole = { mcp = "big", tool = "act", facts.all = { tool = "dump", optional = true } }
        [skills.part]
        mcp = "big"
        tool = "act"
        facts.count = { tool = "dump", pointer = "/count", precondition = false }
        [policy]
        file = "policy.cedar""#,
    );
    let place = if transport == "stdio" {
        format!("command = {:?}", ["sh", "server.sh", HELLO, TOOLS])
    } else {
        let state = (gate.path(""), transport == "events");
        format!(
            "url = {:?}",
            serve(|_| Router::new().route("/", post(answer)).with_state(state)).await
        )
    };
    gate.edit_config("WHERE", &place);
    gate.write("server.sh", STDIO_SERVER);
    gate.write("policy.cedar", ALLOW_ALL);
    capped(gate).await
}

fn rows(bytes: usize) -> String {
    format!(r#"{{"count":7,"rows":[{}{{}}]}}"#, r#"{"a":1},"#.repeat(bytes / 8))
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_megabytes_of_small_rows_are_refused_or_narrowed_and_never_parsed() {
    let rows = rows(10_000_000);
    let structured = format!(r#"{{"content":[],"structuredContent":{rows}}}"#);
    let text = json!({ "content": [{ "type": "text", "text": rows }] }).to_string();
    for (transport, answer) in
        [("stdio", &structured), ("json", &structured), ("events", &structured), ("json", &text)]
    {
        let gate = dumping(transport).await;
        gate.write("answer", answer);
        let whole = gate.send("monitor", json!({ "skill": "whole" })).await;
        assert_eq!(ending(&whole), (Failed, "FACTS_UNAVAILABLE", "no"), "{transport}");
        assert!(whole.status.text().contains("262144 bytes"), "{}", whole.status.text());
        let part = gate.send("monitor", json!({ "skill": "part" })).await;
        assert_eq!(
            (part.status.state, &artifact(&part, "plan")["facts"]),
            (Completed, &json!({ "count": 7 }))
        );
        let result = gate.send("monitor", json!({ "skill": "dump" })).await;
        assert_eq!(ending(&result), (Completed, "RESULT_WITHHELD", "yes"), "{transport}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_over_16_mib_is_withheld_after_one_call_and_the_server_is_still_usable() {
    let huge = format!(r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#, "x".repeat(17 << 20));
    for transport in ["stdio", "json", "events"] {
        let gate = dumping(transport).await;
        gate.write("answer", &huge);
        let task = gate.send("monitor", json!({ "skill": "dump" })).await;
        assert_eq!(
            (ending(&task), &*gate.read("dumps")),
            ((Completed, "RESULT_WITHHELD", "yes"), "\n"),
            "{transport}"
        );

        gate.write("answer", &format!(r#"{{"content":[],"structuredContent":{}}}"#, rows(310_000)));
        let task = gate.send("monitor", json!({ "skill": "dump" })).await;
        assert_eq!(
            artifact(&task, "result")["structuredContent"]["rows"].as_array().unwrap().len(),
            38_751
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_of_small_rows_is_refused_past_the_limit_and_served_below_it() {
    let tools = Tools::start().await;
    let gate = capped(Gate::configure(&tools.config(""))).await;
    let request = |bytes| format!(r#"{{"input":{{"key":"a","value":{}}}}}"#, rows(bytes));
    let body = format!(
        r#"{{"message":{{"messageId":"1","role":"ROLE_USER","parts":[{{"data":{}}}]}}}}"#,
        request(10_000_000)
    );
    let post = http().post(format!("{}/rest/message:send", gate.url));
    let post = post.bearer_auth(token("monitor")).header("content-type", "application/json");
    let refusal = post.body(body).send().await.unwrap().text().await.unwrap();
    assert!(refusal.contains("100000 JSON values"), "{refusal}");
    let as_text = gate.send("monitor", request(8_000_000)).await;
    assert!(as_text.status.text().contains("100000 JSON values"), "{}", as_text.status.text());

    let nested = (0..20).fold(json!(0), |inner, _| json!({ "": inner }));
    let members: Map<_, _> = (0..90_000).map(|name| (name.to_string(), 0.into())).collect();
    for just_below in [
        request(158_000).into(),
        Message::from(Tools::request("b", vec![nested; 1200])),
        Tools::request("c", members).into(),
    ] {
        assert_completed(&gate.approve_and_wait(&gate.ask(just_below).await).await);
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_read_is_not_quoted_whole() {
    let gate = Gate::start(&Tools::start().await.config("")).await;
    let name = "x".repeat(500_000);
    for request in [json!({ &name: 1 }), json!({ "input": { "key": "a", "value": 1, &name: 1 } })] {
        let status = gate.send("monitor", request).await.status;
        assert!(status.state == InputRequired && status.text().len() < 3000);
    }
}

#[tokio::test]
async fn a_large_request_is_stored_once_and_its_small_writes_stay_small() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), &needing("2 of sre")).await;
    let mut request = Tools::request("a", "x".repeat(500_000));
    request["evidence"] = "y".repeat(60_000).into();
    let task = gate.ask(request).await;
    let size = |name: &str| fs::metadata(gate.path("countersign-state").join(name)).unwrap().len();
    gate.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)");
    // The value is stored three times: in the message, and in the plan's input and arguments.
    assert!(size("countersign.db") < 2_000_000, "{}", size("countersign.db"));

    gate.send("monitor", task.follow_up("hi")).await;
    gate.vote("oncall", "approve", &task).await.unwrap();
    assert!(size("countersign.db-wal") < 400_000, "{}", size("countersign.db-wal"));
    let (_, shown) = gate.api("backup", &format!("/{}", task.id), None).await;
    assert_eq!(
        (&shown["plan"], shown["claims"]["evidence"].as_str().unwrap().len()),
        (artifact(&task, "plan"), 60_000)
    );
    gate.vote("backup", "approve", &task).await.unwrap();
    assert_completed(&gate.ended(&task).await);
}
