//! `countersign check`, against our own agents and against one with planted faults.

use std::io;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use countersign_engine::{Agent, Outcome, Turn};
use countersign_server::Server;
use countersign_store::Sqlite;
use countersign_trust::Identity;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::support::{Gate, PROGRAM, Tools, run};

/// Each fault, and the check that must find it.
const FAULTS: [(&str, &str); 14] = [
    ("no card", "discovery"),
    ("card without skills", "discovery"),
    ("edited card", "signature"),
    ("send returns early", "send"),
    ("get forgets the state", "status"),
    ("artifact without an id", "artifacts"),
    ("stream closes early", "streaming"),
    ("stream stays open", "streaming"),
    ("cancel has the wrong error", "cancel"),
    ("unknown task has the wrong error", "errors"),
    ("repeats run again", "deduplication"),
    ("anyone gets in", "authentication"),
    ("any version gets in", "versions"),
    ("bindings differ", "agreement"),
];

async fn plant(State(fault): State<&'static str>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let mut body = to_bytes(body, usize::MAX).await.unwrap();
    let asked = format!("{} {}", head.uri, String::from_utf8_lossy(&body));
    match fault {
        "anyone gets in" => {
            drop(head.headers.insert("authorization", "Bearer secret".parse().unwrap()))
        }
        "repeats run again" => {
            let fresh = format!("\"messageId\":\"{}", countersign_protocol::new_id());
            body = String::from_utf8_lossy(&body).replace("\"messageId\":\"", &fresh).into();
            head.headers.remove("content-length");
        }
        "any version gets in" => drop(head.headers.remove("a2a-version")),
        _ => {}
    }
    let (mut head, body) = next.run(Request::from_parts(head, body.into())).await.into_parts();
    head.headers.remove("content-length");
    let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let is = |words| asked.contains(words);
    let text = match fault {
        "no card" if is("agent-card") => "<html>".into(),
        "card without skills" => {
            text.replace("\"skills\"", "\"talents\"").replace("\"signatures\"", "\"seals\"")
        }
        "answer is lost" if is("\"lose\"") => String::new(),
        "edited card" => text.replace("Echoes", "Steals"),
        "send returns early" if is("SendMessage") => {
            text.replace("STATE_COMPLETED", "STATE_WORKING")
        }
        "get forgets the state" if is("GetTask") => text.replace("STATE_COMPLETED", "STATE_FAILED"),
        "artifact without an id" => {
            text.replace("\"artifactId\":\"result\"", "\"artifactId\":\"\"")
        }
        "stream closes early" if is("SendStreaming") => {
            text.split_inclusive("\n\n").take(2).collect()
        }
        "stream stays open" if is("SendStreaming") => {
            return Response::from_parts(
                head,
                Body::from_stream(
                    stream::iter([Ok::<_, io::Error>(text)]).chain(stream::pending()),
                ),
            );
        }
        "cancel has the wrong error" => text.replace("TASK_NOT_CANCELABLE", "INTERNAL"),
        "unknown task has the wrong error" => text.replace("TASK_NOT_FOUND", "INVALID_PARAMS"),
        "bindings differ" if is("/rest/tasks/") => text.replace("ping", "pong"),
        _ => text,
    };
    Response::from_parts(head, text.into())
}

/// Runs `countersign check`. Returns its exit code and the names of the checks that had `result`.
async fn check(url: &str, arguments: &[&str], result: &str) -> (i32, Vec<String>) {
    let ran =
        run(Command::new(PROGRAM).args(["check", "-o", "json", "-a", url]).args(arguments), "")
            .await;
    assert!(ran.stderr.contains("real messages"));
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert!(findings.iter().all(|finding| finding["section"].is_string()));
    let named = |finding: &Value| finding["check"].as_str().unwrap().to_owned();
    (ran.code, findings.iter().filter(|finding| finding["result"] == result).map(named).collect())
}

fn echo(folder: &TempDir) -> Server {
    let agent = Agent::new("echo", "Echoes", async |turn: Turn| Ok(Outcome::complete(turn.text())));
    Server::new(agent, Sqlite::open(folder.path().join("tasks.db")).unwrap())
        .bearer("secret", Identity::new("tester"))
}

#[tokio::test]
async fn our_own_agents_pass_on_every_interface() {
    let folder = TempDir::new().unwrap();
    let server = echo(&folder).bind("127.0.0.1:0").await.unwrap();
    let (code, passed) = check(server.url(), &["--bearer", "secret"], "pass").await;
    // There are three checks of the card, ten on each of four interfaces, and one that the
    // interfaces agree. The 0.3 interface has no check of versions.
    assert_eq!((code, passed.len()), (0, 3 + 10 * 4 - 1 + 1), "{passed:?}");

    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let probe = Tools::request("a", 1).to_string();
    assert_eq!(
        check(&gate.url, &["--bearer", "token-of-monitor", "--data", &probe], "fail").await,
        (0, vec![])
    );
    assert_eq!(gate.api("oncall", "", None).await.1["approvals"], json!([]));
}

#[tokio::test]
async fn an_agent_that_runs_a_repeat_again_gets_a_warning_and_no_advice_to_resend() {
    for deduplicates in [true, false] {
        let folder = TempDir::new().unwrap();
        let agent = Agent::new("idle", "Does nothing", async |_: Turn| Ok(Outcome::done()));
        let agent = if deduplicates { agent } else { agent.without_deduplication() };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Server::new(agent, Sqlite::open(folder.path().join("tasks.db")).unwrap());
        let (_, router) = server.public_url(&url).start().await.unwrap();
        let router = router.layer(from_fn_with_state("answer is lost", plant));
        tokio::spawn(axum::serve(listener, router).into_future());

        let arguments = ["--transport", "jsonrpc", "--a2a-version", "1.0"];
        let (code, warned) = check(&url, &arguments, "warn").await;
        assert_eq!((code, warned.contains(&"deduplication".into())), (0, !deduplicates));
        let lost =
            run(Command::new(PROGRAM).args(["send", "-a", &url, "--text", "lose"]), "").await;
        assert_eq!(lost.stderr.contains("send it again"), deduplicates, "{}", lost.stderr);
        assert_eq!(lost.stderr.contains("may run twice"), !deduplicates, "{}", lost.stderr);
    }
}

#[tokio::test]
async fn each_planted_fault_is_found_by_its_own_check() {
    let trials = FAULTS.map(async |(fault, expected)| {
        let (folder, listener) =
            (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (_, router) = echo(&folder).public_url(&url).start().await.unwrap();
        tokio::spawn(
            axum::serve(listener, router.layer(from_fn_with_state(fault, plant))).into_future(),
        );
        let arguments = [
            "--bearer",
            "secret",
            "--text",
            "ping",
            "--transport",
            "jsonrpc",
            "--transport",
            "rest",
            "--a2a-version",
            "1.0",
        ];
        let (code, failed) = check(&url, &arguments, "fail").await;
        assert_eq!(
            (code, failed.first().map(String::as_str)),
            (1, Some(expected)),
            "{fault}: {failed:?}"
        );
    });
    join_all(trials).await;
}
