//! Our client against the agents of the official SDKs, and their clients against our agent.
//! `real-parts/run` installs the SDKs and runs these tests.

use std::path::Path;
use std::process::{Output, Stdio};

use countersign_a2a::TaskState::*;
use countersign_a2a::*;
use countersign_trust::{KeyRing, card, loopback_webhooks};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::support::{
    Fixture, INTERFACES, Interface, Webhook, eventually, result, send, start, with_timeout,
};

/// A program and its script, from the repository's root.
type Peer = &'static [&'static str];

const PYTHON: Peer = &[".real-parts/python-1.3/bin/python", "real-parts/python/peer_1_3.py"];
const PYTHON_0_3: Peer = &[".real-parts/python-0.3/bin/python", "real-parts/python/peer_0_3.py"];
const JS: Peer = &["node", ".real-parts/js/peer-1.3.js"];
const JS_0_3: Peer = &["node", ".real-parts/js/peer-0.3.js"];
const RUST: Peer = &[".real-parts/rust/debug/rust-peer"];

macro_rules! both_ways {
    ($($name:ident: $peer:ident on $interfaces:expr,)*) => {$(
        mod $name {
            #[tokio::test]
            #[ignore = "needs real parts"]
            async fn their_client_works_with_our_agent() {
                super::their_client(super::$peer, &super::INTERFACES[$interfaces]).await;
            }

            #[tokio::test]
            #[ignore = "needs real parts"]
            async fn our_client_works_with_their_agent() {
                super::their_agent(super::$peer, &super::INTERFACES[$interfaces]).await;
            }
        }
    )*};
}

both_ways! {
    python: PYTHON on ..3,
    python_0_3: PYTHON_0_3 on 3..,
    javascript: JS on ..3,
    javascript_0_3: JS_0_3 on 3..,
    rust: RUST on ..3,
}

fn command(peer: Peer) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut command =
        Command::new(if peer[0].contains('/') { root.join(peer[0]) } else { peer[0].into() });
    command
        .args(&peer[1..])
        .current_dir(root)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}

async fn run(peer: Peer, arguments: &[&str], input: &Value) -> Output {
    let mut child = command(peer)
        .args(arguments)
        .stderr(Stdio::piped())
        .spawn()
        .expect("run real-parts/install");
    let _ = child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).await;
    with_timeout(child.wait_with_output()).await.unwrap()
}

#[track_caller]
fn assert_succeeded(output: &Output, what: impl std::fmt::Debug) {
    assert!(output.status.success(), "{what:?}: {}", String::from_utf8_lossy(&output.stderr));
}

async fn their_client(peer: Peer, interfaces: &[Interface]) {
    let server = Fixture::with(|agent, store| {
        Server::new(agent, store)
            .bearer("secret", Identity::new("peer"))
            .webhooks(loopback_webhooks())
    })
    .await;
    for (binding, _) in interfaces {
        let webhook = Webhook::start().await;
        assert_succeeded(
            &run(peer, &["client", &server.url, binding.name(), &webhook.url], &Value::Null).await,
            binding,
        );
        assert_eq!(webhook.until_completed().await[0].header("x-a2a-notification-token"), "t");
    }
}

async fn their_agent(peer: Peer, interfaces: &[Interface]) {
    let mut agent = command(peer).arg("agent").spawn().expect("run real-parts/install");
    let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
    let url = with_timeout(lines.next_line()).await.unwrap().expect("the peer starts");
    for &(binding, version) in interfaces {
        println!("on {binding} {version}");
        let client = Client::builder(&url).binding(binding).connect().await.unwrap();
        assert_eq!(client.interface(), (binding, version));
        let streamed = async |message: Message| {
            with_timeout(client.stream(message).await.unwrap().finish())
                .await
                .unwrap()
                .into_task()
                .unwrap()
        };
        for done in [send(&client, "hello").await, streamed("hello".into()).await] {
            assert_eq!((done.status.state, &*result(&done)), (Completed, "hello"));
        }
        assert_eq!(
            client.get_task("missing").await.unwrap_err().kind(),
            Some(ErrorKind::TaskNotFound)
        );

        let asked = streamed("ask".into()).await;
        let webhook = Webhook::start().await;
        assert_eq!(asked.status.state, InputRequired);
        client
            .create_push_config(
                &asked.id,
                TaskPushNotificationConfig::new(&webhook.url).with_token("t"),
            )
            .await
            .unwrap();
        assert_eq!(client.list_push_configs(&asked.id).await.unwrap()[0].url, webhook.url);
        let answered = streamed(asked.follow_up("this")).await;
        assert_eq!(
            (answered.status.state, &answered.id, &*result(&answered)),
            (Completed, &asked.id, "this")
        );

        let receiver = PushReceiver::unsigned(&client, "t");
        let mut pushed = Vec::new();
        receiver.expect(&asked.id);
        for delivery in webhook.until_completed().await {
            let handle = |event: StreamResponse| {
                pushed.extend(event.status().map(|status| status.state));
                async { Ok(()) }
            };
            receiver.receive(&delivery.headers, &delivery.body, handle).await.unwrap();
        }
        assert!(pushed.contains(&Completed));

        let hanging = start(&client, "hang").await;
        eventually(async || client.get_task(&hanging.id).await.unwrap().status.state == Working)
            .await;
        assert_eq!(with_timeout(client.cancel(&hanging.id)).await.unwrap().status.state, Canceled);
    }
}

