//! `countersign doctor`. The MCP server, Slack, the identity provider, Prometheus and the
//! Kubernetes tokens are stand-ins.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_protocol::Timestamp;
use serde_json::{Value, json};

use crate::support::{Gate, Mode, Monitor, Provider, Slack, Tools, serve};

async fn run_doctor(gate: &Gate) -> (i32, BTreeMap<String, String>) {
    run_doctor_on(gate, "countersign.toml").await
}

/// Runs `doctor` on a config file, and returns the exit code and each check's result. Asserts that
/// every failure says how to fix it.
async fn run_doctor_on(gate: &Gate, file: &str) -> (i32, BTreeMap<String, String>) {
    let ran = gate.operate(&["doctor", "-c", file, "-o", "json"]).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert!(
        findings.iter().all(|finding| finding["result"] != "fail" || finding["help"].is_string()),
        "{findings:?}"
    );
    (
        ran.code,
        findings
            .iter()
            .map(|finding| {
                (
                    text(&finding["check"]).split(" http").next().unwrap().into(),
                    text(&finding["result"]),
                )
            })
            .collect(),
    )
}

fn state(gate: &Gate) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files: Vec<_> = fs::read_dir(gate.path("countersign-state"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files.into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

#[tokio::test]
async fn a_sound_gate_passes_before_during_and_after_a_run_and_nothing_changes() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let mut gate = Gate::configure(&format!("{}{}", tools.config(""), provider.config()));
    assert_eq!((run_doctor(&gate).await.0, gate.path("countersign-state").exists()), (0, false));

    gate.pin_port().await;
    gate.ask(Tools::request("a", 1)).await;
    let (code, results) = run_doctor(&gate).await;
    assert_eq!(
        results.keys().collect::<Vec<_>>(),
        [
            "MCP server kv",
            "config",
            "identity provider",
            "keys",
            "persons",
            "public URL",
            "skill kv.set",
            "store"
        ]
    );
    // Nothing ties this provider's people to the config's identities.
    let is_sound = |(part, result): (&String, &String)| {
        result == if part == "persons" { "warn" } else { "pass" }
    };
    assert!(code == 0 && results.iter().all(is_sound), "{results:?}");

    gate.terminate().await.wait().await.unwrap();
    let before = state(&gate);
    assert_eq!(run_doctor(&gate).await.1["public URL"], "skip");
    assert!(state(&gate) == before && tools.calls().is_empty());
}

#[tokio::test]
async fn each_fault_is_found_and_none_hides_another() {
    let (tools, broken, provider) =
        (Tools::start().await, Tools::start().await, Provider::start().await);
    let second = format!(
        "[mcp.other]\nurl = {:?}\n[skills.second]\nmcp = \"other\"\ntool = \"set\"\n",
        broken.url
    );
    let mut gate = Gate::start(&format!("{}{second}{}", tools.config(""), provider.config())).await;
    let impostor = Gate::start(&tools.config("")).await;
    gate.kill().await;
    gate.edit_config("[agent]", &format!("[agent]\npublic_url = {:?}", impostor.url));
    gate.edit_config("tool = \"set\"", "tool = \"sett\"");
    provider.set_down(true);
    broken.set_mode(Mode::Down);
    let (code, results) = run_doctor(&gate).await;
    let failed: Vec<_> =
        results.iter().filter(|(_, result)| *result == "fail").map(|(check, _)| check).collect();
    assert_eq!(
        (code, failed),
        (
            1,
            ["MCP server other", "identity provider", "public URL", "skill kv.set"]
                .map(String::from)
                .iter()
                .collect()
        )
    );

    gate.write("countersign-state/master.key", &impostor.read("countersign-state/master.key"));
    assert_eq!(run_doctor(&gate).await.1["store and keys"], "fail");
}

#[tokio::test]
async fn each_of_slacks_tokens_is_tried_and_nothing_is_posted() {
    for wrong in ["app.token", "bot.token"] {
        let (gate, slack) =
            (Gate::configure(&Tools::start().await.config("")), Slack::start().await);
        slack.connect(&gate);
        assert_eq!(run_doctor(&gate).await.1["Slack"], "pass");
        gate.write(wrong, &format!("{}-revoked", gate.read(wrong)));
        assert_eq!(run_doctor(&gate).await.1["Slack"], "fail");
        assert!(slack.messages.lock().is_empty());
    }
}

#[tokio::test]
async fn a_server_that_crashes_is_quoted_on_its_error_as_well_as_its_last_line() {
    let gate = Gate::configure(
        "[mcp.a]\ncommand = [\"sh\", \"crash.sh\"]\n[skills.a]\nmcp = \"a\"\ntool = \"a\"",
    );
    gate.write(
        "crash.sh",
        "printf 'starting\\nError: ENOENT\\n  at newError (a.js)\\n\\nNode.js v20\\n' >&2",
    );
    let said = gate.operate(&["doctor"]).await.stdout;
    assert!(said.contains("its last words were \"Error: ENOENT … Node.js v20\""), "{said}");
}

#[tokio::test]
async fn a_monitors_config_is_examined_and_each_of_its_faults_is_found() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let prometheus = serve(|_| {
        let empty = json!({ "data": { "resultType": "vector", "result": [] } });
        Router::new().route("/api/v1/query", get(async || Json(empty)))
    })
    .await;
    let sound = format!(
        "[prometheus]\n\
         url = {prometheus:?}\n\
         [services.web]\n\
         health = \"{}/healthz\"\n\
         skill = \"kv.set\"\n\
         input = {{ key = \"a\", value = 1 }}",
        gate.url
    );
    let monitor = Monitor::start(&gate, &sound).await;
    let (code, results) = run_doctor_on(&gate, "monitor.toml").await;
    assert_eq!(
        results.keys().collect::<Vec<_>>(),
        ["config", "gate", "keys", "measurement of web", "public URL", "request for web", "store"]
    );
    assert!(code == 0 && results.values().all(|result| result == "pass"), "{results:?}");
    drop(monitor);

    gate.write("unknown.token", "a token that the gate has never seen");
    gate.write("other.json", &Gate::start(&tools.config("")).await.keys().await);
    let (config, health) =
        (gate.read("monitor.toml"), format!("health = \"{}/healthz\"", gate.url));
    for (from, to, check, result) in [
        ("\"monitor.token\"", "\"unknown.token\"", "gate", "fail"),
        ("[gate]", "[gate]\njwks = \"other.json\"", "gate", "fail"),
        ("\"monitor.token\"", "\"backup.token\"", "request for web", "fail"),
        ("\"kv.set\"", "\"kv.sett\"", "request for web", "fail"),
        ("key = \"a\"", "key = 1", "request for web", "fail"),
        ("/healthz", "/missing", "measurement of web", "warn"),
        (&health, "query = \"up\"\nbelow = 1", "measurement of web", "fail"),
    ] {
        gate.write("faulty.toml", &config.replacen(from, to, 1));
        let (code, results) = run_doctor_on(&gate, "faulty.toml").await;
        assert_eq!((code, &*results[check]), (i32::from(result == "fail"), result), "{to}");
    }
    gate.write("faulty.toml", &config.replace("health =", "helth ="));
    let said = gate.operate(&["doctor", "-c", "faulty.toml"]).await.stderr;
    assert!(said.contains("did you mean `health`"), "{said}");
    let asked = gate.client("monitor").await.list_tasks(Default::default()).await.unwrap();
    assert_eq!(asked.total_size, 0);
}

