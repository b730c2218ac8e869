//! One suite of behaviour, run on every binding and on 0.3.

use std::time::Duration;

use countersign_a2a::TaskState::*;
use countersign_a2a::model::{GetTaskRequest, ListTasksRequest};
use countersign_a2a::*;
use serde_json::json;

use crate::support::{
    Fixture, INTERFACES, Interface, Webhook, Winner, ended, eventually, kind, race_both_ways,
    result, send, start, with_timeout,
};

macro_rules! suite {
    (everywhere: $($all:ident)*; since_1_0: $($current:ident)*) => {
        suite!(@on jsonrpc 0: $($all)* $($current)*);
        suite!(@on rest 1: $($all)* $($current)*);
        suite!(@on grpc 2: $($all)* $($current)*);
        suite!(@on v0_3 3: $($all)*);
    };
    (@on $module:ident $index:literal: $($test:ident)*) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::INTERFACES[$index]).await;
            })*
        }
    };
}

suite! {
    everywhere:
        every_kind_of_part_comes_back_unchanged
        a_bare_reply_makes_no_task
        a_paused_task_is_continued_by_its_id_alone_after_a_restart
        a_second_turn_on_an_ended_task_is_a_new_task_in_the_same_context
        only_a_signal_wakes_a_task_that_waits_for_authorization
        a_cancel_stands_even_if_the_handler_ignores_it
        an_error_or_a_panic_fails_the_task_however_it_is_followed
        a_repeated_message_id_gives_the_same_task_and_runs_nothing
        chunks_append_and_a_whole_artifact_replaces_them
        bad_requests_get_their_own_errors
        a_caller_sees_only_its_own_tasks_and_its_own_card
        a_required_extension_must_be_asked_for
        a_task_is_stopped_at_its_deadline_and_at_its_budget
        push_configs_are_kept_and_delivered_to
        a_stream_goes_on_across_cuts_with_no_gap_or_repeat
        a_stream_hands_back_at_input_required
        a_large_event_arrives_and_one_past_the_cap_is_named
        line_separators_in_text_survive_a_stream;
    since_1_0:
        tasks_are_listed_latest_first_by_page_and_filter
        tenants_are_kept_apart
        an_unknown_version_is_refused
}

async fn every_kind_of_part_comes_back_unchanged(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    assert_eq!(client.interface(), on);
    // gRPC carries numbers as doubles, which cannot hold the larger one.
    let big = if on.0 == Binding::Grpc { 9_007_199_254_740_991_u64 } else { 9_007_199_254_740_993 };
    let parts = [
        Part::text("héllo 😀"),
        Part::data(json!({ "n": 7, "b": big, "half": 0.5, "none": null })),
        Part::data(json!([1, "two"])),
        Part::raw([0, 255, 254]).with_media_type("image/png").with_filename("a.png"),
        Part::url("https://example.com/a.png").with_media_type("image/png"),
    ];
    let task = send(&client, Message::new(parts.clone())).await;
    assert_eq!(
        (task.status.state, &task.artifacts[0].parts[..], &task.history[0].parts[..]),
        (Completed, &parts[..], &parts[..])
    );
    assert_eq!(client.get_task(&task.id).await.unwrap(), task);
}

async fn a_bare_reply_makes_no_task(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let message = Message::from("reply");
    let first = client.send(message.clone()).await.unwrap();
    let SendMessageResponse::Message(reply) = &first else { panic!("not a message: {first:?}") };
    assert_eq!((&*reply.text(), &*reply.task_id), ("Just this", ""));
    assert!(!reply.context_id.is_empty());
    assert_eq!(client.stream(message).await.unwrap().finish().await.unwrap(), first);
    assert_eq!(
        server.any_client().await.list_tasks(ListTasksRequest::default()).await.unwrap().total_size,
        0
    );
    assert_eq!(server.probe.turns(), 1);
    assert!(matches!(client.send("slow-reply").await.unwrap(), SendMessageResponse::Message(_)));
}

