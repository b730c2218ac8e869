//! `countersign doctor`. The MCP server, Slack and the identity provider are stand-ins.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Gate, Mode, Provider, Slack, Tools};

/// The exit code, and each check's result. Every failure says how to mend it.
async fn examine(gate: &Gate) -> (i32, BTreeMap<String, String>) {
    let ran = gate.operate(&["doctor", "-o", "json"]).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert!(
        findings.iter().all(|it| it["result"] != "fail" || it["help"].is_string()),
        "{findings:?}"
    );
    (
        ran.code,
        findings
            .iter()
            .map(|it| {
                (text(&it["check"]).split(" http").next().unwrap().into(), text(&it["result"]))
            })
            .collect(),
    )
}

fn state(gate: &Gate) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let mut files: Vec<_> = std::fs::read_dir(gate.path("countersign-state"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    files.sort();
    files.into_iter().map(|it| (it.clone(), std::fs::read(it).unwrap())).collect()
}

#[tokio::test]
async fn a_sound_gate_passes_before_during_and_after_a_run_and_nothing_changes() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let mut gate = Gate::configure(&format!("{}{}", tools.config(""), provider.config()));
    assert_eq!((examine(&gate).await.0, gate.path("countersign-state").exists()), (0, false));

    gate.settle().await;
    gate.ask(Tools::request("a", 1)).await;
    let (code, results) = examine(&gate).await;
    assert_eq!(
        results.keys().collect::<Vec<_>>(),
        [
            "MCP server kv",
            "config",
            "identity provider",
            "keys",
            "public URL",
            "skill kv.set",
            "store"
        ]
    );
    assert!(code == 0 && results.values().all(|it| it == "pass"), "{results:?}");

    gate.terminate().await.wait().await.unwrap();
    let before = state(&gate);
    assert_eq!(examine(&gate).await.1["public URL"], "skip");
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
    let (code, results) = examine(&gate).await;
    let failed: Vec<_> = results.iter().filter(|it| it.1 == "fail").map(|it| it.0).collect();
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
    assert_eq!(examine(&gate).await.1["store and keys"], "fail");
}

#[tokio::test]
async fn each_of_slacks_tokens_is_tried_and_nothing_is_posted() {
    for wrong in ["app.token", "bot.token"] {
        let (gate, slack) =
            (Gate::configure(&Tools::start().await.config("")), Slack::start().await);
        slack.connect(&gate);
        assert_eq!(examine(&gate).await.1["Slack"], "pass");
        gate.write(wrong, &format!("{}-revoked", gate.read(wrong)));
        assert_eq!(examine(&gate).await.1["Slack"], "fail");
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
