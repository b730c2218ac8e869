use countersign_campaign::Postgres;
use countersign_client::{Client, Trust};
use countersign_trust::KeySet;
use tokio::process::Command;

use crate::support::{CommandOutput, Fault, FaultyProxy, Gate, PROGRAM, Tools, eventually, run};

async fn keys(gate: &Gate, arguments: &[&str]) -> CommandOutput {
    run(
        Command::new(PROGRAM)
            .args(["keys", "-o", "json", "-c"])
            .arg(gate.path("countersign.toml"))
            .args(arguments),
        "",
    )
    .await
}

#[tokio::test]
async fn a_running_gate_takes_up_a_rotation_and_a_revocation() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(""));
    assert!(keys(&gate, &["list"]).await.stderr.contains("there is no store"));
    gate.restart().await;
    let signer = async |trust| {
        Client::builder(&gate.url)
            .trust(trust)
            .card()
            .await
            .ok()
            .map(|card| card.signature().unwrap().key_id.clone())
    };
    let old = signer(Trust::default()).await.unwrap();
    let jwks = countersign_trust::http::builder()
        .build()
        .unwrap()
        .get(format!("{}/.well-known/jwks.json", gate.url))
        .send()
        .await
        .unwrap();
    let pinned = Trust::default().pin(jwks.json::<KeySet>().await.unwrap());
    let state_of_old = |ran: CommandOutput| {
        ran.json().as_array().unwrap().iter().find(|key| key["id"] == old).unwrap()["state"].clone()
    };
    assert_eq!(state_of_old(keys(&gate, &["list"]).await), "current");

    assert_eq!(state_of_old(keys(&gate, &["rotate"]).await), "retiring");
    eventually("the new key signs", async || {
        signer(Trust::default()).await.is_some_and(|key_id| key_id != old)
    })
    .await;
    assert_eq!(signer(pinned.clone()).await.as_ref(), Some(&old));

    assert_eq!(keys(&gate, &["revoke", "unknown"]).await.code, 1);
    assert_eq!(state_of_old(keys(&gate, &["revoke", &old]).await), "revoked");
    eventually("the old key no longer signs", async || signer(pinned.clone()).await.is_none())
        .await;
    gate.ask(Tools::request("a", 1)).await;
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_rotation_whose_commit_lost_its_answer_succeeds_and_rotates_once() {
    let database = Postgres::start().await.unwrap();
    let store = format!("[store]\nurl = {:?}", database.url());
    let mut gate = Gate::start(&Tools::start().await.config(&store)).await;
    gate.kill().await;
    let proxy = FaultyProxy::start(database.port, "\"apart\"", Fault::DropsConnection).await;
    gate.edit_config(&database.url(), &Postgres::url_at(proxy.port));
    let rotated = keys(&gate, &["rotate"]).await;
    proxy.wait_for_request().await;
    let listed = keys(&gate, &["list"]).await.json();
    let states: Vec<_> = listed.as_array().unwrap().iter().map(|key| &key["state"]).collect();
    assert_eq!(states, ["current", "current", "retiring", "retiring"]);
    assert_eq!((rotated.code, rotated.json()), (0, listed), "{}", rotated.stderr);
}
