//! Policy, approvals and guards on each message to an agent, and who can see which task.

use countersign_protocol::TaskState::{AuthRequired, Canceled, Completed, InputRequired, Rejected};
use countersign_protocol::{ErrorKind, ListTasksRequest, Part};

use super::*;
use crate::support::{Tools, artifact, ending, needing};

const POLICY: &str = r#"
permit (principal, action == Action::"billing", resource)
when { context.input.parts.isEmpty() && !(context.input has question) };
@approval("sre")
permit (principal, action == Action::"billing", resource) when { context.input has question };
permit (principal, action == Action::"billing", resource)
when { context.input has data && context.input.data == { amount: 5 } };
forbid (principal, action, resource) when { context.input.text like "*everything*" };
"#;

#[tokio::test]
async fn the_policy_reads_a_messages_text_and_its_other_parts() {
    let (gate, puppet) = start_with("", POLICY).await;
    let (small, large) =
        (Part::data(json!({ "amount": 5.0 })), Part::data(json!({ "amount": 500 })));
    for (parts, expected) in [
        (vec![], Completed),
        (vec![small.clone()], Completed),
        (vec![large.clone()], Rejected),
        (vec![small, large], Rejected),
        (vec![Part::raw("refund all")], Rejected),
        (vec![Part::text("refund all").with_filename("run.sh")], Rejected),
        (vec!["refund everything".into()], Rejected),
    ] {
        let message = Message::new([Part::text("done")].into_iter().chain(parts));
        assert_eq!(
            send(&gate, "monitor", message.clone()).await.status.state,
            expected,
            "{message:?}"
        );
    }
    assert_eq!(puppet.lock().received.len(), 2);

    assert_eq!(gate.operate(&["policy", "check"]).await.code, 0);
    for (input, outcome) in [
        (json!({ "text": "hi" }), "run"),
        (json!({ "text": "yes", "question": "Sure?" }), "wait"),
        (json!({ "data": { "amount": 6 } }), "reject"),
    ] {
        let request = json!({ "skill": "billing", "input": input }).to_string();
        let explain = ["policy", "explain", "--as", "monitor", "--data", &request, "-o", "json"];
        assert_eq!(gate.operate(&explain).await.json()["outcome"], outcome);
    }
    gate.write("policy.cedar", &POLICY.replace("input.text", "input.txt"));
    assert_eq!(gate.operate(&["policy", "check"]).await.code, 1);
}

#[tokio::test]
async fn a_plan_shows_and_binds_every_part_and_nothing_is_sent_until_it_is_approved() {
    let (mut gate, puppet) = start_with("", &needing("sre")).await;
    let (note, scan) = (Part::raw("Refund twice").with_filename("note.txt"), vec![0xff; 2 << 20]);
    let mut message = Message::new(["done".into(), note, Part::raw(scan)]).with_metadata("k", "v");
    message.context_id = "mine".into();
    let task = send(&gate, "monitor", message.clone()).await;
    assert_eq!(task.status.state, AuthRequired);
    let plan = artifact(&task, "plan");
    let input = &plan["input"];
    assert_eq!(
        [&input["text"], &input["parts"][0]["text"], &input["conversation"]],
        ["done", "Refund twice", "mine"]
    );
    assert_eq!(
        (&input["metadata"], &input["parts"][1]["bytes"]),
        (&json!({ "k": "v" }), &json!(2 << 20))
    );
    assert!(plan["warnings"][0].as_str().unwrap().contains("cannot show"));
    assert!(plan.to_string().len() < 4000);
    let shown = gate.command("oncall", &["approvals", "show", &task.id], "").await.stdout;
    assert!(
        shown.contains("A message to the agent billing") && shown.contains("Refund twice"),
        "{shown}"
    );

    gate.restart().await;
    assert_eq!(puppet.lock().received.len(), 0);
    gate.vote("oncall", "approve", &task).await.unwrap();
    assert_eq!(ended(&gate, &task).await.status.state, Completed);
    assert_eq!(puppet.message(1).await["message"]["parts"], json!(message.parts));

    let waiting = send(&gate, "monitor", "done too").await;
    let canceled = client(&gate, "monitor").await.cancel(&waiting.id).await.unwrap();
    assert_eq!(
        (canceled.status.state, &receipt(&gate, &canceled).await["ran"]),
        (Canceled, &json!("no"))
    );
    assert_eq!(puppet.lock().received.len(), 1);
}

