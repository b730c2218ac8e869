//! The outbox and the receiver.

use std::time::Duration;

use axum::http::StatusCode;
use countersign_a2a::*;
use countersign_trust::http::guarded;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Delivery, Fixture, Webhook, eventually, kind, result, send, serve};

fn with_webhook(text: &str, url: &str) -> SendMessageRequest {
    SendMessageRequest::new(text).with_push(
        TaskPushNotificationConfig::new(url)
            .with_token("marker-token")
            .with_authentication("Bearer", "marker-credential"),
    )
}

async fn receive(
    receiver: &PushReceiver,
    delivery: &Delivery,
    task: &Mutex<Task>,
) -> Result<(), PushError> {
    let handle = async |event| {
        task.lock().apply(event);
        Ok(())
    };
    receiver.receive(&delivery.headers, &delivery.body, handle).await
}

#[tokio::test]
async fn a_failing_webhook_gets_every_event_in_order_after_a_restart_and_repeats_are_skipped() {
    let mut server = Fixture::with_webhooks().await;
    let webhook = Webhook::start().await;
    webhook.answer_with(StatusCode::SERVICE_UNAVAILABLE);
    let task = send(&server.any_client().await, with_webhook("count 5", &webhook.url)).await;
    eventually(async || webhook.deliveries().len() >= 2).await;
    server.restart().await;
    webhook.answer_with(StatusCode::OK);
    eventually(async || webhook.deliveries().iter().any(|delivery| delivery.says("auth_required")))
        .await;

    let deliveries = webhook.deliveries();
    let failed = deliveries.iter().take_while(|delivery| !delivery.status.is_success()).count();
    assert!(
        deliveries[..=failed]
            .iter()
            .all(|delivery| delivery.header("webhook-id") == deliveries[0].header("webhook-id"))
    );
    let receiver = PushReceiver::new(&server.any_client().await).token("marker-token");
    let seen = Mutex::default();
    receiver.expect(&task.id);
    for delivery in deliveries.iter().chain(&deliveries[failed + 3..]) {
        receive(&receiver, delivery, &seen).await.unwrap();
    }
    let seen = seen.into_inner();
    assert_eq!((&*result(&seen), seen.status.state), ("0 1 2 3 4 ", TaskState::AuthRequired));
}

#[tokio::test]
async fn a_webhook_that_hangs_delays_no_other() {
    let server = Fixture::with_webhooks().await;
    let healthy = Webhook::start().await;
    let (entered, mut has_entered) = tokio::sync::mpsc::unbounded_channel();
    let dead = serve(|_| {
        axum::Router::new().fallback(async move || {
            entered.send(()).unwrap();
            std::future::pending::<()>().await
        })
    });
    let client = server.any_client().await;
    let dead = dead.await;
    // If deliveries ran one at a time, the ten-second timeouts of these would add up to more than
    // the test's own.
    for _ in 0..20 {
        send(&client, with_webhook("x", &dead)).await;
    }
    let task = send(&client, with_webhook("wait", &dead)).await;
    has_entered.recv().await;
    client
        .create_push_config(&task.id, TaskPushNotificationConfig::new(&healthy.url))
        .await
        .unwrap();
    server.handle().signal(&task.id, 1).await.unwrap();
    assert_eq!(healthy.until_completed().await.len(), 3);
}

#[tokio::test]
async fn a_webhook_added_after_the_end_gets_the_ending_with_the_trace_and_no_redirect_is_followed()
{
    let server = Fixture::with_webhooks().await;
    let webhook = Webhook::start().await;
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let client =
        server.any_client().await.with_trace(TraceContext::parse(parent, Some("k=v")).as_ref());
    let task = send(&client, "x").await;
    webhook.answer_with(StatusCode::SEE_OTHER);
    client
        .create_push_config(&task.id, TaskPushNotificationConfig::new(&webhook.url))
        .await
        .unwrap();
    eventually(async || webhook.deliveries().len() >= 2).await;
    // Every delivery has its body. Following the 303 would have made a GET with none.
    assert!(webhook.deliveries().iter().all(|delivery| delivery.says("completed")
        && [delivery.header("traceparent"), delivery.header("tracestate")] == [parent, "k=v"]));
}