async fn a_paused_task_is_continued_by_its_id_alone_after_a_restart(on: Interface) {
    let mut server = Fixture::new().await;
    let asked = send(&server.client(on).await, "ask").await;
    assert_eq!((asked.status.state, &*asked.status.text()), (InputRequired, "What next?"));
    server.restart().await;
    let client = server.client(on).await;
    let mut answer = asked.follow_up("this");
    answer.context_id = "another".into();
    assert_eq!(kind(client.send(answer.clone()).await), ErrorKind::InvalidParams);
    answer.context_id.clear();
    let done = send(&client, answer).await;
    assert_eq!(
        (&done.id, &done.context_id, &*result(&done)),
        (&asked.id, &asked.context_id, "asked: this, after 3")
    );

    for (length, expected) in [(0, vec![]), (2, vec!["What next?", "this"])] {
        let mut request = GetTaskRequest::from(&done.id);
        request.history_length = Some(length);
        assert_eq!(
            client
                .get_task(request)
                .await
                .unwrap()
                .history
                .iter()
                .map(Message::text)
                .collect::<Vec<_>>(),
            expected
        );
    }
}

async fn a_second_turn_on_an_ended_task_is_a_new_task_in_the_same_context(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let first = send(&client, "reject").await;
    assert_eq!((first.status.state, first.status.reason()), (Rejected, Some("NOT_TODAY")));
    let second = send(&client, first.follow_up("again")).await;
    assert_ne!(second.id, first.id);
    assert_eq!(
        (&second.context_id, &second.history[0].reference_task_ids),
        (&first.context_id, &vec![first.id.clone()])
    );

    let mut late = Message::from("late");
    late.task_id = first.id;
    assert_eq!(kind(client.send(late).await), ErrorKind::UnsupportedOperation);
}

async fn only_a_signal_wakes_a_task_that_waits_for_authorization(on: Interface) {
    let mut server = Fixture::new().await;
    let client = server.client(on).await;
    let task = send(&client, "wait").await;
    assert_eq!(send(&client, task.follow_up("approved")).await.status.state, AuthRequired);
    server.restart().await;

    let mut events = server.client(on).await.subscribe(&task.id).await.unwrap();
    let Some(Ok(StreamResponse::Task(snapshot))) = events.next().await else {
        panic!("the first event is not a snapshot")
    };
    assert_eq!(snapshot.status.state, AuthRequired);
    server.handle().signal(&task.id, "yes").await.unwrap();
    assert!(server.handle().signal(&task.id, "again").await.is_err());
    assert_eq!(
        result(&with_timeout(events.finish()).await.unwrap().into_task().unwrap()),
        "waited: \"yes\""
    );
    assert_eq!(server.probe.turns(), 2);
}

async fn a_cancel_stands_even_if_the_handler_ignores_it(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let ignores = start(&client, "hang").await;
    let watches = start(&client, "watch").await;
    assert!(!ignores.status.state.is_settled());
    for task in [&ignores, &ignores, &watches] {
        assert_eq!(client.cancel(&task.id).await.unwrap().status.state, Canceled);
    }
    server.probe.release(1);
    eventually(async || server.probe.effects().len() == 2).await;
    let completed = send(&client, "hello").await;
    let after = client.get_task(&ignores.id).await.unwrap();
    assert_eq!((after.status.state, after.artifacts), (Canceled, vec![]));
    assert_eq!(kind(client.cancel(&completed.id).await), ErrorKind::TaskNotCancelable);
}

async fn an_error_or_a_panic_fails_the_task_however_it_is_followed(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    for word in ["error", "panic", "deep"] {
        let streamed =
            client.stream(word).await.unwrap().finish().await.unwrap().into_task().unwrap();
        let polled = start(&client, word).await;
        eventually(async || client.get_task(&polled.id).await.unwrap().status.state.is_terminal())
            .await;
        for task in
            [send(&client, word).await, streamed, client.get_task(&polled.id).await.unwrap()]
        {
            assert_eq!(
                (task.status.state, task.status.reason()),
                (Failed, Some("AGENT_ERROR")),
                "{word}"
            );
            assert!(!format!("{task:?}").contains("marker-secret"));
        }
    }
}

