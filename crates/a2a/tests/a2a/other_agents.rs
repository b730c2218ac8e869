//! Our client against stand-ins for agents that are sloppy or broken.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use countersign_a2a::*;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::{Stub, kind, with_timeout};

fn task(state: &str) -> Value {
    json!({ "id": "t", "contextId": "c", "status": { "state": format!("TASK_STATE_{state}") } })
}

fn update(state: &str) -> Value {
    json!({ "statusUpdate": { "taskId": "t", "contextId": "c", "status": task(state)["status"] } })
}

fn rest_error(status: u16, reason: &str) -> Value {
    json!({
        "error": {
            "code": status,
            "message": "no",
            "details": [{ "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason }],
        },
    })
}

fn sse(text: String, stays_open: bool) -> Response {
    let body = stream::iter([Ok::<_, std::io::Error>(text)])
        .chain(stream::pending().take(usize::from(stays_open)));
    ([("content-type", "text/event-stream")], Body::from_stream(body)).into_response()
}

async fn rest(answer: impl Fn(&str) -> Response + Clone + Send + Sync + 'static) -> Client {
    let stub = Stub::start("HTTP+JSON", move |path, _| answer(path)).await;
    Client::builder(stub.url).reconnect_for(Duration::from_millis(200)).connect().await.unwrap()
}

async fn all_events(client: &Client) -> Vec<Result<StreamResponse, ClientError>> {
    with_timeout(client.stream("x").await.unwrap().collect()).await
}

#[tokio::test]
async fn comments_and_any_line_ending_around_an_event_leave_one_event() {
    for ending in ["\n", "\r\n"] {
        let text = format!(": ping\n\n: note\ndata: {}\n\n", json!({ "task": task("COMPLETED") }))
            .replace('\n', ending);
        let events = all_events(&rest(move |_| sse(text.clone(), false)).await).await;
        assert!(matches!(&events[..], [Ok(StreamResponse::Task(_))]), "{events:?}");
    }
}

#[tokio::test]
async fn an_error_in_a_rest_stream_is_an_error_with_or_without_its_event_type() {
    let error = rest_error(500, "INVALID_AGENT_RESPONSE");
    for frame in [
        format!("data: {error}"),
        format!("event: error\ndata: {error}"),
        format!("event: error\ndata: {}", error["error"]),
    ] {
        let text = format!("data: {}\n\n{frame}\n\n", json!({ "task": task("WORKING") }));
        let mut events = all_events(&rest(move |_| sse(text.clone(), true)).await).await;
        assert_eq!(kind(events.remove(1)), ErrorKind::InvalidAgentResponse);
    }
}

#[tokio::test]
async fn a_stream_that_ends_at_working_is_settled_by_asking_or_reported_as_cut_off() {
    for can_be_asked in [true, false] {
        let client = rest(move |path| match path {
            "/message:stream" => sse(format!("data: {}\n\n", update("WORKING")), false),
            "/tasks/t" if can_be_asked => Json(task("FAILED")).into_response(),
            "/tasks/t:subscribe" if can_be_asked => {
                (StatusCode::BAD_REQUEST, Json(rest_error(400, "UNSUPPORTED_OPERATION")))
                    .into_response()
            }
            _ => StatusCode::BAD_GATEWAY.into_response(),
        });
        match with_timeout(client.await.stream("x").await.unwrap().finish()).await {
            Ok(ended) => assert_eq!(
                (can_be_asked, ended.into_task().unwrap().status.state),
                (true, TaskState::Failed)
            ),
            Err(error) => assert!(
                !can_be_asked
                    && matches!(error, ClientError::CutOff { task_id, .. } if task_id == "t")
            ),
        }
    }
}

#[tokio::test]
async fn a_stream_left_open_at_input_required_hands_control_back() {
    let text = format!(
        "data: {}\n\ndata: {}\n\n",
        json!({ "task": task("WORKING") }),
        update("INPUT_REQUIRED")
    );
    assert_eq!(all_events(&rest(move |_| sse(text.clone(), true)).await).await.len(), 2);
}

#[tokio::test]
async fn a_rest_error_is_classified_by_its_reason_whatever_its_status() {
    for status in [400, 409] {
        let answer = move |_: &str| {
            (StatusCode::from_u16(status).unwrap(), Json(rest_error(status, "TASK_NOT_CANCELABLE")))
                .into_response()
        };
        assert_eq!(kind(rest(answer).await.cancel("t").await), ErrorKind::TaskNotCancelable);
    }
}

#[tokio::test]
async fn a_refused_second_cancel_and_a_204_for_a_delete_count_as_done() {
    let client = rest(|path| match path {
        "/tasks/t:cancel" => {
            (StatusCode::CONFLICT, Json(rest_error(409, "TASK_NOT_CANCELABLE"))).into_response()
        }
        "/tasks/t" => Json(task("CANCELED")).into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    })
    .await;
    assert_eq!(client.cancel("t").await.unwrap().status.state, TaskState::Canceled);
    client.delete_push_config("t", "w").await.unwrap();
}

#[tokio::test]
async fn json_rpc_replies_are_matched_by_id_and_read_past_a_null_error() {
    let get = async |reply: fn(&Value) -> Value| {
        let stub = Stub::start("JSONRPC", move |_, id| Json(reply(id)).into_response()).await;
        Client::connect(stub.url).await.unwrap().get_task("t").await
    };
    assert_eq!(
        kind(get(|_| json!({ "id": "another", "result": task("WORKING") })).await),
        ErrorKind::InvalidAgentResponse
    );
    assert_eq!(
        kind(get(|_| json!({ "id": null, "error": { "code": -32700, "message": "no" } })).await),
        ErrorKind::Parse
    );
    assert_eq!(
        get(|id| json!({ "id": id, "result": task("WORKING"), "error": null })).await.unwrap().id,
        "t"
    );
}

#[tokio::test]
async fn a_1_0_card_on_a_0_3_endpoint_is_named_and_fallen_back_from_only_by_choice() {
    let stub = Stub::start("JSONRPC", |method, id| {
        let task = json!({ "kind": "task", "id": "t", "status": { "state": "completed" } });
        let error = json!({ "code": -32601, "message": "Method not found" });
        match method {
            "message/send" => Json(json!({ "id": id, "result": task })).into_response(),
            _ => Json(json!({ "id": id, "error": error })).into_response(),
        }
    })
    .await;
    assert!(
        Client::connect(&stub.url)
            .await
            .unwrap()
            .send("x")
            .await
            .unwrap_err()
            .to_string()
            .contains("speaks only 0.3")
    );
    let client = Client::builder(&stub.url)
        .trust(Trust::default().allow_version_fallback())
        .connect()
        .await
        .unwrap();
    for _ in 0..2 {
        assert_eq!(
            client.send("x").await.unwrap().into_task().unwrap().status.state,
            TaskState::Completed
        );
    }
    assert_eq!(*stub.calls.lock(), ["SendMessage", "SendMessage", "message/send", "message/send"]);
}

#[tokio::test]
async fn a_snapshot_is_not_taken_for_a_replay_because_another_agent_reuses_its_event_id() {
    let snapshot =
        |state| sse(format!("id: 1\ndata: {}\n\n", json!({ "task": task(state) })), false);
    let client =
        rest(move |path| snapshot(if path == "/message:stream" { "WORKING" } else { "COMPLETED" }))
            .await;
    assert_eq!(
        all_events(&client).await.pop().unwrap().unwrap().status().unwrap().state,
        TaskState::Completed
    );
}
