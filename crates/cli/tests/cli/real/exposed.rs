//! The official MCP clients use real servers, directly and through `/mcp/NAME`.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{part, repository};
use crate::support::{ALLOW_ALL, Gate, NO_RATE_LIMIT, PROGRAM, run, token, with_timeout};

#[derive(Clone, Copy, Debug)]
enum Sdk {
    Python,
    JavaScript,
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Http,
    Stdio,
}

const CLIENTS: [(Sdk, Way); 4] = [
    (Sdk::Python, Way::Http),
    (Sdk::Python, Way::Stdio),
    (Sdk::JavaScript, Way::Http),
    (Sdk::JavaScript, Way::Stdio),
];

fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().into()
}

fn npm_server(name: &str) -> Vec<String> {
    let script = format!("js/node_modules/@modelcontextprotocol/server-{name}/dist/index.js");
    vec!["node".into(), text(part(&script))]
}

fn python(arguments: &[&str]) -> Vec<String> {
    let program = text(part("python-mcp/bin/python"));
    [&*program].iter().chain(arguments).map(|word| word.to_string()).collect()
}

fn client(sdk: Sdk, server: &[String], steps: &Value) -> Command {
    let words = match sdk {
        Sdk::Python => python(&[&text(repository("real-parts/python/steps.py"))]),
        Sdk::JavaScript => vec!["node".into(), text(part("js/steps.js"))],
    };
    let mut client = Command::new(&words[0]);
    client.args(&words[1..]).args(server).env("STEPS", steps.to_string());
    client.env("TOKEN", token("assistant")).kill_on_drop(true);
    client
}

/// What a client's settings name, in place of the server's own command.
fn through(gate: &Gate, way: Way) -> Vec<String> {
    let token = text(gate.path("assistant.token"));
    match way {
        Way::Http => vec![format!("{}/mcp/real", gate.url)],
        Way::Stdio => [PROGRAM, "mcp", "--server", "real", "-a", &gate.url, "--token-file", &token]
            .map(Into::into)
            .into(),
    }
}