#[tokio::test]
async fn an_answer_has_its_own_plan_approval_and_intent() {
    let (gate, puppet) = start_with("", POLICY).await;
    let question = ask_question(&gate, &puppet).await;
    let answer = question.follow_up("yes");
    let waiting = send(&gate, "monitor", answer.clone()).await;
    let plan = artifact(&waiting, "plan");
    assert_eq!((waiting.status.state, &plan["number"]), (AuthRequired, &json!(2)));
    assert_eq!([&plan["input"]["question"], &plan["input"]["text"]], ["All of it?", "yes"]);
    assert!(!json!(waiting).to_string().contains("inner-task"));

    let ballot = json!({ "decision": "return", "note": "Only half" });
    gate.cast("oncall", &waiting, ballot).await.unwrap();
    until(&gate, &waiting, |task| task.status.reason() == Some("RETURNED")).await;
    let corrected = send(&gate, "monitor", question.follow_up("done with half")).await;
    assert_eq!(artifact(&corrected, "plan")["input"]["question"], "All of it?");
    assert_eq!(puppet.lock().received.len(), 1);
    gate.vote("oncall", "approve", &corrected).await.unwrap();
    let task = ended(&gate, &question).await;
    assert_eq!(task.status.state, Completed);
    assert_eq!(send(&gate, "monitor", answer).await, task);
    assert_eq!(puppet.message(2).await["message"]["parts"], text("done with half"));

    assert_eq!(receipt(&gate, &task).await["planDigest"], crate::support::digest(&corrected));
    assert_eq!((gate.audited("call").await.len(), gate.audited("withdrawal").await.len()), (2, 0));
    assert_eq!(gate.operate(&["audit", "verify"]).await.code, 0);
}

#[tokio::test]
async fn a_task_whose_answer_is_refused_or_late_never_says_that_nothing_ran() {
    let (mut gate, puppet) = start_with("", POLICY).await;
    let question = ask_question(&gate, &puppet).await;
    let denied = send(&gate, "monitor", question.follow_up("everything")).await;
    assert_eq!(ending(&denied), (Rejected, "POLICY_DENIED", "yes"));
    assert!(!denied.status.text().contains("Nothing ran"), "{}", denied.status.text());
    eventually("the agent is told", async || puppet.lock().cancels.len() == 1).await;

    gate.edit_config("[policy]\n", "[policy]\nexpiry = '5s'\n");
    gate.restart().await;
    let task = start_task(&gate, "Refund it").await;
    puppet.message(2).await;
    puppet.status("INPUT_REQUIRED", Value::Null);
    assert_eq!(ending(&ended(&gate, &task).await), (Rejected, "APPROVAL_EXPIRED", "yes"));
    eventually("the agent is told", async || puppet.lock().cancels.len() == 2).await;
}

/// A message that opens another task in the same conversation.
fn beside(task: &Task) -> Message {
    let mut message = Message::from("done");
    message.context_id.clone_from(&task.context_id);
    message
}

#[tokio::test]
async fn a_message_waits_while_the_agent_works_and_cannot_answer_what_it_then_asks() {
    let (gate, puppet) = start_with("", POLICY).await;
    for (state, expected) in [("INPUT_REQUIRED", "PLAN_STALE"), ("COMPLETED", "")] {
        let sent = puppet.lock().received.len() + 1;
        let first = start_task(&gate, "Refund it").await;
        puppet.message(sent).await;
        let early = start_task(&gate, beside(&first)).await;
        until(&gate, &early, |task| task.status.text().contains("earlier message")).await;
        puppet.status(state, text("All of it?"));
        assert_eq!(ended(&gate, &early).await.status.reason().unwrap_or_default(), expected);
        assert_eq!(puppet.lock().received.len(), sent + usize::from(expected.is_empty()));
    }
}

