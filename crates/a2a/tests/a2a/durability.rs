//! Crashes and restarts.

use std::time::Duration;

use countersign_a2a::TaskState::*;
use countersign_a2a::{
    Agent, Client, ErrorKind, Message, SendMessageRequest, Server, Sqlite, Terms, Timestamp,
};
use countersign_server::engine_of;

use crate::support::{Fixture, ended, eventually, kind, result, send, start, with_timeout};

#[tokio::test]
async fn a_cut_off_turn_runs_again_and_repeats_only_what_is_safe_to_repeat() {
    let mut server = Fixture::new().await;
    let task = start(&server.any_client().await, "effects").await;
    eventually(async || server.probe.effects().len() == 2).await;
    server.restart().await;
    server.probe.release(1);
    eventually(async || server.probe.effects().len() == 4).await;
    assert_eq!(
        kind(server.any_client().await.cancel(&task.id).await),
        ErrorKind::TaskNotCancelable
    );
    server.restart().await;

    let task = ended(&server.any_client().await, &task).await;
    let key = format!("{}/retryable", task.id);
    assert_eq!(server.probe.effects(), ["first", &key, &key, "second"]);
    assert_eq!((task.status.state, task.status.reason()), (Failed, Some("OUTCOME_UNKNOWN")));
    assert_eq!(
        task.artifacts.iter().map(|artifact| &artifact.name).collect::<Vec<_>>(),
        ["draft-2"]
    );
}

#[tokio::test]
async fn a_stream_outlives_its_server_and_its_partial_artifact_is_replaced() {
    let mut server = Fixture::new().await;
    let mut events = server.any_client().await.stream("held 3").await.unwrap();
    server.probe.release(2);
    while events.task().is_none_or(|task| result(task) != "0 1 ") {
        events.next().await.unwrap().unwrap();
    }
    server.restart().await;
    server.probe.release(3);
    while events.task().unwrap().status.state != AuthRequired {
        with_timeout(events.next()).await.unwrap().unwrap();
    }
    assert_eq!(result(events.task().unwrap()), "0 1 2 ");
}

#[tokio::test]
async fn timers_fire_after_a_restart() {
    let mut server = Fixture::new().await;
    let client = server.any_client().await;
    let terms = Terms::default().with_deadline(Timestamp::now() + Duration::from_secs(1));
    let expiring = send(&client, "expire").await;
    let limited = send(&client, SendMessageRequest::new("wait").with_terms(&terms)).await;
    server.restart().await;
    let client = server.any_client().await;
    assert_eq!(ended(&client, &expiring).await.status.text(), "too late");
    assert_eq!(ended(&client, &limited).await.status.reason(), Some("DEADLINE_EXCEEDED"));
}

#[tokio::test]
async fn a_blocking_send_that_a_crash_cuts_off_finds_its_task_when_it_is_repeated() {
    let mut server = Fixture::new().await;
    let client = server.any_client().await;
    let message = Message::from("hang");
    let listed = async || client.list_tasks(Default::default()).await.unwrap().tasks;
    let crash = async {
        eventually(async || listed().await.len() == 1).await;
        let id = listed().await.remove(0).id;
        server.restart().await;
        id
    };
    let (first, id) = tokio::join!(client.send(message.clone()), crash);
    assert!(first.unwrap_err().is_transient());
    server.probe.release(1);
    let task = send(&server.any_client().await, message).await;
    assert_eq!((&task.id, &*result(&task), server.probe.effects().len()), (&id, "late", 1));
}

#[tokio::test]
async fn an_agent_can_turn_deduplication_off() {
    let server =
        Fixture::with(|agent, store| Server::new(agent.without_deduplication(), store)).await;
    let client = server.any_client().await;
    let message = Message::from("x");
    assert_ne!(send(&client, message.clone()).await.id, send(&client, message).await.id);
}

#[tokio::test]
async fn a_short_blocking_task_costs_one_commit() {
    let server = Fixture::new().await;
    let task = send(&server.any_client().await, "count 20").await;
    let head = engine_of(server.handle()).head(&task.id).await.unwrap();
    assert_eq!((head.version, head.seq), (1, 23));
}

#[tokio::test]
async fn a_repeated_follow_up_that_finds_its_task_needing_input_again_hands_back() {
    let server = Fixture::new().await;
    let client = server.any_client().await;
    let unusable = send(&client, "typed").await.follow_up("typed");
    for _ in 0..2 {
        let task =
            with_timeout(client.stream(unusable.clone()).await.unwrap().finish()).await.unwrap();
        assert_eq!(task.into_task().unwrap().status.state, InputRequired);
    }
    assert_eq!(server.probe.turns(), 2);
}

#[tokio::test]
async fn a_turn_that_outlasts_many_shutdowns_is_not_taken_for_a_crash_loop() {
    let folder = tempfile::tempdir().unwrap();
    let (turns, mut turn_began) = tokio::sync::mpsc::unbounded_channel();
    for start in 0..8 {
        let turns = turns.clone();
        let agent = Agent::new("slow", "Never ends", move |_| {
            turns.send(()).unwrap();
            std::future::pending()
        });
        let store = Sqlite::open(folder.path().join("tasks.db")).unwrap();
        let server = Server::new(agent, store).bind("127.0.0.1:0").await.unwrap();
        if start == 0 {
            let client = Client::builder(server.url()).connect().await.unwrap();
            client.send(SendMessageRequest::new("go").return_immediately()).await.unwrap();
        }
        with_timeout(turn_began.recv()).await;
        server.shutdown(Duration::ZERO).await;
    }
}
