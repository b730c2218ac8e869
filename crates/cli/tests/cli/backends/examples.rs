//! The example configs. Only their addresses are changed.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::CREDENTIAL;
use super::api::Api;
use crate::support::{Gate, assert_completed};

fn copy_of(example: &str) -> Gate {
    let gate = Gate::blank();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(example);
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if file.path().is_file() {
            fs::copy(file.path(), gate.path(file.file_name())).unwrap();
        }
    }
    gate.edit_config("127.0.0.1:8440", "127.0.0.1:0");
    gate
}

#[tokio::test]
async fn the_scripts_example_purges_a_zone_once_that_is_approved() {
    let mut gate = copy_of("scripts");
    fs::create_dir_all(gate.path("cache/example.com")).unwrap();
    gate.restart().await;
    let task = gate.ask(json!({ "input": { "zone": "example.com" } })).await;
    assert!(gate.path("cache/example.com").exists());
    assert_completed(&gate.approve_and_wait(&task).await);
    assert!(!gate.path("cache/example.com").exists());
}

#[tokio::test]
async fn the_api_example_refunds_an_order_once_that_is_approved() {
    let (mut gate, api) = (copy_of("api"), Api::start().await);
    gate.edit_config("https://shop.example.com", &api.url);
    let mut serve = gate.serve();
    serve.env("SHOP_TOKEN", CREDENTIAL);
    gate.restart_as(serve).await;
    let task = gate.ask(json!({ "input": { "order": "42", "amount": 20 } })).await;
    assert!(api.take().is_empty());
    assert_completed(&gate.approve_and_wait(&task).await);
    assert_eq!(api.take()[0]["line"], "POST /orders/42/refunds");
}