async fn a_repeated_message_id_gives_the_same_task_and_runs_nothing(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let message = Message::from("ask");
    let tasks =
        futures_util::future::join_all((0..10).map(|_| send(&client, message.clone()))).await;
    assert!(tasks.iter().all(|task| *task == tasks[0]));
    let answer = tasks[0].follow_up("this");
    assert_eq!(send(&client, answer.clone()).await, send(&client, answer).await);
    assert_eq!(server.probe.turns(), 2);
    assert_eq!(
        kind(client.send(Message::from("other").with_id(message.message_id)).await),
        ErrorKind::InvalidParams
    );

    // Two senders race with one message. The task's correlation id is the winner's trace id.
    let [left_id, right_id] = ["1", "2"].map(|digit| digit.repeat(32));
    let [left, right] = [&left_id, &right_id].map(|trace_id| {
        let parent = format!("00-{trace_id}-00f067aa0ba902b7-01");
        client.with_trace(TraceContext::parse(&parent, None).as_ref())
    });
    race_both_ways(async |head_start| {
        let message = Message::from("context");
        let turns_before = server.probe.turns();
        let (task, same_task) =
            head_start.join(send(&left, message.clone()), send(&right, message)).await;
        assert_eq!(task, same_task);
        assert_eq!(server.probe.turns(), turns_before + 1);
        match task.artifacts[0].data().unwrap()["correlation"].as_str().unwrap() {
            id if id == left_id => Winner::Left,
            id if id == right_id => Winner::Right,
            id => panic!("{id} is the trace id of neither sender"),
        }
    })
    .await;
}

async fn chunks_append_and_a_whole_artifact_replaces_them(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let mut events = client.stream("artifacts").await.unwrap();
    let mut appends = Vec::new();
    while appends.len() < 2 {
        if let StreamResponse::ArtifactUpdate(update) = events.next().await.unwrap().unwrap() {
            appends.push(update.append);
        }
    }
    assert_eq!(appends, [false, true]);
    let stored = client.get_task(&events.task().unwrap().id).await.unwrap();
    assert_eq!(stored.artifacts, events.task().unwrap().artifacts);
    assert_eq!(
        (&*result(&stored), json!(stored.artifacts[0].metadata)),
        ("pq", json!({ "k": 2, "j": 1 }))
    );
    server.probe.release(1);
    assert_eq!(result(&events.finish().await.unwrap().into_task().unwrap()), "r");
    assert_eq!(result(&client.get_task(&stored.id).await.unwrap()), "r");
}

async fn bad_requests_get_their_own_errors(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let Err(ClientError::Protocol(empty)) = client.send(Message::new([])).await else {
        panic!("an empty message was taken")
    };
    assert_eq!(
        (empty.kind(), &empty.details()[1]["fieldViolations"][0]["field"]),
        (ErrorKind::InvalidParams, &json!("message.parts"))
    );

    let mut negative = GetTaskRequest::from("t");
    negative.history_length = Some(-1);
    assert_eq!(kind(client.get_task(negative).await), ErrorKind::InvalidParams);
    assert_eq!(kind(client.send(Message::from("x").with_id("")).await), ErrorKind::InvalidParams);
    for id in ["missing", "a/b:cancel?x=1#y"] {
        assert_eq!(kind(client.get_task(id).await), ErrorKind::TaskNotFound);
        assert_eq!(kind(client.cancel(id).await), ErrorKind::TaskNotFound);
        assert_eq!(kind(client.subscribe(id).await), ErrorKind::TaskNotFound);
    }
    assert_eq!(
        kind(client.send(Part::raw([1]).with_media_type("video/mp4")).await),
        ErrorKind::ContentTypeNotSupported
    );
    assert_eq!(
        kind(client.send(Part::url("no url").with_media_type("image/png")).await),
        ErrorKind::InvalidParams
    );
    let mut picky = SendMessageRequest::new("x");
    picky.configuration.accepted_output_modes = vec!["audio/*".into()];
    assert_eq!(kind(client.send(picky).await), ErrorKind::ContentTypeNotSupported);
    assert_eq!(kind(client.extended_card().await), ErrorKind::UnsupportedOperation);
    assert_eq!(server.probe.turns(), 0);

    let unclear = send(&client, Message::new(["typed".into(), json!(["x"]).into()])).await;
    assert_eq!(unclear.status.state, InputRequired);
    let done =
        send(&client, unclear.follow_up(Message::new(["typed".into(), json!([7.0, 8]).into()])))
            .await;
    assert_eq!(done.artifacts[0].data(), Some(&json!(2)));
}