/// A service account token with an invalid signature. `issued` and `expires` are in hours from now.
fn account_token(issued: i64, expires: Option<i64>, more: Value) -> String {
    let at = |hours: i64| Timestamp::now().as_millis() / 1000 + hours * 3600;
    let claims = json!({ "iat": at(issued), "exp": expires.map(at), "kubernetes.io": more });
    format!("e30.{}.marker-signature", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// A kubeconfig laid out as kubectl writes it. It also has a second user, whose token expired long
/// ago.
fn kubeconfig(credential: &str) -> String {
    let stale = account_token(-900, Some(-800), json!({}));
    format!(
        "apiVersion: v1
clusters: null
contexts:
- context:
    cluster: c
    user: admin
  name: old
- context:
    cluster: c
    user: countersign
  name: prod
current-context: prod
kind: Config
users:
- name: admin
  user:
    token: {stale}
- name: countersign
  user:
    {credential}
"
    )
}

#[tokio::test]
async fn a_kubernetes_token_is_warned_of_before_it_runs_out_and_never_shown() {
    let gate = Gate::configure(
        "[mcp.cluster]\n\
         command = [\"sh\", \"server.sh\"]\n\
         env = { KUBECONFIG = \"kubeconfig\" }\n\
         [skills.note]\n\
         mcp = \"cluster\"\n\
         tool = \"note\"",
    );
    gate.write("server.sh", include_str!("../fixtures/server.sh"));
    gate.write("pod.token", &account_token(0, Some(1), json!({ "pod": { "name": "gate-0" } })));
    gate.write("own.token", &account_token(0, Some(1), json!({})));
    let inline = |issued, expires| format!("token: {}", account_token(issued, expires, json!({})));
    let finding = async || {
        let ran = gate.operate(&["doctor", "-o", "json"]).await;
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("marker-signature"));
        let findings = ran.json()["findings"].take();
        let mut findings = findings.as_array().unwrap().iter();
        (
            ran.code,
            findings
                .find(|finding| finding["check"] == "Kubernetes token of cluster")
                .unwrap()
                .clone(),
        )
    };
    for (credential, result, words) in [
        (inline(0, Some(720)), "pass", "lasts until"),
        (inline(-600, Some(120)), "warn", "within 120 h"),
        (inline(0, Some(24)), "warn", "issued it for only 24 h"),
        (inline(-25, Some(-1)), "fail", "ran out"),
        (inline(0, None), "pass", "does not run out"),
        ("tokenFile: pod.token".into(), "pass", "kubelet"),
        ("tokenFile: own.token".into(), "warn", "within 1 h"),
        ("tokenFile: marker-signature".into(), "warn", "tokenFile"),
        ("token: marker-signature".into(), "skip", "not a JWT"),
        ("token: [marker-signature".into(), "warn", "YAML"),
        ("exec: { command: aws }".into(), "skip", "no token"),
    ] {
        let clean = kubeconfig(&credential);
        for text in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean] {
            gate.write("kubeconfig", &text);
            let (code, found) = finding().await;
            assert_eq!((code, &found["result"]), (i32::from(result == "fail"), &json!(result)));
            assert!(found.to_string().contains(words), "{found}");
        }
    }
    gate.edit_config("KUBECONFIG = \"kubeconfig\"", "K8S_TOKEN = { file = \"own.token\" }");
    assert_eq!(finding().await.1["result"], "warn");
}
