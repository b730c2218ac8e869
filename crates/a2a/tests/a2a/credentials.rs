//! Client credentials, against a stand-in for the token endpoint.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Json, Router};
use countersign_a2a::{
    Agent, Client, ClientCredentials, ErrorKind, Identity, Outcome, Server, Sqlite, Storage, Trust,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Fixture, INTERFACES, Stub, kind, send, serve};

#[tokio::test]
async fn a_token_is_fetched_when_needed_replaced_once_refused_and_then_reused() {
    let server = Fixture::with(|agent, store| {
        Server::new(agent, store).bearer("good", Identity::new("ann"))
    })
    .await;
    for interface in INTERFACES {
        // The tokens that the endpoint issues, popped from the end. Once they run out, it responds
        // with 502.
        let tokens = Arc::new(Mutex::new(vec!["good", "withdrawn"]));
        let left = tokens.clone();
        let issue = async move || {
            let token = tokens.lock().pop().ok_or(StatusCode::BAD_GATEWAY)?;
            Ok::<_, StatusCode>(Json(
                json!({ "access_token": token, "token_type": "Bearer", "expires_in": 900 }),
            ))
        };
        let credentials =
            ClientCredentials::new(&serve(|_| Router::new().fallback(issue)).await, "id", "secret")
                .unwrap();
        let connect =
            || server.builder(interface).client_credentials(credentials.clone()).connect();
        let client = connect().await.unwrap();
        assert_eq!(left.lock().len(), 2);
        assert_eq!(kind(client.send("x").await), ErrorKind::Unauthenticated);
        for _ in 0..2 {
            assert_eq!(
                send(&client, "context").await.artifacts[0].data().unwrap()["caller"],
                "ann"
            );
        }
        assert!(connect().await.unwrap().send("x").await.unwrap_err().is_transient());
    }
}

#[test]
fn a_secret_is_never_sent_over_plain_http_to_another_machine() {
    assert!(ClientCredentials::new("http://id.example/token", "id", "secret").is_err());
}

#[tokio::test]
async fn a_card_cannot_send_a_credential_to_another_port_when_the_origin_is_fixed() {
    let agent = Fixture::new().await;
    let card = Stub::card(&format!("http://{}/", agent.address()), "JSONRPC");
    let url = serve(|_| Router::new().fallback(async || Json(card))).await;
    let connect = |trust| Client::builder(&url).bearer("secret").trust(trust).connect();
    connect(Trust::default()).await.unwrap();
    let refusal = connect(Trust::default().same_origin()).await.unwrap_err();
    assert!(refusal.to_string().contains("own origin"), "{refusal}");
}

#[tokio::test]
async fn a_mounted_server_refuses_to_offer_certificates_that_it_could_not_check() {
    let folder = tempfile::TempDir::new().unwrap();
    let storage = Storage::from(Sqlite::open(folder.path().join("db")).unwrap());
    let server = Server::new(Agent::new("a", "b", |_| async { Ok(Outcome::done()) }), storage)
        .public_url("https://a.example")
        .certificate("caller.example", Identity::new("caller"));
    assert!(server.start().await.unwrap_err().to_string().contains("use `bind` or `serve`"));
}