#[tokio::test]
async fn an_approver_sees_every_open_question_and_is_warned_of_any_that_cannot_be_shown() {
    let (gate, puppet) = start_with("", POLICY).await;
    let first = ask_question(&gate, &puppet).await;
    let mut more = beside(&first);
    more.parts = vec![Part::text("Refund another")];
    let second = send(&gate, "monitor", more).await;
    gate.vote("oncall", "approve", &second).await.unwrap();
    puppet.message(2).await;
    puppet.status("INPUT_REQUIRED", text(&"And this? ".repeat(500)));
    until(&gate, &second, |task| task.status.state == InputRequired).await;
    let answer = send(&gate, "monitor", first.follow_up("yes")).await;
    let plan = artifact(&answer, "plan");
    assert!(plan["input"]["question"].as_str().unwrap().starts_with("All of it?\n\nAnd this?"));
    assert!(plan["warnings"][0].as_str().unwrap().contains("cannot show"), "{plan}");

    // A question that is answered meanwhile makes no plan stale.
    let waiting = send(&gate, "monitor", beside(&first)).await;
    let other_answer = send(&gate, "monitor", second.follow_up("done")).await;
    for task in [other_answer, waiting] {
        gate.vote("oncall", "approve", &task).await.unwrap();
        assert_eq!(ended(&gate, &task).await.status.state, Completed);
    }
}

#[tokio::test]
async fn after_the_gate_has_lost_track_of_a_task_any_message_may_be_an_answer() {
    let (mut gate, puppet) = start_with("", POLICY).await;
    let lost = start_task(&gate, "Refund it").await;
    until_taken(&gate, &lost).await;
    gate.edit_config("[agents.billing]", "[agents.billing]\nheaders.x-team = 'a'");
    gate.restart().await;
    assert_eq!(ending(&ended(&gate, &lost).await), (TaskState::Failed, "PLAN_STALE", "yes"));
    for _ in 0..2 {
        let waiting = send(&gate, "monitor", beside(&lost)).await;
        assert_eq!(waiting.status.state, AuthRequired);
        gate.vote("oncall", "approve", &waiting).await.unwrap();
        assert_eq!(ended(&gate, &waiting).await.status.state, Completed);
    }
    assert_eq!(puppet.lock().received.len(), 3);
}

#[tokio::test]
async fn a_bare_reply_to_an_answer_settles_its_question() {
    let (gate, puppet) = start_with("", POLICY).await;
    let question = ask_question(&gate, &puppet).await;
    let answer = send(&gate, "monitor", question.follow_up("reply")).await;
    gate.vote("oncall", "approve", &answer).await.unwrap();
    ended(&gate, &answer).await;
    assert_eq!(send(&gate, "monitor", beside(&question)).await.status.state, Completed);
}

#[tokio::test]
async fn a_message_in_a_conversation_with_an_open_question_may_answer_it_whatever_its_task() {
    let (gate, puppet) = start_with("", POLICY).await;
    let question = ask_question(&gate, &puppet).await;
    client(&gate, "monitor").await.cancel(&question.id).await.unwrap();
    let waiting = send(&gate, "monitor", beside(&question)).await;
    assert_eq!(waiting.status.state, AuthRequired);
    assert_eq!(artifact(&waiting, "plan")["input"]["question"], "All of it?");
    assert_eq!(send(&gate, "lead", beside(&question)).await.status.state, Completed);

    let question = ask_question(&gate, &puppet).await;
    let answer = send(&gate, "monitor", question.follow_up("done")).await;
    gate.vote("oncall", "approve", &answer).await.unwrap();
    ended(&gate, &answer).await;
    assert_eq!(send(&gate, "monitor", beside(&question)).await.status.state, Completed);
}

