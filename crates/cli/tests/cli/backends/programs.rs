//! What a program is given, and what becomes of its output and its processes.

use countersign_protocol::TaskState::*;
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::{Value, json};

use super::{AWKWARD, CREDENTIAL, call, is_refused, start, start_with};
use crate::support::{
    Gate, PROGRAM, artifact, assert_completed, ending, eventually, needing, with_timeout,
};

const RECORD: &str = r#"
[programs.ops]
env = { KEY = { file = "credential" }, MODE = "plain" }
[programs.ops.tools.record]
command = ["./tool", "record", "--zone", { argument = "zone" }]
input.zone = { type = "string" }
input.note = { type = "string", default = "none" }
[skills.record]
backend = "ops"
tool = "record"
"#;

fn words(gate: &Gate) -> Vec<String> {
    gate.read("words").split_terminator('\0').map(Into::into).collect()
}

/// A skill `ID` whose tool runs a line of shell that the operator wrote.
fn shell(id: &str, line: &str) -> String {
    format!(
        "[programs.ops.tools.{id}]\ncommand = ['sh', '-c', {line:?}]\n\
         [skills.{id}]\nbackend = 'ops'\ntool = '{id}'\n"
    )
}

/// Whether the process whose id is in this file still runs. In a container, one that has ended may
/// never be reaped.
fn is_running(gate: &Gate, file: &str) -> bool {
    let id: i32 = gate.read(file).trim().parse().unwrap();
    let state = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    test_kill_process(Pid::from_raw(id).unwrap()).is_ok() && !state.contains(") Z ")
}

async fn wait_for_group_to_end(gate: &Gate) {
    for file in ["parent", "child"] {
        eventually("the process has ended", async || !is_running(gate, file)).await;
    }
}

#[tokio::test]
async fn a_value_arrives_as_one_word_and_on_stdin_or_is_refused_before_a_plan_is_made() {
    let gate = start(RECORD).await;
    for value in AWKWARD {
        let task = call(&gate, "record", json!({ "zone": value, "note": value })).await;
        if value.starts_with('-') {
            assert!(is_refused(&task) && task.status.text().contains("option"), "{task:?}");
            continue;
        }
        assert_eq!(artifact(&task, "result"), &json!({ "recorded": true }));
        assert_eq!(words(&gate), ["--zone", value]);
        let stdin: Value = serde_json::from_str(&gate.read("stdin")).unwrap();
        assert_eq!(stdin, json!({ "note": value }));
        let command = ["./tool", "record", "--zone", value];
        assert_eq!(artifact(&task, "plan")["call"], json!({ "command": command, "stdin": stdin }));
    }
    for input in [json!({}), json!({ "zone": 1 }), json!({ "zone": "a", "command": "id" })] {
        assert!(is_refused(&call(&gate, "record", input).await));
    }
    assert!(!gate.path("planted").exists());

    let env = gate.read("env");
    assert!(env.contains(&format!("KEY={CREDENTIAL}\n")) && env.contains("MODE=plain"), "{env}");
    assert!(!env.contains("TOKEN") && !env.contains("COUNTERSIGN_LOG"), "{env}");
}

#[tokio::test]
async fn a_dash_needs_the_operators_leave_in_the_call_and_in_each_of_its_reads() {
    let tables = RECORD.replace("\"zone\" }]", "\"zone\", allow_dash = true }]")
        + r#"
        [programs.ops.tools.look]
        command = ["./tool", "read", { argument = "name" }]
        input.name = { type = "string", maxLength = 5 }
        [skills.with_fact]
        backend = "ops"
        tool = "record"
        facts.a = { tool = "look", arguments.name = { argument = "note" }, optional = true }
        [skills.with_reconcile]
        backend = "ops"
        tool = "record"
        reconcile = { tool = "look", arguments.name = { argument = "note" }, equals = 7 }
        "#;
    let gate = start(&tables).await;
    for skill in ["with_fact", "with_reconcile"] {
        for note in ["-rf", "too long"] {
            let task = call(&gate, skill, json!({ "zone": "a", "note": note })).await;
            assert!(is_refused(&task) && task.status.text().contains("look"), "{task:?}");
        }
    }
    assert!(!gate.path("words").exists());
    let task = call(&gate, "with_fact", json!({ "zone": "-rf" })).await;
    assert_eq!((&artifact(&task, "plan")["facts"]["a"], &*words(&gate)[1]), (&json!(7), "-rf"));
}

#[tokio::test]
async fn approvers_see_the_exact_command_line_with_its_secrets_masked_and_an_edit_makes_it_stale() {
    let tables = format!("{RECORD}secret_arguments = ['note']\n{}", shell("other", "true"));
    let mut gate = start_with(&tables, &needing("sre")).await;
    let request = |zone| json!({ "skill": "record", "input": { "zone": zone, "note": "marker" } });
    let task = gate.ask(request("a b\n--force")).await;
    let shown = gate.command("oncall", &["approvals", "show", &task.id], "").await.stdout;
    let line = r#"./tool record --zone "a b\n--force""#;
    assert!(shown.contains(&format!("Plan: Run {line}\n")), "{shown}");
    assert!(
        shown.contains(&format!("  {line}\n  stdin: {{\n    \"note\": \"[hidden]\"")),
        "{shown}"
    );

    gate.edit_config("\"true\"", "\"false\"");
    gate.restart().await;
    let done = gate.approve_and_wait(&task).await;
    assert_completed(&done);
    assert_eq!(gate.read("stdin"), "{\"note\":\"marker\"}\n");
    assert!(!(json!(done).to_string() + &shown + &gate.read("log")).contains("marker"));

    let task = gate.ask(request("b")).await;
    gate.edit_config("\"--zone\"", "\"--delete-zone\"");
    gate.restart().await;
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));
}

