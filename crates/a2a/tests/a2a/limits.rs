//! Input past a limit.

use std::time::Duration;

use countersign_a2a::model::ListTasksRequest;
use countersign_a2a::{ErrorKind, Limits, Message, Part, Server, TaskPushNotificationConfig};
use countersign_trust::loopback_webhooks;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Fixture, INTERFACES, Webhook, eventually, http, kind, send, with_timeout};

async fn limited(change: fn(&mut Limits)) -> Fixture {
    let mut limits = Limits::default();
    change(&mut limits);
    Fixture::with(move |agent, store| {
        Server::new(agent, store).limits(limits.clone()).webhooks(loopback_webhooks())
    })
    .await
}

/// Sends bytes, and reads until the response contains `until` or the server closes the connection.
async fn exchange(server: &Fixture, request: &[u8], until: &str) -> String {
    let mut socket = TcpStream::connect(server.address()).await.unwrap();
    let mut answer = Vec::new();
    socket.write_all(request).await.unwrap();
    while !String::from_utf8_lossy(&answer).contains(until)
        && with_timeout(socket.read_buf(&mut answer)).await.is_ok_and(|read| read > 0)
    {}
    String::from_utf8_lossy(&answer).into()
}

#[tokio::test]
async fn a_50_mb_body_is_refused_before_any_of_it_has_been_sent() {
    let server = Fixture::new().await;
    for (path, content_type) in [
        ("/", "application/json"),
        ("/rest/message:send", "application/json"),
        ("/lf.a2a.v1.A2AService/SendMessage", "application/grpc"),
    ] {
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: x\r\n\
             content-type: {content_type}\r\ncontent-length: 50000000\r\n\r\n"
        );
        assert!(
            exchange(&server, head.as_bytes(), "10485760").await.contains("10485760"),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_grpc_message_is_refused_by_the_length_that_it_announces() {
    let server = Fixture::new().await;
    let head = "POST /lf.a2a.v1.A2AService/SendMessage HTTP/1.1\r\nhost: x\r\n\
                content-type: application/grpc\r\ntransfer-encoding: chunked\r\n\r\n5\r\n\0";
    let request = [head.as_bytes(), &50_000_000_u32.to_be_bytes(), b"\r\n"].concat();
    assert!(exchange(&server, &request, "grpc-status: 8").await.contains("grpc-status: 8"));
}

#[tokio::test]
async fn a_client_that_sends_too_much_or_too_deep_gets_the_error_on_every_binding() {
    let server = limited(|limits| limits.max_bytes = 1 << 20).await;
    for interface in INTERFACES {
        let client = server.client(interface).await;
        assert_eq!(
            kind(client.send("x".repeat(4 << 20)).await),
            ErrorKind::TooLarge,
            "{interface:?}"
        );
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!({ "a": inner }));
        assert_eq!(kind(client.send(nested(70)).await), ErrorKind::TooLarge, "{interface:?}");
        assert_eq!(send(&client, nested(25)).await.artifacts[0].data(), Some(&nested(25)));
    }
}

#[tokio::test]
async fn ten_thousand_levels_get_a_protocol_error_on_every_binding() {
    let server = Fixture::new().await;
    let params = format!(
        r#"{{"message":{{"parts":[{{"data":{}{}}}]}}}}"#,
        "[".repeat(10_000),
        "]".repeat(10_000)
    );
    let call = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{params}}}"#);
    for (path, body) in [("/", call), ("/rest/message:send", params)] {
        let response = http()
            .post(format!("{}{path}", server.url))
            .header("content-type", "application/json")
            .body(body)
            .send()
            .await
            .unwrap();
        assert!(response.text().await.unwrap().contains("limit of 64 levels"));
    }

    // Build the protobuf from the inside out. Fields 1 and 6 are ListValue.values and
    // Value.list_value. Around them go Part.data (4), Message.parts (5) and the request's message
    // (2).
    let wrap = |inner: Vec<u8>, field: u8| {
        let mut outer = vec![field << 3 | 2];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let message = [1, 6].repeat(10_000).into_iter().chain([4, 5, 2]).fold(Vec::new(), wrap);
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = http()
        .post(format!("{}/lf.a2a.v1.A2AService/SendMessage", server.url))
        .header("content-type", "application/grpc");
    assert_eq!(request.body(framed).send().await.unwrap().headers()["grpc-status"], "8");
}