#[tokio::test]
async fn an_answer_that_the_agent_refuses_leaves_its_question_open() {
    let (gate, puppet) = start().await;
    let question = ask_question(&gate, &puppet).await;
    for _ in 0..2 {
        let status = send(&gate, "monitor", question.follow_up("raise")).await.status;
        assert_eq!((status.state, status.reason()), (InputRequired, Some("INVALID_INPUT")));
        assert_eq!(
            status.text(),
            "The agent did not take that answer, and still asks:\nAll of it?"
        );
    }
    assert_eq!(send(&gate, "monitor", question.follow_up("done")).await.status.state, Completed);
}

#[tokio::test]
async fn an_equal_message_in_another_conversation_gets_only_a_warning() {
    let puppet = Puppet::start().await;
    let mut gate = configure(&puppet, "", &needing("sre"));
    gate.edit_config("[policy]\n", "[policy]\nrepeats = 'reject'\n");
    gate.restart().await;
    for (context, state, warnings) in [
        ("ann", AuthRequired, 0),
        ("bob", AuthRequired, 1),
        ("ann", Rejected, 0),
        ("", Rejected, 0),
    ] {
        let mut message = Message::from("Hello");
        message.context_id = context.into();
        let task = send(&gate, "monitor", message).await;
        let warned = json!(task.artifacts).to_string().matches("This repeats task").count();
        assert_eq!((task.status.state, warned), (state, warnings), "{context}");
    }
}

#[tokio::test]
async fn each_caller_has_conversations_and_tasks_of_its_own() {
    let (gate, puppet) = start().await;
    let in_context = |context: &str, references: &[&Task]| {
        let mut message = Message::from("done");
        message.context_id = context.into();
        message.reference_task_ids = references.iter().map(|task| task.id.clone()).collect();
        message.reference_task_ids.push("inner-task-1".into());
        message
    };
    let first = send(&gate, "monitor", in_context("shared", &[])).await;
    let theirs = puppet.message(1).await["message"]["contextId"].as_str().unwrap().to_owned();
    for (caller, context) in
        [("monitor", "shared"), ("lead", "shared"), ("stranger", "shared"), ("lead", &theirs)]
    {
        assert_eq!(send(&gate, caller, in_context(context, &[&first])).await.context_id, context);
    }
    let received = puppet.lock().received.clone();
    let member = |name: &str| {
        received.iter().map(|sent| sent["message"][name].to_string()).collect::<Vec<_>>()
    };
    let contexts = member("contextId");
    assert_eq!(contexts[0], contexts[1]);
    assert_eq!(contexts.iter().collect::<std::collections::HashSet<_>>().len(), 4);
    assert_eq!(member("referenceTaskIds"), ["null", "[\"inner-task-1\"]", "null", "null", "null"]);

    let question = ask_question(&gate, &puppet).await;
    let other = client(&gate, "lead").await;
    let refusal = other.send(question.follow_up("yes")).await.unwrap_err();
    assert_eq!(refusal.kind(), Some(ErrorKind::TaskNotFound));
    assert_eq!(until(&gate, &question, |_| true).await.status.state, InputRequired);
}

