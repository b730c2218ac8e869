//! Our webhooks, checked by the Standard Webhooks project's own JavaScript library.

use serde_json::{Map, json};
use tokio::process::Command;

use super::part;
use crate::support::{Gate, HOSTILE, Receiver, Tools, run};

const SECRET: &str = "whsec_bWFya2VyLXNlY3JldC1vZi10aGUtd2ViaG9vay0xMjM=";

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_standard_library_accepts_a_delivery_under_its_secret_alone() {
    let (tools, pager) = (Tools::start().await, Receiver::start().await);
    let table = format!("[notify.webhooks.pager]\nurl = {:?}\nsecret.file = 'secret'", pager.url);
    let mut gate = Gate::configure(&tools.config(&format!("target = 'key'\n{table}")));
    gate.write("secret", "whsec_short");
    assert!(gate.operate(&["serve"]).await.stderr.contains("24 or more bytes"));
    gate.write("secret", &format!("{SECRET}\r\n"));
    gate.restart().await;
    gate.ask(Tools::request(&format!("é {HOSTILE}"), 1)).await;
    pager.until("approval.waiting").await;

    let (headers, body) = pager.requests.lock()[0].clone();
    assert_eq!(headers["content-type"], "application/json");
    let headers =
        headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap())));
    let headers = json!(Map::from_iter(headers)).to_string();
    for (secret, body, said) in [
        (SECRET, &body, "approval.waiting\n"),
        (&SECRET.replace("bWF", "bWG"), &body, ""),
        (SECRET, &body.replace("waiting", "decided"), ""),
    ] {
        let mut verify = Command::new("node");
        let ran = run(verify.arg(part("js/webhook.js")).args([secret, &headers, body]), "").await;
        assert_eq!(ran.stdout, said, "{}", ran.stderr);
    }
}
