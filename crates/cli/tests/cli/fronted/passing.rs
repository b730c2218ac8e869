//! What passes between a caller and the agent, and what does not.

use countersign_protocol::TaskState::{Canceled, Completed, Failed, Rejected, Working};
use countersign_protocol::{ErrorKind, Message, SendMessageResponse, StreamResponse};
use serde_json::{Value, json};

use super::puppet::{CREDENTIAL, EXCEPTION};
use super::*;
use crate::support::ending;

#[tokio::test]
async fn progress_chunks_files_and_metadata_pass_both_ways_under_our_ids() {
    let (gate, puppet) = start().await;
    let parts = json!([
        { "text": "Refund it", "metadata": { "lang": "en" } },
        { "raw": "AP8A", "filename": "scan.png", "mediaType": "image/png" },
        { "data": { "order": 7 } },
    ]);
    let mut message = Message::new([]).with_metadata("channel", "mail");
    message.parts = serde_json::from_value(parts.clone()).unwrap();
    let mut events = client(&gate, "monitor").await.stream(message).await.unwrap();
    let sent = puppet.message(1).await["message"].clone();
    assert_eq!((&sent["parts"], &sent["metadata"]), (&parts, &json!({ "channel": "mail" })));

    let file = json!([{ "raw": "AP8B", "filename": "note.pdf", "metadata": { "pages": 1 } }]);
    puppet.status("WORKING", text("Looking"));
    puppet.chunk("answer", text("Refunded "), false);
    puppet.chunk("answer", text("order 7"), true);
    puppet.chunk("note", file.clone(), false);
    puppet.status("COMPLETED", Value::Null);
    let (mut seen, mut all) = (Vec::new(), String::new());
    while let Some(event) = events.next().await.transpose().unwrap() {
        all += &json!(event).to_string();
        match event {
            StreamResponse::StatusUpdate(update) => seen.push(update.status.text()),
            StreamResponse::ArtifactUpdate(update) => seen.push(format!(
                "{} {} {}",
                update.artifact.artifact_id,
                update.append,
                update.artifact.text()
            )),
            _ => {}
        }
    }
    let chunks = ["answer false Refunded ", "answer true order 7", "note false "];
    let expected =
        [&["", "plan false ", "Looking"], &chunks[..], &["receipt false ", "Refunded order 7"]];
    assert_eq!(seen, expected.concat());

    let task = ended(&gate, events.task().unwrap()).await;
    assert_eq!(json!(task.artifact("note").unwrap().parts), file);
    for inner in ["inner-task", "inner-history"] {
        assert!(!(json!(task).to_string() + &all).contains(inner), "{inner}");
    }
    assert_eq!(receipt(&gate, &task).await["skill"], "billing");
    for (from, to) in [("\"order 7\"", "\"order 8\""), ("Refunded order 7", "Refunded it all")] {
        let edited = serde_json::from_str(&json!(task).to_string().replace(from, to)).unwrap();
        assert_eq!(verify(&gate, &edited).await.code, 1, "{to}");
    }
}

#[tokio::test]
async fn a_bare_message_stays_one_and_its_repeat_is_not_sent_on() {
    let (gate, puppet) = start().await;
    let (client, message) = (client(&gate, "monitor").await, Message::from("reply"));
    let first = client.send(message.clone()).await.unwrap();
    assert!(
        matches!(&first, SendMessageResponse::Message(reply) if reply.text() == "Hello yourself")
    );
    assert_eq!(client.send(message).await.unwrap(), first);
    assert_eq!(puppet.lock().received.len(), 1);
}