async fn a_caller_sees_only_its_own_tasks_and_its_own_card(on: Interface) {
    let server = Fixture::with(|agent, store| {
        let agent = agent
            .extended_card(|caller, card| card.skills.push(AgentSkill::new(caller.name(), "Yours")))
            .authorize(|caller, _| caller.require_scope("send"));
        let sender = |name| Identity::new(name).with_scopes(["send"]);
        Server::new(agent, store)
            .bearer("a", sender("ann"))
            .bearer("b", sender("bob"))
            .bearer("c", Identity::new("cy"))
    })
    .await;
    let with = async |token| server.builder(on).bearer(token).connect().await.unwrap();
    let ann = with("a").await;
    let bob = with("b").await;
    let message = Message::from("wait");
    assert_eq!(ann.card().needs_authentication(), Some(true));
    assert_eq!(kind(server.client(on).await.send("x").await), ErrorKind::Unauthenticated);
    assert_eq!(kind(with("wrong").await.stream("x").await), ErrorKind::Unauthenticated);
    assert_eq!(kind(with("c").await.send("x").await), ErrorKind::PermissionDenied);

    let task = send(&ann, message.clone()).await;
    let missing = bob.get_task("missing").await.unwrap_err().to_string();
    let refusals = [
        bob.get_task(&task.id).await.map(drop),
        bob.cancel(&task.id).await.map(drop),
        bob.subscribe(&task.id).await.map(drop),
        bob.send(task.follow_up("x")).await.map(drop),
        bob.list_push_configs(&task.id).await.map(drop),
        bob.get_push_config(&task.id, "w").await.map(drop),
        bob.delete_push_config(&task.id, "w").await,
        bob.create_push_config(&task.id, TaskPushNotificationConfig::new("https://localhost"))
            .await
            .map(drop),
    ];
    assert!(
        refusals
            .iter()
            .all(|refusal| refusal.as_ref().is_err_and(|error| error.to_string() == missing)),
        "{refusals:?}"
    );
    assert_ne!(send(&bob, message).await.id, task.id);

    let card = bob.extended_card().await.unwrap();
    assert_eq!(
        (card.signature().is_some(), card.card().skill("bob").is_some(), card.card().skill("ann")),
        (true, true, None)
    );
}

async fn a_required_extension_must_be_asked_for(on: Interface) {
    let server = Fixture::with(|agent, store| {
        Server::new(agent.extension(AgentExtension::new("urn:test", "").required()), store)
    })
    .await;
    assert_eq!(
        kind(server.client(on).await.send("context").await),
        ErrorKind::ExtensionSupportRequired
    );
    let client =
        server.builder(on).extension("urn:unknown").extension("urn:test").connect().await.unwrap();
    assert_eq!(send(&client, "context").await.artifacts[0].data().unwrap()["extension"], true);
}

async fn a_task_is_stopped_at_its_deadline_and_at_its_budget(on: Interface) {
    let mut limits = Limits::default();
    limits.max_task_cost = Some(10);
    limits.max_task_time = Some(Duration::from_secs(3600));
    let server =
        Fixture::with(move |agent, store| Server::new(agent, store).limits(limits.clone())).await;
    let client = server.client(on).await;
    let soon = Terms::default().with_deadline(Timestamp::now() + Duration::from_millis(300));
    for word in ["hang", "wait"] {
        let task =
            ended(&client, &send(&client, SendMessageRequest::new(word).with_terms(&soon)).await)
                .await;
        assert_eq!((task.status.state, task.status.reason()), (Failed, Some("DEADLINE_EXCEEDED")));
    }

    let greedy = Terms::default()
        .with_budget(1000)
        .with_deadline(Timestamp::from_millis(i64::MAX))
        .with_correlation_id("incident-7");
    let task = send(&client, SendMessageRequest::new("spend").with_terms(&greedy)).await;
    let terms = Terms::read(&task.metadata).unwrap();
    assert_eq!(
        (task.status.reason(), terms.budget, terms.cost, &*terms.correlation_id),
        (Some("BUDGET_EXCEEDED"), Some(10), Some(12), "incident-7")
    );
    assert!(terms.deadline.unwrap() <= Timestamp::now() + Duration::from_secs(3600));
    assert_eq!(server.probe.effects(), ["spent", "spent"]);

    let trace =
        TraceContext::parse("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", None);
    let traced = send(&client.with_trace(trace.as_ref()), "context").await;
    assert_eq!(
        traced.artifacts[0].data().unwrap()["correlation"],
        "4bf92f3577b34da6a3ce929d0e0e4736"
    );
}