/// Cards with the values that implementations canonicalize differently.
fn awkward_cards() -> [Value; 2] {
    let plain = json!({
        "name": "😀 \u{ff5e}",
        "description": "",
        "version": "1",
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": [],
        "supportedInterfaces": [
            { "url": "https://a.example", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" },
        ],
        "skills": [{ "id": "s", "name": "s", "description": "d", "tags": [] }],
        "securitySchemes": { "b": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } },
        "securityRequirements": [{ "schemes": { "b": { "list": [] } } }],
    });
    let mut extended = plain.clone();
    let params = json!({ "😀": 1, "\u{ff5e}": 0.5, "empty": {} });
    extended["capabilities"] = json!({
        "streaming": false,
        "extensions": [{ "uri": "urn:x", "required": false, "params": params }],
    });
    [plain, extended]
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn cards_that_we_sign_verify_in_python_and_javascript_until_they_are_edited() {
    let ring = KeyRing::generate().unwrap();
    for mut signed in awkward_cards() {
        card::sign(&mut signed, &ring.card_keys(Timestamp::now()), None).unwrap();
        Client::builder_from_card(signed.clone())
            .trust(Trust::default().pin(ring.public_keys()))
            .card()
            .await
            .unwrap();
        let mut given = json!({ "card": signed, "keys": ring.public_keys() });
        for peer in [PYTHON, JS] {
            assert_succeeded(&run(peer, &["verify"], &given).await, peer);
        }
        given["card"]["version"] = "2".into();
        for peer in [PYTHON, JS] {
            assert!(!run(peer, &["verify"], &given).await.status.success());
        }
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn cards_that_python_and_javascript_sign_verify_here() {
    for card in awkward_cards() {
        for (peer, arguments, form) in [
            (PYTHON, &["sign"][..], SignatureForm::Pruned),
            (JS, &["sign"], SignatureForm::Pruned),
            (JS, &["sign", "typed"], SignatureForm::Schemeless),
        ] {
            let output = run(peer, arguments, &card).await;
            assert_succeeded(&output, peer);
            let signed: Value = serde_json::from_slice(&output.stdout).unwrap();
            let pinned =
                Trust::default().pin(serde_json::from_value(signed["keys"].clone()).unwrap());
            let verify = async |trust| {
                Client::builder_from_card(signed["card"].clone()).trust(trust).card().await
            };
            assert_eq!(verify(pinned.clone()).await.is_ok(), form != SignatureForm::Schemeless);
            assert_eq!(
                verify(pinned.allow_schemeless_signatures())
                    .await
                    .unwrap()
                    .signature()
                    .unwrap()
                    .form,
                form,
                "{peer:?}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn python_verifies_a_push_from_our_published_keys() {
    let server = Fixture::with_webhooks().await;
    let webhook = Webhook::start().await;
    send(
        &server.any_client().await,
        SendMessageRequest::new("é").with_push(TaskPushNotificationConfig::new(&webhook.url)),
    )
    .await;
    let push = webhook.until_completed().await.remove(0);
    let [id, timestamp, signature] =
        ["id", "timestamp", "signature"].map(|name| push.header(&format!("webhook-{name}")));
    let body = std::str::from_utf8(&push.body).unwrap();
    let mut given = json!({
        "keys": server.handle().public_keys(),
        "id": id,
        "timestamp": timestamp,
        "signature": signature,
        "body": body,
    });
    assert_succeeded(&run(PYTHON, &["webhook"], &given).await, "the delivery");
    given["body"] = "{}".into();
    assert!(!run(PYTHON, &["webhook"], &given).await.status.success());
}
