//! Restarts of the gate, and agents that are down, silent or forgetful.

use countersign_protocol::TaskState::{Completed, Failed, InputRequired, Working};

use super::*;
use crate::support::ending;

const UNKNOWN: (TaskState, &str, &str) = (Failed, "OUTCOME_UNKNOWN", "unknown");

fn answer(task: &Task) -> String {
    task.artifact("answer").map(|artifact| artifact.text()).unwrap_or_default()
}

#[tokio::test]
async fn a_restarted_gate_picks_the_task_up_and_a_readers_stream_goes_on() {
    let (mut gate, puppet) = start().await;
    gate.pin_port().await;
    let events = client(&gate, "monitor").await.stream("Refund it").await.unwrap();
    let reader = tokio::spawn(events.finish());
    puppet.message(1).await;
    let task = client(&gate, "monitor")
        .await
        .list_tasks(Default::default())
        .await
        .unwrap()
        .tasks
        .remove(0);
    let mut expected = String::new();
    for is_crash in [true, false] {
        for piece in ["a", "b"] {
            puppet.chunk("answer", text(piece), true);
            expected += piece;
            until(&gate, &task, |task| answer(task) == expected).await;
        }
        match is_crash {
            true => gate.kill().await,
            false => assert!(gate.terminate().await.wait().await.unwrap().success()),
        }
        puppet.chunk("answer", text("c"), true);
        expected += "c";
        gate.restart().await;
    }
    puppet.status("COMPLETED", Value::Null);
    let task = ended(&gate, &task).await;
    assert_eq!((task.status.state, answer(&task)), (Completed, "abcabc".into()));
    let streamed = with_timeout(reader).await.unwrap().unwrap().into_task().unwrap();
    assert_eq!((streamed.status.state, answer(&streamed)), (Completed, "abcabc".into()));
    receipt(&gate, &task).await;
    assert_eq!(puppet.lock().received.len(), 1);
}

#[tokio::test]
async fn a_question_that_has_been_answered_is_not_taken_for_a_new_one_after_a_restart() {
    let (mut gate, puppet) = start().await;
    let question = ask_question(&gate, &puppet).await;
    gate.restart().await;
    start_task(&gate, question.follow_up("yes")).await;
    puppet.message(2).await;
    until_taken(&gate, &question).await;
    gate.restart().await;
    puppet.chunk("answer", text("a"), false);
    assert_eq!(until(&gate, &question, |task| answer(task) == "a").await.status.state, Working);
    puppet.status("INPUT_REQUIRED", text("All of it?"));
    assert_eq!(
        until(&gate, &question, |task| task.status.state != Working).await.status.state,
        InputRequired
    );
    assert_eq!(puppet.lock().received.len(), 2);
}

#[tokio::test]
async fn a_message_whose_task_was_never_named_is_not_sent_again() {
    let (mut gate, puppet) = start().await;
    let message = Message::from("mute");
    let task = start_task(&gate, message.clone()).await;
    puppet.message(1).await;
    let refusal = client(&gate, "monitor").await.cancel(&task.id).await.unwrap_err();
    assert!(refusal.to_string().contains("named no task"), "{refusal}");
    gate.restart().await;
    assert_eq!(ending(&send(&gate, "monitor", message).await), UNKNOWN);
    assert_eq!(puppet.lock().received.len(), 1);
}

#[tokio::test]
async fn a_task_that_the_agent_has_lost_ends_as_unknown() {
    let (gate, puppet) = start().await;
    let question = ask_question(&gate, &puppet).await;
    let task = start_task(&gate, "Refund more").await;
    puppet.message(2).await;
    let mut lost = vec![task];
    puppet.lock().task = json!({});
    puppet.lock().stream = None;
    lost.push(send(&gate, "monitor", question.follow_up("yes")).await);
    for task in lost {
        let task = ended(&gate, &task).await;
        assert_eq!(ending(&task), UNKNOWN);
        assert!(task.status.text().contains("has lost its task"), "{}", task.status.text());
    }
}

#[tokio::test]
async fn a_task_whose_id_is_too_long_to_keep_ends_as_unknown() {
    let (gate, puppet) = start().await;
    puppet.lock().id_suffix = "x".repeat(1024);
    let task = send(&gate, "monitor", "done").await;
    assert_eq!(ending(&task), UNKNOWN);
    assert!(task.status.text().contains("over 1024 bytes"), "{}", task.status.text());
}

#[tokio::test]
async fn silence_ends_a_task_as_unknown_wherever_it_falls() {
    let (gate, puppet) = start_with("timeout = '2s'", ALLOW_ALL).await;
    type Fault = fn(&mut puppet::Inner);
    let faults: [(&str, Fault); 4] = [
        ("mute", |_| {}),
        ("The stream stays open", |_| {}),
        ("The stream closes", |agent| agent.stream = None),
        ("The agent goes down", |agent| (agent.stream, agent.is_down) = (None, true)),
    ];
    for (count, (message, fault)) in faults.into_iter().enumerate() {
        let task = start_task(&gate, message).await;
        puppet.message(count + 1).await;
        fault(&mut puppet.lock());
        let task = ended(&gate, &task).await;
        assert_eq!(ending(&task), UNKNOWN, "{message}");
        assert!(task.status.text().contains("`timeout` in [agents.billing]"), "{message}");
    }
}

#[tokio::test]
async fn an_end_that_the_stream_misses_is_found_by_polling() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    puppet.chunk("answer", text("a"), false);
    let _open_and_silent = puppet.lock().stream.take();
    puppet.chunk("answer", text("b"), true);
    puppet.status("COMPLETED", Value::Null);
    let task = ended(&gate, &task).await;
    assert_eq!((task.status.state, answer(&task)), (Completed, "ab".into()));
}

#[tokio::test]
async fn an_agent_that_is_down_or_refuses_the_credential_has_run_nothing() {
    let (mut gate, puppet) = start().await;
    puppet.lock().is_down = true;
    let down = send(&gate, "monitor", "done").await;
    puppet.lock().is_down = false;
    gate.write("credential", "another-credential");
    gate.restart().await;
    for task in [down, send(&gate, "monitor", "done").await] {
        assert_eq!(ending(&task), (Failed, "TOOL_UNAVAILABLE", "no"));
        assert!(!json!(task).to_string().contains(&puppet.url[7..]));
    }
    assert_eq!(puppet.lock().received.len(), 0);
}

#[tokio::test]
async fn a_task_that_is_too_large_to_read_ends_at_once_and_says_so() {
    let (gate, puppet) = start_with("timeout = '1h'", ALLOW_ALL).await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(1).await;
    puppet.chunk("answer", text(&" ".repeat(11 << 20)), false);
    let task = ended(&gate, &task).await;
    assert_eq!(ending(&task), UNKNOWN);
    assert!(task.status.text().contains("too large"), "{}", task.status.text());
}

#[tokio::test]
async fn a_question_with_no_words_and_no_time_is_new_once_the_agent_has_worked_in_between() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "Refund it").await;
    for count in [1, 2] {
        puppet.message(count).await;
        puppet.status("WORKING", Value::Null);
        puppet.lock().stream = None;
        puppet.status("INPUT_REQUIRED", Value::Null);
        let asked = until(&gate, &task, |task| task.status.state != Working).await;
        assert_eq!(asked.status.state, InputRequired);
        start_task(&gate, asked.follow_up("yes")).await;
    }
}