#[tokio::test]
async fn the_policy_sees_a_default_as_if_the_request_had_given_it() {
    let policy = r#"permit (principal, action, resource) unless { context.input.note == "none" };"#;
    let gate = start_with(RECORD, policy).await;
    let task = call(&gate, "record", json!({ "zone": "a" })).await;
    assert_eq!(ending(&task), (Rejected, "POLICY_DENIED", "no"));
    assert_completed(&call(&gate, "record", json!({ "zone": "a", "note": "b" })).await);
    let checked = gate.operate(&["policy", "check", "-o", "json"]).await;
    assert!(checked.code == 0 && !checked.stdout.contains("note"), "{}", checked.stdout);
}

#[tokio::test]
async fn a_programs_exit_and_output_decide_how_its_task_ends() {
    let tables = [
        "[programs.ops]\nenv.KEY = { file = 'credential' }\n".into(),
        shell("text", "echo \"purged with $KEY\""),
        shell("list", "echo '[1, 2]'; echo noise >&2"),
        shell("fails", "echo out; seq 100000 >&2; echo \"no zone for $KEY\" >&2; exit 3"),
        shell("dies", "kill -9 $$"),
        shell("floods", "head -c 300000000 /dev/zero && touch flooded"),
        shell("detaches", "sleep 30 & echo $! > child; echo started"),
        shell("pretends", "echo '{\"ok\": false}'")
            + "success = { pointer = '/ok', equals = true }\n",
        shell("absent", "").replace("'sh', '-c', \"\"", "'./absent'"),
    ];
    let gate = start(&tables.concat()).await;
    let run = async |skill| call(&gate, skill, json!({})).await;

    let text = run("text").await;
    let part = &text.artifact("result").unwrap().parts[0];
    assert_eq!((part.as_text(), &*part.media_type), (Some("purged with [hidden]\n"), "text/plain"));
    assert_eq!(artifact(&run("list").await, "result"), &json!([1, 2]));

    for (skill, words) in [
        ("fails", "100000\nno zone for [hidden]. The call was made."),
        ("fails", "exit status: 3"),
        ("dies", "SIGKILL"),
        ("pretends", "{\"ok\":false}"),
    ] {
        let task = run(skill).await;
        assert_eq!(ending(&task), (Failed, "TOOL_ERROR", "yes"));
        assert!(task.status.text().contains(words), "{}", task.status.text());
    }
    assert_eq!(ending(&run("absent").await), (Failed, "TOOL_UNAVAILABLE", "no"));

    assert_eq!(ending(&run("floods").await), (Completed, "RESULT_WITHHELD", "yes"));
    assert!(gate.path("flooded").exists());
    #[cfg(target_os = "linux")]
    assert!(gate.peak_memory() < 250 << 20, "the output was kept");

    assert_completed(&run("detaches").await);
    assert!(is_running(&gate, "child"));
    countersign_campaign::signal(gate.read("child").trim().parse().unwrap(), Signal::KILL).unwrap();
}

const HANG: &str = r#"
[programs.ops.tools.hang]
command = ["./tool", "hang"]
[skills.hang]
backend = "ops"
tool = "hang"
"#;

#[tokio::test]
async fn a_timeout_ends_the_whole_process_group_and_a_skill_can_set_its_own() {
    let slow = shell("slow", "sleep 3; echo done") + "timeout = '80s'";
    let gate =
        start(&format!("[programs.ops]\ntimeout = '2s'\n{HANG}idempotent = true\n{slow}")).await;
    let (hung, slow) = tokio::join!(call(&gate, "hang", json!({})), call(&gate, "slow", json!({})));
    assert_eq!(ending(&hung), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert!(hung.status.text().contains("2s (`timeout` in [skills.\"hang\"]"), "{hung:?}");
    wait_for_group_to_end(&gate).await;
    assert_eq!(gate.read("starts"), "hang\n");
    assert_completed(&slow);
}

#[tokio::test]
async fn a_program_outlives_the_gate_only_until_its_timeout_and_not_at_all_if_it_may_be_repeated() {
    for more in ["timeout = '5s'", "timeout = '1h'\nidempotent = true"] {
        let mut gate = start_with(&format!("{HANG}{more}"), &needing("sre")).await;
        let task = gate.ask(json!({ "input": {} })).await;
        gate.vote("oncall", "approve", &task).await.unwrap();
        eventually("the program runs", async || !gate.read("child").is_empty()).await;
        gate.kill().await;
        wait_for_group_to_end(&gate).await;
    }
}

#[tokio::test]
async fn a_program_that_outlives_the_gate_gets_all_of_its_input() {
    let mut gate = start_with(RECORD, &needing("sre")).await;
    let note = "n".repeat(500_000);
    let task = gate.ask(json!({ "input": { "zone": "a", "note": note } })).await;
    gate.write("hold", "before");
    gate.vote("oncall", "approve", &task).await.unwrap();
    eventually("the program runs", async || gate.path("at").exists()).await;
    gate.kill().await;
    gate.write("hold", "");
    eventually("it has ended", async || gate.path("env").exists()).await;
    assert!(gate.read("stdin") == format!("{}\n", json!({ "note": note })));
}

/// This is what is left of a gate that died between starting the watchdog and the program.
#[tokio::test]
async fn a_watchdog_whose_program_never_started_exits() {
    let no_writer = || std::io::pipe().unwrap().0;
    let mut watchdog = tokio::process::Command::new(PROGRAM);
    watchdog
        .args(["watchdog", "3600000"])
        .stdin(no_writer())
        .stdout(no_writer())
        .stderr(no_writer());
    assert!(with_timeout(watchdog.kill_on_drop(true).status()).await.unwrap().success());
}