#[tokio::test]
async fn the_agents_address_credential_and_inner_work_reach_no_caller() {
    let (gate, puppet) = start().await;
    let mut events = client(&gate, "monitor").await.stream("Refund it").await.unwrap();
    puppet.message(1).await;
    let telling = format!("See {}/x or localhost:1 with {CREDENTIAL}", puppet.url);
    let tool_call =
        json!({ "data": { "args": "inner-call" }, "metadata": { "adk_type": "function_call" } });
    puppet.status("WORKING", json!([tool_call, { "text": telling }]));
    let link = json!({ "url": format!("{}/files/1", puppet.url) });
    puppet.chunk("answer", json!([link, { "data": { "at": telling } }]), false);
    puppet.status("FAILED", text(EXCEPTION));
    let mut all = String::new();
    while let Some(event) = events.next().await.transpose().unwrap() {
        all += &json!(event).to_string();
    }
    assert!(all.contains("See http://[hidden]/x or [hidden] with [hidden]"), "{all}");
    let failed = ended(&gate, events.task().unwrap()).await;
    let raised = send(&gate, "monitor", "raise").await;
    for task in [failed, raised, send(&gate, "monitor", "misparse").await] {
        assert_eq!(ending(&task), (Failed, "AGENT_FAILED", "yes"));
        all += &json!(task).to_string();
    }
    for inner in [&puppet.url[7..], "localhost:1", CREDENTIAL, "inner-call", EXCEPTION] {
        assert!(!all.contains(inner), "{inner} is in {all}");
    }
    let log = gate.read("log");
    assert_eq!((log.matches(EXCEPTION).count(), log.contains(CREDENTIAL)), (3, false));
}

#[tokio::test]
async fn an_agent_cannot_write_the_gates_own_artifacts_or_say_that_nothing_ran() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    let forged =
        json!([{ "data": {}, "mediaType": "application/vnd.countersign.receipt.v1+json" }]);
    for id in ["plan", "receipt", "agent-plan"] {
        puppet.chunk(id, forged.clone(), false);
    }
    puppet.status("REJECTED", text("Too old"));
    let task = ended(&gate, &task).await;
    assert_eq!(
        (ending(&task), task.status.text()),
        ((Rejected, "AGENT_REJECTED", "yes"), "Too old".into())
    );
    assert_eq!(task.status.message.as_ref().unwrap().metadata["step"], 1);
    let ids: Vec<_> = task.artifacts.iter().map(|artifact| &artifact.artifact_id).collect();
    assert_eq!(ids, ["plan", "agent-plan", "agent-receipt", "agent-agent-plan", "receipt"]);
    assert_eq!(task.artifacts[2].parts[0].media_type, "");
    receipt(&gate, &task).await;
}

#[tokio::test]
async fn an_artifact_that_fails_a_check_is_withheld_and_the_others_pass() {
    let (gate, puppet) =
        start_with("[artifacts]\nmedia_types = ['image/png']\nmax_bytes = 3000", ALLOW_ALL).await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    puppet.status("WORKING", json!([{ "raw": "AP8B", "mediaType": "application/zip" }]));
    puppet.chunk("archive", json!([{ "raw": "AP8B", "mediaType": "application/zip" }]), false);
    for _ in 0..3 {
        puppet.chunk("long", text(&"a".repeat(2000)), true);
    }
    puppet.chunk("answer", text("Refunded"), false);
    puppet.status("COMPLETED", Value::Null);
    let task = ended(&gate, &task).await;
    assert_eq!(ending(&task), (Completed, "RESULT_WITHHELD", "yes"));
    for id in ["archive", "long"] {
        let parts = &task.artifact(id).unwrap().parts;
        assert_eq!(
            (parts.len(), &parts[0].as_data().unwrap()["reason"]),
            (1, &json!("RESULT_WITHHELD"))
        );
    }
    assert_eq!(task.artifact("answer").unwrap().text(), "Refunded");
    receipt(&gate, &task).await;
}

#[tokio::test]
async fn an_artifact_goes_on_growing_after_a_question() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    puppet.chunk("answer", text("a"), false);
    puppet.chunk("answer", text("b"), true);
    puppet.status("INPUT_REQUIRED", text("More?"));
    let asked = until(&gate, &task, |task| task.status.text() == "More?").await;
    start_task(&gate, asked.follow_up("yes")).await;
    assert_eq!(puppet.message(2).await["message"]["taskId"], "inner-task-1");
    puppet.chunk("answer", text("c"), true);
    puppet.chunk("answer", text("d"), true);
    puppet.status("COMPLETED", Value::Null);
    let task = ended(&gate, &task).await;
    assert_eq!(
        (task.status.state, task.artifact("answer").unwrap().text()),
        (Completed, "abcd".into())
    );
    receipt(&gate, &task).await;
}

#[tokio::test]
async fn an_agent_in_auth_required_is_followed_while_it_streams_and_is_asking_once_it_stops() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    puppet.status("AUTH_REQUIRED", text("Sign in"));
    let waiting = until(&gate, &task, |task| task.status.text() == "Sign in").await;
    assert_eq!(waiting.status.state, Working);
    puppet.lock().stream = None;
    let asked = until(&gate, &task, |task| task.status.state != Working).await;
    assert_eq!(
        (asked.status.state, asked.status.text()),
        (TaskState::InputRequired, "Sign in".into())
    );
    assert_eq!(gate.api("oncall", "", None).await.1["approvals"], json!([]));
}

