//! Finding a card, and deciding whether to trust it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Json, Router};
use countersign_a2a::*;
use countersign_trust::{KeyRing, card};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Fixture, Stub, http, send, serve};

async fn check(card: &Value, trust: Trust) -> Result<VerifiedCard, ClientError> {
    Client::builder_from_card(card.clone()).trust(trust).card().await
}

#[track_caller]
fn assert_untrusted<T: std::fmt::Debug>(result: Result<T, ClientError>, words: &str) {
    assert!(
        matches!(&result, Err(ClientError::Untrusted(why)) if why.contains(words)),
        "{result:?}"
    );
}

#[tokio::test]
async fn a_card_is_found_wherever_agents_put_it() {
    for (served_at, given) in [
        ("/a/b/.well-known/agent-card.json", "/a/b/"),
        ("/.well-known/agent-card.json", "/a/b"),
        ("/.well-known/agent.json", ""),
        ("/cards/mine.json", "/cards/mine.json"),
        ("/cards/mine", "/cards/mine"),
    ] {
        let url =
            serve(|url| Router::new().route(served_at, get(Json(Stub::card(url, "JSONRPC")))))
                .await;
        let client = Client::connect(format!("{url}{given}").replace("http://", "")).await.unwrap();
        assert_eq!(client.card().url(), Some(&*format!("{url}{served_at}")));
    }
    assert!(matches!(
        Client::connect(serve(|_| Router::new()).await).await,
        Err(ClientError::CardNotFound(_))
    ));
}

#[tokio::test]
async fn a_missing_skill_or_a_missing_signature_is_refused_before_anything_is_sent() {
    let stub = Stub::start("JSONRPC", |_, _| unreachable!("nothing is sent")).await;
    let refusal =
        Client::builder(&stub.url).require_skill("deploy.rollback").connect().await.unwrap_err();
    assert!(refusal.to_string().contains("does not offer the skill \"deploy.rollback\""));
    assert_untrusted(
        Client::builder(&stub.url).trust(Trust::default().require_signed()).connect().await,
        "not signed",
    );
    assert_eq!(stub.calls.lock().len(), 0);
}

#[tokio::test]
async fn only_what_a_signature_covers_is_trusted() {
    let ring = KeyRing::generate().unwrap();
    let trust = || Trust::default().pin(ring.public_keys());
    let mut signed = Stub::card("https://a.example", "JSONRPC");
    signed["securityRequirements"] = json!([{ "schemes": { "bearer": {} } }]);
    signed["extra"] = "signed".into();
    card::sign(&mut signed, &ring.card_keys(Timestamp::now()), None).unwrap();
    let form = async |card: &Value| check(card, trust()).await.unwrap().signature().unwrap().form;
    assert_eq!(form(&signed).await, SignatureForm::Served);

    // The specification's signature form leaves out 0.3's members. So a card that gains them still
    // verifies, and they are ignored.
    let mut added = signed.clone();
    added["url"] = "https://evil.example".into();
    added["supportsAuthenticatedExtendedCard"] = true.into();
    assert_eq!(form(&added).await, SignatureForm::Spec);
    assert_eq!(
        check(&added, trust()).await.unwrap().card(),
        check(&signed, trust()).await.unwrap().card()
    );

    // The pruned form leaves out a requirement that has no scopes. So the card still verifies once
    // that is removed.
    let mut stripped = signed.clone();
    stripped["securityRequirements"] = json!([]);
    assert_eq!(
        (form(&stripped).await, check(&stripped, trust()).await.unwrap().needs_authentication()),
        (SignatureForm::Pruned, None)
    );
    assert_untrusted(check(&stripped, trust().strict_signatures()).await, "was edited");

    signed["supportedInterfaces"][0]["url"] = "https://evil.example".into();
    assert_untrusted(check(&signed, trust()).await, "was edited");
}