async fn push_configs_are_kept_and_delivered_to(on: Interface) {
    let server = Fixture::with_webhooks().await;
    let kept = Webhook::start().await;
    let deleted = Webhook::start().await;
    let client = server.client(on).await;
    let task = send(&client, "wait").await;
    let config = TaskPushNotificationConfig::new(&kept.url)
        .with_token("t")
        .with_authentication("Bearer", "c");
    let made = client.create_push_config(&task.id, config).await.unwrap();
    let mut other = TaskPushNotificationConfig::new(&deleted.url);
    other.id = "other".into();
    client.create_push_config(&task.id, other).await.unwrap();
    assert_eq!(client.list_push_configs(&task.id).await.unwrap().len(), 2);
    assert_eq!(client.get_push_config(&task.id, &made.id).await.unwrap(), made);
    assert_eq!(made.authentication.unwrap().credentials, "");
    for _ in 0..2 {
        client.delete_push_config(&task.id, "other").await.unwrap();
    }
    assert_eq!(kind(client.get_push_config(&task.id, "other").await), ErrorKind::TaskNotFound);

    server.handle().signal(&task.id, "yes").await.unwrap();
    let last = kept.until_completed().await.pop().unwrap();
    assert_eq!(
        ["authorization", "x-a2a-notification-token", "a2a-notification-token"]
            .map(|name| last.header(name)),
        ["Bearer c", "t", "t"]
    );
    match on.1 {
        Version::V0_3 => assert_eq!(
            (last.header("content-type"), &last.json()["kind"], last.says("waited")),
            ("application/json", &json!("task"), true)
        ),
        _ => assert_eq!(
            (last.header("content-type"), &last.json()["statusUpdate"]["taskId"]),
            ("application/a2a+json", &json!(task.id))
        ),
    }
    assert_eq!(deleted.deliveries().len(), 0);
}

async fn a_stream_goes_on_across_cuts_with_no_gap_or_repeat(on: Interface) {
    let server = Fixture::new().await;
    let mut events = server.client(on).await.stream("held 12").await.unwrap();
    let mut chunks = String::new();
    let mut snapshots = 0;
    while events.task().is_none_or(|task| task.status.state != AuthRequired) {
        match with_timeout(events.next()).await.unwrap().unwrap() {
            StreamResponse::ArtifactUpdate(update) => chunks += &update.artifact.text(),
            StreamResponse::Task(_) => snapshots += 1,
            _ => {}
        }
        // The next events are made while nobody is connected.
        server.cut_connections();
        server.probe.release(2);
    }
    assert_eq!((&*chunks, snapshots), ("0 1 2 3 4 5 6 7 8 9 10 11 ", 1));

    // If the task ends while the stream is disconnected, the stream gets the whole task.
    server.cut_connections();
    server.handle().signal(&events.task().unwrap().id, 1).await.unwrap();
    assert_eq!(
        result(&with_timeout(events.finish()).await.unwrap().into_task().unwrap()),
        "counted: 1"
    );
}

async fn a_stream_hands_back_at_input_required(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let asked = with_timeout(client.stream("ask").await.unwrap().finish())
        .await
        .unwrap()
        .into_task()
        .unwrap();
    assert_eq!(asked.status.state, InputRequired);
    let done = client
        .stream(asked.follow_up("this"))
        .await
        .unwrap()
        .finish()
        .await
        .unwrap()
        .into_task()
        .unwrap();
    assert_eq!((done.status.state, done.id), (Completed, asked.id));
}

async fn a_large_event_arrives_and_one_past_the_cap_is_named(on: Interface) {
    let server = Fixture::new().await;
    let whole =
        server.client(on).await.stream("big 1048576").await.unwrap().finish().await.unwrap();
    assert_eq!(result(&whole.into_task().unwrap()).len(), 1 << 20);

    let mut limits = Limits::default();
    limits.max_bytes = 1 << 19;
    let client = server.builder(on).limits(limits).connect().await.unwrap();
    assert_eq!(
        kind(async { client.stream("big 1048576").await?.finish().await }.await),
        ErrorKind::TooLarge
    );
    assert_eq!(kind(client.send("big 1048576").await), ErrorKind::TooLarge);
}

