use serde_json::json;

use super::{part, repository};
use crate::support::{Gate, artifact, assert_completed};

/// Only the port and the folder differ from the example.
#[tokio::test]
#[ignore = "needs real parts"]
async fn the_example_config_gates_the_real_filesystem_server() {
    let mut gate = Gate::configure("");
    let site = gate.path("site");
    std::fs::create_dir(&site).unwrap();
    // `npx` then finds the pinned version, and downloads nothing.
    std::os::unix::fs::symlink(part("js/node_modules"), gate.path("node_modules")).unwrap();
    std::fs::copy(part("js/package.json"), gate.path("package.json")).unwrap();
    std::fs::copy(repository("examples/files/countersign.toml"), gate.path("countersign.toml"))
        .unwrap();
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