fn outcomes(printed: &str) -> Vec<Value> {
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn take(sdk: Sdk, server: &[String], steps: &Value) -> Vec<Value> {
    let ran = run(&mut client(sdk, server, steps), "").await;
    assert_eq!(ran.code, 0, "{sdk:?} {server:?}\n{}{}", ran.stdout, ran.stderr);
    outcomes(&ran.stdout)
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({ "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
}

fn step(method: &str, params: Value) -> Value {
    json!({ "method": method, "params": params })
}

fn table(server: &[String], read_only: &[&str]) -> String {
    format!(
        "[mcp.real]\ncommand = {server:?}\nexpose = true\nread_only = {read_only:?}\n\
         relay = [\"sampling\", \"elicitation\"]\n{NO_RATE_LIMIT}"
    )
}

/// Has each client take the steps directly, and through a gate whose policy lets everything run.
/// The tools that are not `read_only` go the way of a task. `reset` puts the server's data back as
/// it was. Returns what the Python client got, as text.
async fn compare(server: &[String], read_only: &[&str], steps: Value, reset: impl Fn()) -> String {
    let greeting = [step("greeting", json!({})), step("tools/list", json!({}))];
    let steps: Value = greeting.into_iter().chain(steps.as_array().unwrap().clone()).collect();
    let mut direct = Vec::new();
    for sdk in [Sdk::Python, Sdk::JavaScript] {
        reset();
        let mut outcomes = take(sdk, server, &steps).await;
        // The Python client takes elicitation at a URL, which the gate does not relay. So the
        // everything server offers it one tool more.
        let tools = outcomes[1]["result"]["tools"].as_array_mut().unwrap();
        tools.retain(|tool| tool["name"] != "trigger-url-elicitation");
        direct.push(outcomes);
    }
    for (sdk, way) in CLIENTS {
        reset();
        let gate = Gate::with_policy(&table(server, read_only), ALLOW_ALL).await;
        let gated = take(sdk, &through(&gate, way), &steps).await;
        let expected = &direct[sdk as usize];
        assert_eq!(gated.len(), steps.as_array().unwrap().len());
        for (place, (gated, direct)) in gated.iter().zip(expected).enumerate() {
            assert_eq!(gated, direct, "{sdk:?} over {way:?}: {}", steps[place]);
        }
    }
    json!(direct[0]).to_string()
}

#[track_caller]
fn assert_has(said: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(said.contains(part), "no {part} in {said}"));
}

fn empty(folder: &Path) {
    fs::remove_dir_all(folder).unwrap();
    fs::create_dir(folder).unwrap();
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_filesystem_server_gives_equal_answers() {
    let site = tempfile::tempdir().unwrap();
    let at = |name| text(site.path().join(name));
    let server = [npm_server("filesystem"), vec![at("")]].concat();
    let edits = json!([{ "oldText": "Hello", "newText": "Grüße\u{2028}" }]);
    let steps = json!([
        call("write_file", json!({ "path": at("a.txt"), "content": "Hello" })),
        call("edit_file", json!({ "path": at("a.txt"), "edits": edits })),
        call("read_text_file", json!({ "path": at("a.txt") })),
        call("read_media_file", json!({ "path": at("dot.png") })),
        call("list_directory", json!({ "path": at("") })),
        call("read_text_file", json!({ "path": at("absent") })),
        call("move_file", json!({ "source": at("absent"), "destination": at("b") })),
    ]);
    let reset = || {
        empty(site.path());
        fs::write(at("dot.png"), b"\x89PNG\r\n").unwrap();
    };
    let said = compare(&server, &["read_*", "list_*"], steps, reset).await;
    assert_has(&said, &["Grüße", "iVBORw0K", "[FILE] a.txt", "ENOENT", "\"title\""]);
}

fn new_repository(folder: &Path) {
    empty(folder);
    let script =
        "git init -q -b main && echo one >a && git add a && git commit -qm First && echo two >a";
    let mut shell = std::process::Command::new("sh");
    for role in ["AUTHOR", "COMMITTER"] {
        let values =
            [("NAME", "Test"), ("EMAIL", "test@example.com"), ("DATE", "2026-01-01T00:00Z")];
        shell.envs(values.map(|(name, value)| (format!("GIT_{role}_{name}"), value)));
    }
    assert!(shell.args(["-c", script]).current_dir(folder).status().unwrap().success());
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_git_server_gives_equal_answers() {
    let folder = tempfile::tempdir().unwrap();
    let repo = text(&folder);
    let steps = json!([
        call("git_diff_unstaged", json!({ "repo_path": repo })),
        call("git_add", json!({ "repo_path": repo, "files": ["a"] })),
        call("git_create_branch", json!({ "repo_path": repo, "branch_name": "next" })),
        call("git_checkout", json!({ "repo_path": repo, "branch_name": "next" })),
        call("git_status", json!({ "repo_path": repo })),
        call("git_log", json!({ "repo_path": repo })),
        call("git_checkout", json!({ "repo_path": repo, "branch_name": "absent" })),
    ]);
    let server = python(&["-m", "mcp_server_git", "--repository", &repo]);
    let reads = ["git_status", "git_diff*", "git_log"];
    let said = compare(&server, &reads, steps, || new_repository(folder.path())).await;
    assert_has(&said, &["+two", "On branch next", "First", "absent"]);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_memory_server_gives_equal_answers() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("MEMORY_FILE_PATH={}", text(folder.path().join("memory.jsonl")));
    let server = [vec!["env".into(), file], npm_server("memory")].concat();
    let web = json!({ "name": "web", "entityType": "service", "observations": ["is slow"] });
    let unknown = json!([{ "entityName": "absent", "contents": ["x"] }]);
    let steps = json!([
        call("create_entities", json!({ "entities": [web] })),
        call("search_nodes", json!({ "query": "slow" })),
        call("add_observations", json!({ "observations": unknown })),
        call("delete_entities", json!({ "entityNames": ["web"] })),
        // The same call again is a new request.
        call("create_entities", json!({ "entities": [web] })),
        call("read_graph", json!({})),
    ]);
    let said =
        compare(&server, &["read_graph", "search_nodes"], steps, || empty(folder.path())).await;
    assert_has(&said, &["is slow", "structuredContent", "absent"]);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_everything_server_gives_equal_answers_as_reads_and_as_tasks() {
    let document = json!({ "uri": "demo://resource/static/document/features.md" });
    let department = json!({
        "ref": { "type": "ref/prompt", "name": "completable-prompt" },
        "argument": { "name": "department", "value": "E" },
    });
    let mut updates = call("toggle-subscriber-updates", json!({}));
    updates["expect"] = "notifications/resources/updated".into();
    let steps = json!([
        call("get-tiny-image", json!({})),
        call("get-annotated-message", json!({ "messageType": "error", "includeImage": true })),
        call("get-structured-content", json!({ "location": "Chicago" })),
        call("get-resource-links", json!({ "count": 2 })),
        call("trigger-long-running-operation", json!({ "duration": 1, "steps": 2 })),
        call("trigger-sampling-request", json!({ "prompt": "a riddle" })),
        call("trigger-elicitation-request", json!({})),
        step("resources/list", json!({})),
        step("resources/templates/list", json!({})),
        step("resources/read", document.clone()),
        step("prompts/list", json!({})),
        step("prompts/get", json!({ "name": "args-prompt", "arguments": { "city": "Oslo" } })),
        step("prompts/get", json!({ "name": "absent" })),
        step("completion/complete", department),
        step("watch", document),
        updates,
    ]);
    for read_only in [&["get-*", "trigger-*"][..], &[]] {
        // Their hints say that the `trigger-` tools change things, so they need exact names.
        let exact = ["trigger-sampling-request", "trigger-elicitation-request"];
        let read_only = [read_only, &exact[..read_only.len()]].concat();
        let said = compare(&npm_server("everything"), &read_only, steps.clone(), || ()).await;
        assert_has(
            &said,
            &["image/png", "\"progress\":[1", "sampled", "Ann", "Oslo", "Engineering"],
        );
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_stateless_server_asks_and_announces_to_clients_of_either_revision() {
    let server = python(&[&text(repository("real-parts/python/stateless_server.py"))]);
    let mut touch = call("touch", json!({}));
    touch["expect"] = "notifications/resources/updated".into();
    let note = json!({ "uri": "note://today" });
    let steps = json!([call("greet", json!({})), step("watch", note), touch]);
    for (read_only, (sdk, way)) in [&["*"][..], &[], &[], &["*"]].into_iter().zip(CLIENTS) {
        let gate = Gate::with_policy(&table(&server, read_only), ALLOW_ALL).await;
        let said = json!(take(sdk, &through(&gate, way), &steps).await).to_string();
        assert_has(&said, &["Hello, Ann", "touched", "\"progress\":[1"]);
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_write_waits_survives_kill_9_and_runs_once() {
    let site = tempfile::tempdir().unwrap();
    let (file, server) =
        (site.path().join("a"), [npm_server("filesystem"), vec![text(&site)]].concat());
    let mut gate = Gate::configure(&table(&server, &[]));
    gate.pin_port().await;
    // Each run of this edit would add a mark.
    let edits = json!([{ "oldText": "start", "newText": "start!" }]);
    let mut edit = call("edit_file", json!({ "path": file, "edits": edits }));
    edit["until"] = true.into();
    for (sdk, way) in CLIENTS {
        fs::write(&file, "start").unwrap();
        let mut client = client(sdk, &through(&gate, way), &json!([edit]));
        let client = client.stdout(Stdio::piped()).spawn().unwrap();
        let task_id = gate.waiting_request().await;
        gate.restart().await;
        assert_eq!(fs::read_to_string(&file).unwrap(), "start");
        gate.decide(&task_id, "approve").await;

        let printed = with_timeout(client.wait_with_output()).await.unwrap().stdout;
        let result = &outcomes(str::from_utf8(&printed).unwrap())[0]["result"];
        assert_has(result["content"][0]["text"].as_str().unwrap(), &["+start!"]);
        assert_eq!(fs::read_to_string(&file).unwrap(), "start!", "{sdk:?} over {way:?}");
    }
    assert_eq!(gate.audited("call").await.len(), CLIENTS.len());
}