#[tokio::test]
async fn keys_overlap_when_rotated_and_fail_once_expired_or_revoked() {
    let server = Fixture::new().await;
    let handle = server.handle();
    let old_keys = server.handle().public_keys();
    let before = server.any_client().await.card();
    let old_id = &before.signature().unwrap().key_id;
    let with = async |trust| Client::builder(&server.url).trust(trust).card().await;
    assert_untrusted(with(Trust::default().revoke(old_id)).await, "revoked");
    assert_untrusted(with(Trust::default().jwks_url(keys_of(&Fixture::new().await.url))).await, "");
    with(Trust::default().jwks_url(keys_of(&server.url))).await.unwrap();

    handle.rotate_keys(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(
        &with(Trust::default().pin(old_keys.clone())).await.unwrap().signature().unwrap().key_id,
        old_id
    );
    let during = with(Trust::default()).await.unwrap();
    assert_ne!(&during.signature().unwrap().key_id, old_id);

    handle.revoke_key(old_id).await.unwrap();
    assert_untrusted(with(Trust::default().pin(old_keys)).await, "not among the trusted keys");
    assert_untrusted(check(before.served(), Trust::default()).await, "not among the trusted keys");

    let last = with(Trust::default()).await.unwrap();
    handle.rotate_keys(Duration::ZERO).await.unwrap();
    assert_untrusted(check(last.served(), Trust::default()).await, "expired");
    with(Trust::default().require_signed()).await.unwrap();
}

#[tokio::test]
async fn an_old_card_is_checked_again_and_the_caller_learns_what_changed() {
    let mut server = Fixture::new().await;
    let changes = Arc::<Mutex<Vec<(bool, bool)>>>::default();
    let log = changes.clone();
    let builder = Client::builder(&server.url)
        .bearer("t")
        .trust(Trust::default().max_card_age(Duration::ZERO));
    let client = builder
        .clone()
        .on_card_change(move |change| log.lock().push((change.skills, change.security)))
        .connect()
        .await
        .unwrap();
    let picky = builder.require_skill("tester").connect().await.unwrap();
    send(&client, "x").await;
    server
        .reconfigure(|agent, store| {
            Server::new(agent.skill(AgentSkill::new("new", "")), store)
                .bearer("t", Identity::new("ann"))
        })
        .await;
    // Refresh once and ignore the result, since it may fail on a connection from before the
    // restart.
    let _ = (client.refresh_card().await, picky.refresh_card().await);
    send(&client, "x").await;
    assert_eq!(*changes.lock(), [(true, true)]);
    assert!(matches!(picky.send("x").await, Err(ClientError::UnusableCard(_))));
}

#[tokio::test]
async fn a_card_is_cached_as_its_server_says_revalidated_by_etag_and_fetched_with_no_credential() {
    let server = Fixture::new().await;
    for (cache_control, expected) in
        [("max-age=86400", vec![None]), ("no-cache", vec![None, Some("\"v1\"".into())])]
    {
        let asked = Arc::<Mutex<Vec<Option<String>>>>::default();
        let log = asked.clone();
        let card = Stub::card(&server.url, "JSONRPC");
        let answer = async move |headers: HeaderMap| {
            assert!(!headers.contains_key("authorization"));
            let known =
                headers.get("if-none-match").map(|value| value.to_str().unwrap().to_owned());
            log.lock().push(known.clone());
            (
                known.map_or(reqwest::StatusCode::OK, |_| reqwest::StatusCode::NOT_MODIFIED),
                [("etag", "\"v1\""), ("cache-control", cache_control)],
                Json(card),
            )
        };
        let url = serve(|_| Router::new().fallback(answer)).await;
        send(&Client::builder(url).bearer("t").connect().await.unwrap(), "x").await;
        assert_eq!(*asked.lock(), expected);
    }
}

#[tokio::test]
async fn the_client_moves_on_to_an_interface_that_it_can_reach_and_names_that_interfaces_tenant() {
    let server = Fixture::new().await;
    let mut card: Value = http()
        .get(format!("{}/.well-known/agent-card.json", server.url))
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    // A port that refuses connections. It is bound so that nothing else can take it, but is not
    // listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = closed.local_addr().unwrap();
    card["signatures"] = json!([]);
    card["supportedInterfaces"] = json!([
        { "url": "wss://127.0.0.1", "protocolBinding": "urn:custom", "protocolVersion": "1.0" },
        { "url": closed.to_string(), "protocolBinding": "GRPC", "protocolVersion": "1.0" },
        {
            "url": format!("http://{closed}"),
            "protocolBinding": "JSONRPC",
            "protocolVersion": "1.0",
        },
        {
            "url": format!("{}/rest", server.url),
            "protocolBinding": "HTTP+JSON",
            "protocolVersion": "1.0",
            "tenant": "acme",
        },
    ]);
    let client = Client::builder_from_card(card).connect().await.unwrap();
    assert_eq!(send(&client, "context").await.artifacts[0].data().unwrap()["tenant"], "acme");
    assert_eq!(client.interface().0, Binding::Rest);
}

#[tokio::test]
async fn an_agent_whose_card_fails_to_load_is_not_mistaken_for_the_one_at_the_origin() {
    for (status, is_transient) in [(500, true), (429, true), (403, false), (302, false)] {
        let url = serve(|url| {
            let failing = get(reqwest::StatusCode::from_u16(status).unwrap());
            Router::new()
                .route("/billing/.well-known/agent-card.json", failing)
                .route("/.well-known/agent-card.json", get(Json(Stub::card(url, "JSONRPC"))))
        });
        assert_eq!(
            Client::connect(format!("{}/billing", url.await)).await.unwrap_err().is_transient(),
            is_transient,
            "{status}"
        );
    }
}

fn keys_of(agent: &str) -> String {
    format!("{agent}/.well-known/jwks.json?version=1")
}