async fn line_separators_in_text_survive_a_stream(on: Interface) {
    let server = Fixture::new().await;
    let text = "a\u{85}b\u{2028}c\u{2029}d\r\n\ndata: e\0";
    let task = server
        .client(on)
        .await
        .stream(text)
        .await
        .unwrap()
        .finish()
        .await
        .unwrap()
        .into_task()
        .unwrap();
    assert_eq!(result(&task), text);
}

async fn tasks_are_listed_latest_first_by_page_and_filter(on: Interface) {
    let server = Fixture::new().await;
    let client = server.client(on).await;
    let first = send(&client, "one").await;
    let tasks =
        [first.clone(), send(&client, first.follow_up("ask")).await, send(&client, "three").await];
    let list = async |change: &dyn Fn(&mut ListTasksRequest)| {
        let mut request = ListTasksRequest::default();
        change(&mut request);
        client.list_tasks(request).await
    };
    let positions = |page: &model::ListTasksResponse| {
        page.tasks
            .iter()
            .map(|listed| tasks.iter().position(|task| task.id == listed.id).unwrap())
            .collect::<Vec<_>>()
    };

    let page = list(&|request| request.page_size = Some(2)).await.unwrap();
    assert_eq!(
        (positions(&page), page.total_size, page.tasks[0].artifacts.len()),
        (vec![2, 1], 3, 0)
    );
    let rest = list(&|request| {
        request.page_token = page.next_page_token.clone();
        request.include_artifacts = Some(true);
    })
    .await
    .unwrap();
    assert_eq!(
        (positions(&rest), &*rest.next_page_token, &*result(&rest.tasks[0])),
        (vec![0], "", "one")
    );
    assert_eq!(positions(&list(&|request| request.status = InputRequired).await.unwrap()), [1]);
    assert_eq!(
        positions(&list(&|request| request.context_id = first.context_id.clone()).await.unwrap()),
        [1, 0]
    );
    let last_time = tasks[2].status.timestamp.unwrap();
    assert_eq!(
        positions(
            &list(&|request| request.status_timestamp_after = Some(last_time)).await.unwrap()
        )[0],
        2
    );
    assert_eq!(
        list(&|request| request.status_timestamp_after = Some(last_time + Duration::from_millis(1)))
            .await
            .unwrap()
            .tasks,
        []
    );
    assert_eq!(
        kind(list(&|request| request.page_size = Some(101)).await),
        ErrorKind::InvalidParams
    );
    assert_eq!(
        kind(list(&|request| request.page_token = "nonsense".into()).await),
        ErrorKind::InvalidParams
    );
}

async fn tenants_are_kept_apart(on: Interface) {
    let mut server = Fixture::new().await;
    let acme = server.builder(on).tenant("acme/eu").connect().await.unwrap();
    let task = send(&acme, "context").await;
    assert_eq!(
        acme.get_task(&task.id).await.unwrap().artifacts[0].data().unwrap()["tenant"],
        "acme/eu"
    );
    assert_eq!(kind(server.client(on).await.get_task(&task.id).await), ErrorKind::TaskNotFound);

    server
        .reconfigure(|agent, store| {
            Server::new(agent, store).bearer("a", Identity::new("ann").with_tenant("acme"))
        })
        .await;
    let within = async |tenant| {
        server.builder(on).bearer("a").tenant(tenant).connect().await.unwrap().send("context").await
    };
    assert_eq!(
        within("").await.unwrap().into_task().unwrap().artifacts[0].data().unwrap()["tenant"],
        "acme"
    );
    assert_eq!(kind(within("globex").await), ErrorKind::PermissionDenied);
}

async fn an_unknown_version_is_refused(on: Interface) {
    let server = Fixture::new().await;
    let stating = async |version| {
        server.builder(on).header("a2a-version", version).connect().await.unwrap().send("x").await
    };
    stating("1.0.1").await.unwrap();
    for version in ["7.0", "1.1", "1.00", "0.3"] {
        assert_eq!(kind(stating(version).await), ErrorKind::VersionNotSupported, "{version}");
    }
}
