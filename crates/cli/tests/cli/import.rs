//! `countersign init import`. The MCP servers are stand-ins.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::init::NewUser;
use crate::support::{Chat, Tools, Workshop};

const SECRETS: [&str; 4] =
    ["marker-in-env", "marker-in-args", "marker-in-file", "marker-in-header"];

/// A list as VS Code's user saves it on Windows.
fn saved_list(url: &str) -> String {
    let list = r#"{
  // My servers
  "inputs": [],
  "servers": {
    "Door Bell": {
      "type": "stdio",
      "command": "sh",
      "args": ["${workspaceFolder}/server.sh", "--api-key", "marker-in-args",],
      "env": { "API_KEY": "marker-in-env", "REGION": "eu-west-1", "PORT": 80,
        "OTHER": "${env:OTHER}" },
      "envFile": "${workspaceFolder}/.env",
      "timeout": 5, /* seconds */
    },
    "door bell": { "url": "URL", "headers": { "Authorization": "Bearer marker-in-header" } },
    "old": { "type": "sse", "url": "http://127.0.0.1:1/sse" },
  },
}
"#;
    format!("\u{feff}{}", list.replace("URL", url).replace('\n', "\r\n"))
}

fn written(user: &NewUser, path: &str) -> Value {
    let parsed = jsonc_parser::cst::CstRootNode::parse(&user.home.read(path), &Default::default());
    parsed.unwrap().to_serde_value().unwrap()
}

#[tokio::test]
async fn a_list_as_people_save_it_becomes_a_working_gate_with_its_secrets_in_files() {
    let (tools, mut user) = (Tools::start().await, NewUser::new(&[]));
    fs::create_dir_all(user.home.path("project/.vscode")).unwrap();
    let list = saved_list(&tools.url);
    user.home.write("project/.vscode/mcp.json", &list);
    user.home.write("project/server.sh", include_str!("stdio_server.sh"));
    user.home.write("project/.env", "# Local\r\nDB_PASSWORD=\"marker-in-file\"\r\n");
    user.env.push(("OTHER", "from the gate's environment".into()));
    user.init("import project/.vscode/mcp.json").await;

    let (config, new_list) =
        (user.home.read("countersign.toml"), "project/.vscode/mcp.countersign.json");
    let public = [config.clone(), user.home.read(new_list), user.printed.to_string()].concat();
    assert!(SECRETS.iter().all(|secret| !public.contains(secret)), "{public}");
    assert!(
        config.contains("env.REGION = \"eu-west-1\"") && !config.contains("\nread_only"),
        "{config}"
    );
    assert_eq!(user.home.read("project/.vscode/mcp.json"), list);
    assert!(user.home.read(new_list).contains("// My servers"));
    assert_eq!(
        fs::metadata(user.home.path("secrets/Door-Bell.API_KEY")).unwrap().permissions().mode()
            & 0o777,
        0o600
    );
    assert!(!user.home.path("project/environment").exists(), "no server was started");

    let _gate = user.start_gate().await;
    let environment = user.home.read("project/environment");
    for line in
        ["API_KEY=marker-in-env\n", "DB_PASSWORD=marker-in-file\n", "PORT=80\n", "OTHER=from the"]
    {
        assert!(environment.contains(line), "{environment}");
    }
    let servers = written(&user, new_list)["servers"].take();
    assert_eq!(
        (&servers["Door Bell"]["timeout"], &servers["old"]["type"]),
        (&json!(5), &json!("sse"))
    );
    for (name, tool) in [("Door Bell", "\"ring\""), ("door bell", "\"wipe\"")] {
        let mut relay = Command::new(servers[name]["command"].as_str().unwrap());
        relay.args(servers[name]["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        let listed = Chat::list_over_stdio(&mut relay).await;
        assert!(listed.contains(tool), "{listed}");
    }
    let request = json!({ "skill": "door-bell-2.wipe" });
    let explain = format!("countersign policy explain --as assistant --data '{request}' -o json");
    let wipe = user.type_in(&explain).await;
    assert!(wipe.contains("\"wait\""), "{wipe}");
}

#[tokio::test]
async fn trusted_hints_are_written_out_by_name_and_the_policy_lets_those_run() {
    let (shop, mut user) = (Workshop::start().await, NewUser::new(&[]));
    shop.state.lock().tools[0]["annotations"] = json!({ "readOnlyHint": true });
    user.home.write(
        "claude.json",
        &json!({ "mcpServers": { "shop": { "url": shop.url } } }).to_string(),
    );
    user.init("import --trust-hints claude.json").await;
    assert!(user.home.read("countersign.toml").ends_with("read_only = [\n    \"look\",\n]\n"));
    assert_eq!(shop.calls(), 0);
    let strict = serde_json::from_str::<Value>(&user.home.read("claude.countersign.json"));
    assert!(strict.unwrap()["mcpServers"]["shop"]["url"].is_null(), "plain JSON stays plain");
    let _gate = user.start_gate().await;
    let chat = Chat { url: format!("{}/mcp/shop", user.home.url), ..user.chat() };
    assert_eq!(chat.result("look", json!({})).await["content"][0]["text"], "done");
}

#[tokio::test]
async fn a_list_that_cannot_be_imported_is_explained_without_its_values_and_nothing_is_written() {
    let user = NewUser::new(&[]);
    let one = |entry: &str| format!(r#"{{"mcpServers": {{"a": {entry}}}}}"#);
    for (list, expected) in [
        (one(r#"{"command": “marker”}"#), "list.json:1:34"),
        (one(r#"{"command": "a"}, "a": {"command": "marker"}"#), "two servers named \"a\""),
        (one(r#"{"command": "a", "args": "marker"}"#), "`args` is not a list"),
        (one(r#"{"command": "a", "env": {"B": "marker-${env:UNSET}"}}"#), "the variable UNSET"),
        (one(r#"{"url": "marker"}"#), "`url` cannot be read"),
        (r#"{"other": "marker"}"#.into(), "lists no MCP servers"),
        ("[".repeat(100_000), "nested deeper"),
    ] {
        user.home.write("list.json", &list);
        let ran = user.try_line("countersign init import list.json").await;
        assert!(
            ran.code != 0 && ran.stderr.contains(expected) && !ran.stderr.contains("marker"),
            "{}",
            ran.stderr
        );
    }
    user.home.write("list.json", &one(r#"{"command": "a"}"#));
    user.home.write("list.countersign.json", "mine");
    assert!(
        user.try_line("countersign init import list.json")
            .await
            .stderr
            .contains("list.countersign.json exists")
    );
    assert_eq!(fs::read_dir(&user.home.folder).unwrap().count(), 2);
}