#[tokio::test]
async fn an_agents_tasks_and_scope_are_apart_from_the_gates_own() {
    let (puppet, tools) = (Puppet::start().await, Tools::start().await);
    let mut gate = configure(&puppet, &tools.config(""), ALLOW_ALL);
    gate.edit_config("scopes = [\"approve\"]", "scopes = [\"skill:billing\"]");
    gate.edit_config("scopes = [\"approve\"]", "scopes = [\"skill:kv.set\"]");
    gate.restart().await;
    assert_eq!(send(&gate, "oncall", "done").await.status.state, Completed);
    let refusal = client(&gate, "backup").await.send("done").await.unwrap_err();
    assert_eq!(refusal.kind(), Some(ErrorKind::PermissionDenied));
    let at_root =
        gate.send("monitor", json!({ "skill": "billing", "input": { "text": "done" } })).await;
    assert_eq!((at_root.status.state, puppet.lock().received.len()), (InputRequired, 1));

    // One message id is two requests at two agents.
    let own = gate.send("monitor", Message::from(Tools::request("a", 1)).with_id("one")).await;
    let fronted = send(&gate, "monitor", Message::from("done").with_id("one")).await;
    let clients = [gate.client("monitor").await, client(&gate, "monitor").await];
    for (client, listed, unseen) in
        [(&clients[0], vec![&own, &at_root], &fronted), (&clients[1], vec![&fronted], &at_root)]
    {
        let page = client.list_tasks(ListTasksRequest::default()).await.unwrap();
        let ids: Vec<_> = page.tasks.iter().map(|task| &task.id).collect();
        assert_eq!(ids, listed.iter().map(|task| &task.id).collect::<Vec<_>>());
        assert_eq!(
            client.cancel(&unseen.id).await.unwrap_err().kind(),
            Some(ErrorKind::TaskNotFound)
        );
    }
}

#[tokio::test]
async fn guards_repeats_and_shadow_mode_apply_to_messages() {
    let guard = "[guards.few]\nskills = ['billing']\nmax_changes = 2\nwindow = '1h'";
    let (mut gate, puppet) = start_with(guard, ALLOW_ALL).await;
    gate.edit_config("[policy]\n", "[policy]\nrepeats = 'reject'\n");
    gate.restart().await;
    let question = ask_question(&gate, &puppet).await;
    assert_eq!(
        ending(&send(&gate, "monitor", "Refund it").await),
        (Rejected, "DUPLICATE_REQUEST", "no")
    );
    assert_eq!(send(&gate, "monitor", question.follow_up("done")).await.status.state, Completed);
    assert_eq!(
        ending(&send(&gate, "monitor", "done again").await),
        (Rejected, "BUDGET_EXCEEDED", "no")
    );

    gate.edit_config("max_changes = 2", "max_changes = 9");
    gate.restart().await;
    let question = ask_question(&gate, &puppet).await;
    gate.edit_config("[policy]\n", "[policy]\nshadow = true\n");
    gate.restart().await;
    let answered = send(&gate, "monitor", question.follow_up("yes")).await;
    assert_eq!(ending(&answered), (Completed, "SHADOW", "yes"));
    assert_eq!(ending(&send(&gate, "monitor", "done again").await), (Completed, "SHADOW", "no"));
    assert_eq!(puppet.lock().received.len(), 3);
}

#[tokio::test]
async fn a_message_that_no_plan_could_hold_is_refused_with_no_task() {
    let (gate, _puppet) = start().await;
    let client = client(&gate, "monitor").await;
    for (part, kind) in [
        (Part::text("a".repeat(2 << 20)), ErrorKind::TooLarge),
        (Part::data(json!({ "order": 1u64 << 60 })), ErrorKind::InvalidParams),
    ] {
        assert_eq!(client.send(Message::from(part)).await.unwrap_err().kind(), Some(kind));
    }
    assert_eq!(client.list_tasks(ListTasksRequest::default()).await.unwrap().total_size, 0);
}

#[tokio::test]
async fn erasing_a_caller_covers_its_tasks_at_an_agent() {
    let (gate, puppet) = start().await;
    let task = start_task(&gate, "marker-private").await;
    puppet.message(1).await;
    puppet.chunk("answer", text("marker-"), false);
    puppet.chunk("answer", text("private"), true);
    puppet.status("COMPLETED", Value::Null);
    ended(&gate, &task).await;
    assert_eq!(gate.operate(&["erase", "monitor", "--yes"]).await.code, 0);
    let erased = ended(&gate, &task).await;
    let audit = gate.operate(&["audit", "list", "-o", "json"]).await.stdout;
    assert!(!(json!(erased).to_string() + &audit).contains("marker-"));
    receipt(&gate, &erased).await;
}
