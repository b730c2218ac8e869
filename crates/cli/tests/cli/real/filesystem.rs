use std::fs;

use serde_json::json;

use super::{link_packages, repository};
use crate::init::NewUser;
use crate::support::{Gate, artifact, assert_completed, eventually};

/// Only the port and the folder differ from the example.
#[tokio::test]
#[ignore = "needs real parts"]
async fn the_example_config_gates_the_real_filesystem_server() {
    let mut gate = Gate::configure("");
    let site = gate.path("site");
    fs::create_dir(&site).unwrap();
    link_packages(&gate);
    fs::copy(repository("examples/files/countersign.toml"), gate.path("countersign.toml")).unwrap();
    gate.edit_config("127.0.0.1:8440", "127.0.0.1:0");
    gate.edit_config("/srv/site", site.to_str().unwrap());
    gate.restart().await;

    let task =
        gate.ask(json!({ "input": { "path": site.join("index.html"), "content": "Hello" } })).await;
    assert!(!site.join("index.html").exists());
    let task = gate.approve_and_wait(&task).await;
    assert_completed(&task);
    assert_eq!(gate.read("site/index.html"), "Hello");
    assert!(artifact(&task, "result")["content"].as_str().unwrap().contains("index.html"));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_new_user_gates_its_tool_in_four_commands_with_no_editing() {
    let mut user = NewUser::new(&[]);
    link_packages(&user.home);
    fs::create_dir(user.home.path("files")).unwrap();
    user.init("mcp --tool write_file -- npx -y @modelcontextprotocol/server-filesystem files")
        .await;
    assert_eq!(user.commands().len(), 3);
    let _gate = user.start_gate().await;
    let task = user.ask(str::to_owned).await;
    assert!(!user.home.path("files/PATH").exists());
    user.approve(&task).await;
    eventually("the file is written", async || user.home.read("files/PATH") == "CONTENT").await;
}