#[tokio::test]
async fn slow_headers_and_slow_bodies_do_not_hold_a_connection() {
    let server = limited(|limits| {
        limits.header_timeout = Duration::from_millis(200);
        limits.body_timeout = Duration::from_millis(200);
    })
    .await;
    for start in ["", "PRI * HTTP", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "POST / HTTP/1.1\r\nhost:"]
    {
        assert!(!exchange(&server, start.as_bytes(), "200 OK").await.contains("200 OK"));
    }
    let slow = b"POST / HTTP/1.1\r\nhost: x\r\n\
                 content-type: application/json\r\ncontent-length: 9\r\n\r\n{";
    assert!(exchange(&server, slow, "to arrive").await.contains("to arrive"));
}

#[tokio::test]
async fn parts_history_push_configs_and_streams_are_bounded() {
    let server = limited(|limits| {
        limits.max_parts = 2;
        limits.max_messages = 2;
        limits.max_history_bytes = 1000;
        limits.max_push_configs = 1;
        limits.max_streams = 1;
    })
    .await;
    let client = server.any_client().await;
    let webhook = Webhook::start().await;
    assert_eq!(
        kind(client.send(Message::new(vec![Part::text("x"); 3])).await),
        ErrorKind::InvalidParams
    );

    let task = send(&client, "wait").await;
    assert_eq!(kind(client.send(task.follow_up("x".repeat(1000))).await), ErrorKind::TooLarge);
    send(&client, task.follow_up("second")).await;
    assert_eq!(kind(client.send(task.follow_up("third")).await), ErrorKind::UnsupportedOperation);

    let add = || client.create_push_config(&task.id, TaskPushNotificationConfig::new(&webhook.url));
    add().await.unwrap();
    assert_eq!(kind(add().await), ErrorKind::InvalidParams);

    let open = client.subscribe(&task.id).await.unwrap();
    assert_eq!(kind(client.stream("x").await), ErrorKind::Unavailable);
    drop(open);
    eventually(async || client.stream("x").await.is_ok()).await;
}

#[tokio::test]
async fn a_client_bounds_the_depth_and_the_parts_of_what_it_receives() {
    let server = Fixture::new().await;
    let mut limits = Limits::default();
    limits.max_depth = 16;
    limits.max_parts = 2;
    for interface in INTERFACES {
        let client = server.builder(interface).limits(limits.clone()).connect().await.unwrap();
        assert_eq!(
            kind(client.send((0..20).fold(json!(1), |inner, _| json!([inner]))).await),
            ErrorKind::TooLarge
        );
        let many = client.stream(Message::new(vec![Part::text("x"); 3])).await.unwrap();
        assert_eq!(kind(many.finish().await), ErrorKind::TooLarge);
    }
}

#[tokio::test]
async fn a_page_of_large_tasks_ends_early_and_the_next_goes_on_from_there() {
    let server = limited(|limits| limits.max_bytes = 100_000).await;
    let client = server.any_client().await;
    for _ in 0..5 {
        send(&client, "x".repeat(20_000)).await;
    }
    let mut request = ListTasksRequest::default();
    let mut sizes = Vec::new();
    for _ in 0..3 {
        let page = client.list_tasks(request.clone()).await.unwrap();
        sizes.push(page.tasks.len());
        request.page_token = page.next_page_token;
    }
    assert_eq!((sizes, &*request.page_token), (vec![2, 2, 1], ""));
}

#[tokio::test]
async fn a_request_of_too_many_values_is_refused_and_a_text_that_looks_like_one_is_not() {
    let server = limited(|limits| limits.max_values = Some(1000)).await;
    let rows = |count| json!({ "rows": vec![json!({ "a": 1 }); count] });
    for interface in INTERFACES {
        let client = server.client(interface).await;
        let refusal = client.send(Message::from(rows(1000))).await.unwrap_err();
        assert!(refusal.to_string().contains("1000 JSON values"), "{interface:?}: {refusal}");
        for fits in [Message::from(rows(150)), Message::from(rows(5000).to_string())] {
            client.send(fits).await.unwrap();
        }
    }
}
