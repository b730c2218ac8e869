//! Cards on the command line: an edited card or a wrong key is refused before anything is sent.

use countersign_protocol::ListTasksRequest;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{CommandOutput, Gate, PROGRAM, Tools, run, token};

async fn in_folder(gate: &Gate, line: &str) -> CommandOutput {
    run(
        Command::new(PROGRAM)
            .args(line.split(' '))
            .current_dir(&gate.folder)
            .env("A2ACLI_BEARER", token("monitor")),
        "",
    )
    .await
}

#[tokio::test]
async fn an_edited_card_or_a_wrong_key_is_refused_before_any_request_is_sent() {
    let tools = Tools::start().await;
    let (gate, other) =
        (Gate::start(&tools.config("")).await, Gate::start(&tools.config("")).await);
    let mut card: Value = gate.command("monitor", &["card", "get", "-o", "json"], "").await.json();
    gate.write("card.json", &card.to_string());
    card["description"] = "Edited".into();
    gate.write("edited.json", &card.to_string());
    card["signatures"] = json!([]);
    gate.write("unsigned.json", &card.to_string());

    let wrong_key = format!("-a card.json --jwks {}/.well-known/jwks.json", other.url);
    for (options, complaint) in [
        ("-a edited.json", "was edited"),
        (&wrong_key, "not among the trusted keys"),
        ("-a unsigned.json --require-signed", "not signed"),
    ] {
        let ran = in_folder(&gate, &format!("send hello {options}")).await;
        assert_eq!((ran.code, ran.stderr.contains(complaint)), (1, true), "{}", ran.stderr);
    }
    assert_eq!(
        gate.client("monitor")
            .await
            .list_tasks(ListTasksRequest::default())
            .await
            .unwrap()
            .total_size,
        0
    );

    for (card, warns) in [("card.json", false), ("unsigned.json", true)] {
        let ran = in_folder(&gate, &format!("send hello -a {card}")).await;
        assert_eq!((ran.code, ran.stderr.contains("not signed")), (0, warns), "{}", ran.stderr);
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_card_signed_with_each_kind_of_openssl_key_verifies_until_it_is_edited() {
    let gate = Gate::configure("");
    gate.write(
        "card.json",
        &json!({ "name": "a", "description": "b", "capabilities": {}, "extra": 1 }).to_string(),
    );
    for key in [
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256",
        "ecparam -name prime256v1 -genkey -noout",
        "genpkey -algorithm ED25519",
        "genpkey -algorithm RSA",
    ] {
        gate.write("key.pem", &run(Command::new("openssl").args(key.split(' ')), "").await.stdout);
        let signed =
            in_folder(&gate, "card sign card.json --key key.pem --jwks-out keys.json").await;
        assert_eq!(signed.code, 0, "{key}: {}", signed.stderr);
        for (text, code) in
            [(signed.stdout.clone(), 0), (signed.stdout.replace("\"b\"", "\"c\""), 1)]
        {
            gate.write("signed.json", &text);
            assert_eq!(
                in_folder(&gate, "card verify signed.json --jwks keys.json").await.code,
                code,
                "{key}"
            );
        }
    }
}