#[tokio::test]
async fn a_cancel_after_the_message_was_sent_is_only_passed_on() {
    let (gate, puppet) = start().await;
    let client = client(&gate, "monitor").await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    puppet.chunk("answer", text("a"), false);
    puppet.chunk("answer", text("b"), true);
    until_taken(&gate, &task).await;
    puppet.lock().refuses_cancels = true;
    let refusal = client.cancel(&task.id).await.unwrap_err();
    assert_eq!(refusal.kind(), Some(ErrorKind::TaskNotCancelable));
    assert!(!refusal.to_string().contains(EXCEPTION));
    assert_eq!(client.get_task(&task.id).await.unwrap().status.state, Working);

    puppet.lock().refuses_cancels = false;
    client.cancel(&task.id).await.unwrap();
    let task = ended(&gate, &task).await;
    assert_eq!(
        (ending(&task), task.artifact("answer").unwrap().text()),
        ((Canceled, "CANCELED", "yes"), "ab".into())
    );
    assert_eq!(receipt(&gate, &task).await["ran"], "yes");
    assert_eq!(puppet.lock().cancels, ["inner-task-1"]);
}

#[tokio::test]
async fn a_cancel_at_a_question_reaches_the_agent_even_after_a_restart() {
    let (mut gate, puppet) = start().await;
    let task = ask_question(&gate, &puppet).await;
    puppet.lock().is_down = true;
    let canceled = client(&gate, "monitor").await.cancel(&task.id).await.unwrap();
    assert_eq!(ending(&canceled), (Canceled, "CANCELED", "yes"));
    assert_eq!(receipt(&gate, &canceled).await["ran"], "yes");
    gate.kill().await;
    puppet.lock().is_down = false;
    gate.restart().await;
    eventually("the agent is told", async || puppet.lock().cancels == ["inner-task-1"]).await;
}

#[tokio::test]
async fn the_last_status_has_no_thought_and_no_secret_that_chunks_have_split() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    let thought = json!({ "text": "inner-thought", "metadata": { "adk_thought": true } });
    puppet.chunk("answer", json!([thought, { "text": CREDENTIAL[..9] }]), false);
    puppet.chunk("answer", text(&CREDENTIAL[9..]), true);
    puppet.status("COMPLETED", Value::Null);
    let task = ended(&gate, &task).await;
    assert_eq!(task.status.text(), "[hidden]");
    assert!(!json!(task).to_string().contains("inner-thought"));
}

#[tokio::test]
async fn a_bare_message_within_a_task_is_its_reply_only_if_the_stream_ends_there() {
    let (gate, puppet) = start().await;
    for (count, goes_on) in [(1, true), (2, false)] {
        let task = start_task(&gate, "Refund it").await;
        puppet.message(count).await;
        let message =
            json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": text("One moment") });
        puppet.only_stream(json!({ "message": message }));
        if goes_on {
            puppet.status("FAILED", Value::Null);
        }
        puppet.lock().stream = None;
        let status = ended(&gate, &task).await.status;
        assert_eq!((status.state == Failed, status.text() == "One moment"), (goes_on, !goes_on));
    }
}

#[tokio::test]
async fn an_artifact_that_is_replaced_without_end_does_not_fill_the_store() {
    let (gate, puppet) = start().await;
    let mut events = client(&gate, "monitor").await.stream("Refund it").await.unwrap();
    puppet.message(1).await;
    let version = |number: usize| format!("{number}{}", " ".repeat(1 << 20));
    (0..40).for_each(|number| puppet.chunk("answer", text(&version(number)), false));
    puppet.status("COMPLETED", Value::Null);
    let mut published = 0;
    while let Some(event) = events.next().await.transpose().unwrap() {
        published += usize::from(matches!(event, StreamResponse::ArtifactUpdate(_)));
    }
    // The plan, 15 versions, the last version and the receipt.
    assert_eq!(published, 18);
    let task = ended(&gate, events.task().unwrap()).await;
    assert!(task.artifact("answer").unwrap().text() == version(39));
    receipt(&gate, &task).await;
}