#[tokio::test]
async fn the_receiver_refuses_what_is_forged_stale_or_unexpected_and_retries_a_failed_handler() {
    let server = Fixture::with_webhooks().await;
    let other = Fixture::new().await;
    let webhook = Webhook::start().await;
    let client = server.any_client().await;
    let task = send(&client, with_webhook("x", &webhook.url)).await;
    let real = webhook.until_completed().await.pop().unwrap();
    let seen = Mutex::default();
    let receiver = PushReceiver::new(&client);
    assert!(matches!(receive(&receiver, &real, &seen).await, Err(PushError::UnexpectedTask)));
    receiver.expect(&task.id);

    let edited = Delivery {
        body: String::from_utf8_lossy(&real.body).replace("COMPLETED", "FAILED").into(),
        ..real.clone()
    };
    let with = |name: &'static str, value: &str| {
        let mut changed = real.clone();
        changed.headers.insert(name, value.parse().unwrap());
        changed
    };
    let strangers = PushReceiver::new(&other.any_client().await);
    let picky = receiver.clone().token("another");
    for (receiver, forged) in [
        (&receiver, edited),
        (&receiver, with("webhook-id", "msg_2")),
        (&receiver, with("webhook-timestamp", "1")),
        (&strangers, real.clone()),
        (&picky, real.clone()),
    ] {
        assert_eq!(receive(receiver, &forged, &seen).await.unwrap_err().status(), 401);
    }
    assert!(
        receiver.receive(&real.headers, &real.body, async |_| Err("busy".into())).await.is_err()
    );
    assert_eq!(*seen.lock(), Task::default());
    receive(&receiver, &with("content-type", "application/json; charset=utf-8"), &seen)
        .await
        .unwrap();
    assert_eq!(seen.lock().status.state, TaskState::Completed);
}

#[tokio::test]
async fn a_receiver_follows_the_agent_to_its_new_keys() {
    let server = Fixture::with_webhooks().await;
    let webhook = Webhook::start().await;
    let client = server.any_client().await;
    server.handle().rotate_keys(Duration::ZERO).await.unwrap();
    let receiver = PushReceiver::new(&client);
    receiver.expect(&send(&client, with_webhook("x", &webhook.url)).await.id);
    receive(&receiver, &webhook.until_completed().await[0], &Mutex::default()).await.unwrap();
}

#[tokio::test]
async fn a_webhooks_secrets_are_not_in_the_database_file() {
    let mut server = Fixture::with_webhooks().await;
    let webhook = Webhook::start().await;
    send(
        &server.any_client().await,
        with_webhook("marker-text", &format!("{}/marker-path", webhook.url)),
    )
    .await;
    server.restart().await;
    let files = std::fs::read_dir(&server.folder)
        .unwrap()
        .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let stored = String::from_utf8_lossy(&files.collect::<Vec<_>>()).into_owned();
    assert_eq!(
        ["marker-text", "marker-token", "marker-credential", "marker-path"]
            .map(|marker| stored.contains(marker)),
        [true, false, false, false]
    );
}

#[tokio::test]
async fn by_default_a_webhook_on_this_machine_is_refused_with_no_task_and_never_connected_to() {
    let server = Fixture::new().await;
    let webhook = Webhook::start().await;
    let client = server.any_client().await;
    let by_name = webhook.url.replace("127.0.0.1", "localhost");
    for url in
        [&webhook.url, &webhook.url.replace("http:", "https:"), &by_name.replace("http:", "https:")]
    {
        assert_eq!(kind(client.send(with_webhook("x", url)).await), ErrorKind::InvalidParams);
    }
    assert_eq!(server.probe.turns(), 0);

    // A name that passed registration is checked again as it is resolved.
    let connect =
        async |policy| guarded(policy).unwrap().post(&by_name).json(&json!({})).send().await;
    assert!(connect(WebhookPolicy::default().allow_http()).await.unwrap_err().is_connect());
    assert_eq!(webhook.deliveries().len(), 0);
    connect(WebhookPolicy::default().allow_loopback()).await.unwrap();
}

#[tokio::test]
async fn a_corrected_config_gets_the_events_that_the_broken_one_missed() {
    let server = Fixture::with_webhooks().await;
    let broken = Webhook::start().await;
    let mended = Webhook::start().await;
    broken.answer_with(StatusCode::UNAUTHORIZED);
    let client = server.any_client().await;
    let task = send(&client, with_webhook("x", &broken.url)).await;
    let mut config = client.list_push_configs(&task.id).await.unwrap().remove(0);
    config.url.clone_from(&mended.url);
    client.create_push_config(&task.id, config).await.unwrap();
    assert_eq!(mended.until_completed().await.len(), 4);
}
