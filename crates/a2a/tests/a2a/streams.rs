//! Server-sent events, as they are on the wire.

use countersign_a2a::{Client, Message, StreamResponse, Task, TaskState};
use countersign_server::engine_of;
use serde_json::{Value, json};

use crate::support::{
    Fixture, INTERFACES, Winner, eventually, http, race_both_ways, result, send, start,
    with_timeout,
};

struct Reader {
    response: reqwest::Response,
    buffer: Vec<u8>,
}

impl Reader {
    async fn subscribe(server: &Fixture, task: &Task, last_event_id: Option<u64>) -> Self {
        let mut request = http().get(format!("{}/rest/tasks/{}:subscribe", server.url, task.id));
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        Self { response: request.send().await.unwrap(), buffer: Vec::new() }
    }

    /// The text up to the next blank line, or nothing once the stream has closed.
    async fn frame(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") {
                return Some(String::from_utf8(self.buffer.drain(..end + 2).collect()).unwrap());
            }
            self.buffer.extend(with_timeout(self.response.chunk()).await.unwrap()?);
        }
    }

    async fn event(&mut self) -> Option<(u64, StreamResponse)> {
        loop {
            if let Some((id, data)) = self
                .frame()
                .await?
                .strip_prefix("id: ")
                .and_then(|rest| rest.split_once("\ndata: "))
            {
                return Some((id.parse().unwrap(), serde_json::from_str(data).unwrap()));
            }
        }
    }

    /// Reads to the end, asserts that the ids have no gap or repeat, and returns the task with all
    /// events applied.
    async fn read_task(mut self) -> Task {
        let Some((mut last, StreamResponse::Task(mut task))) = self.event().await else {
            panic!("no snapshot")
        };
        while let Some((id, event)) = self.event().await {
            assert_eq!(id, last + 1);
            last = id;
            task.apply(event);
        }
        task
    }
}

async fn waits_for_authorization(client: &Client, task: &Task) {
    eventually(async || {
        client.get_task(&task.id).await.unwrap().status.state == TaskState::AuthRequired
    })
    .await;
}

#[tokio::test]
async fn last_event_id_gives_the_task_as_of_that_id_and_then_the_later_events() {
    let server = Fixture::new().await;
    let task = send(&server.any_client().await, "count 4").await;
    let mut reader = Reader::subscribe(&server, &task, Some(4)).await;
    let Some((4, StreamResponse::Task(snapshot))) = reader.event().await else {
        panic!("the first event is not a snapshot with id 4")
    };
    assert_eq!((&*result(&snapshot), snapshot.status.state), ("0 1 ", TaskState::Working));
    let Some((5, StreamResponse::ArtifactUpdate(update))) = reader.event().await else {
        panic!("the second event is not a chunk with id 5")
    };
    assert_eq!(update.artifact.text(), "2 ");
}

#[tokio::test]
async fn a_subscriber_that_races_the_completion_gets_all_of_it_or_is_told_that_it_ended() {
    let server = Fixture::new().await;
    let client = server.any_client().await;
    race_both_ways(async |head_start| {
        let task = send(&client, "wait").await;
        let subscribe = Reader::subscribe(&server, &task, None);
        let (reader, signaled) =
            head_start.join(subscribe, server.handle().signal(&task.id, 1)).await;
        signaled.unwrap();
        if reader.response.status().is_success() {
            assert_eq!(result(&reader.read_task().await), "waited: 1");
            Winner::Left
        } else {
            let refusal: Value = reader.response.json().await.unwrap();
            assert_eq!(refusal["error"]["details"][0]["reason"], "UNSUPPORTED_OPERATION");
            Winner::Right
        }
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_stalls_holds_nothing_up_and_loses_nothing() {
    let server = Fixture::new().await;
    let client = server.any_client().await;
    let task = start(&client, "held 30000").await;
    let mut stalled = Reader::subscribe(&server, &task, None).await;
    server.probe.release(30000);
    waits_for_authorization(&client, &task).await;
    let (mut expected, _) = stalled.event().await.unwrap();
    for n in 0..30000 {
        expected += 1;
        let Some((id, StreamResponse::ArtifactUpdate(update))) = stalled.event().await else {
            panic!("chunk {n} is missing")
        };
        assert_eq!((id, update.artifact.text()), (expected, format!("{n} ")));
    }
}

#[tokio::test]
async fn a_paused_tasks_stream_stays_open_with_keep_alives_and_reports_a_failure_as_an_error_event()
{
    let server = Fixture::new().await;
    let task = send(&server.client(INTERFACES[1]).await, "ask").await;
    let mut reader = Reader::subscribe(&server, &task, None).await;
    reader.event().await.unwrap();
    assert!(reader.frame().await.unwrap().starts_with(':'));

    engine_of(server.handle()).halt();
    let frame = loop {
        if let Some(data) = reader.frame().await.unwrap().strip_prefix("event: error\ndata: ") {
            break serde_json::from_str::<Value>(data).unwrap();
        }
    };
    assert_eq!(frame["error"]["status"], "UNAVAILABLE");
}

#[tokio::test]
async fn characters_that_python_splits_lines_on_are_escaped() {
    let server = Fixture::new().await;
    let params = json!({ "message": Message::from("a\u{85}\u{2028}\u{2029}") });
    let call =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": params });
    for (path, body) in [("/", call), ("/rest/message:stream", params)] {
        let text = http()
            .post(format!("{}{path}", server.url))
            .json(&body)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        assert!(text.is_ascii() && text.contains(r"a\u0085\u2028\u2029"), "{text}");
    }
}
