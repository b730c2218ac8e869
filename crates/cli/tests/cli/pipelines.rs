//! `send` in a pipeline that gives up, is killed, or runs again. The MCP server is a stand-in.

use std::process::Stdio;

use countersign_protocol::{Task, TaskState::*, Terms};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;

use crate::support::{
    ALLOW_ALL, CommandOutput, Fault, FaultyProxy, Gate, Mode, PROGRAM, TIMEOUT, Tools, ending,
    eventually, token, with_timeout,
};

/// The flags that the manual recommends for a pipeline, except `--timeout`.
const PIPELINE: [&str; 5] = ["--withdraw", "--rejoin", "--fail", "--message-id", "run-7"];

struct Job {
    process: Child,
    stderr: BufReader<ChildStderr>,
}

impl Job {
    fn start(gate: &Gate, flags: &[&str]) -> Self {
        let mut send = Command::new(PROGRAM);
        send.args(["send", "-o", "json", "-a", &gate.url, "--data"])
            .arg(Tools::request("a", 1).to_string())
            .args(flags)
            .env("A2ACLI_BEARER", token("monitor"));
        let mut process =
            send.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { stderr: BufReader::new(process.stderr.take().unwrap()), process }
    }

    /// Reads the next task id that the job prints.
    async fn task_id(&mut self) -> String {
        loop {
            let mut line = String::new();
            let read = timeout(TIMEOUT, self.stderr.read_line(&mut line)).await;
            assert!(read.expect("a task id").unwrap() > 0, "it ended with no further task id");
            if let Some(id) = line.strip_prefix("task: ") {
                return id.trim().into();
            }
        }
    }

    /// Reads the task ids that the job prints until one waits for approval, and returns that task.
    async fn waiting(&mut self, gate: &Gate) -> Task {
        loop {
            let id = self.task_id().await;
            eventually("it settles", async || task(gate, &id).await.status.state.is_settled())
                .await;
            let settled = task(gate, &id).await;
            if settled.status.state == AuthRequired {
                return settled;
            }
        }
    }

    async fn stop(self, signal: Signal) -> CommandOutput {
        countersign_campaign::signal(self.process.id().unwrap(), signal).unwrap();
        self.end().await
    }

    async fn end(mut self) -> CommandOutput {
        let output = with_timeout(self.process.wait_with_output()).await.unwrap();
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).await.unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        CommandOutput { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

async fn site() -> (Tools, Gate) {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("target = \"key\"")).await;
    (tools, gate)
}

async fn task(gate: &Gate, id: &str) -> Task {
    gate.client("monitor").await.get_task(id).await.unwrap()
}

async fn tasks(gate: &Gate) -> Vec<Task> {
    gate.client("monitor").await.list_tasks(Default::default()).await.unwrap().tasks
}

#[track_caller]
fn assert_failed(ran: &CommandOutput, exit: i32, code: &str, task_id: &str) {
    let error = &ran.json()["error"];
    assert_eq!(
        (ran.code, error["code"].as_str(), error["taskId"].as_str()),
        (exit, Some(code), Some(task_id)),
        "{}",
        ran.stderr
    );
}

#[track_caller]
fn assert_succeeded(ran: &CommandOutput, task_id: &str) {
    assert_eq!((ran.code, ran.json()["task"]["id"].as_str()), (0, Some(task_id)), "{}", ran.stderr);
}

/// Runs `send` until it times out, and returns the task that it left. Tries again with a longer
/// timeout if no task id was printed in time.
async fn time_out(tools: &Tools, flags: &[&str]) -> (Gate, Task) {
    for limit in ["1s", "4s", "16s"] {
        let gate = Gate::start(&tools.config("")).await;
        let ran = Job::start(&gate, &[flags, &["--timeout", limit]].concat()).end().await;
        if let Some(id) = ran.stderr.lines().find_map(|line| line.strip_prefix("task: ")) {
            assert_failed(&ran, 5, "A2ACLI_ERR_TIMEOUT", id);
            let left = task(&gate, id).await;
            return (gate, left);
        }
    }
    panic!("no task was ever named");
}

#[tokio::test]
async fn the_task_id_is_printed_while_the_call_still_runs_and_stdout_stays_json() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), ALLOW_ALL).await;
    tools.set_mode(Mode::WritesAndHangs);
    let mut job = Job::start(&gate, &[]);
    let id = job.task_id().await;
    tools.set_mode(Mode::Works);
    assert_succeeded(&job.end().await, &id);
}

#[tokio::test]
async fn a_timeout_alone_names_the_task_and_leaves_it_open() {
    let (_gate, left) = time_out(&Tools::start().await, &["--wait-for-approval"]).await;
    assert!(!left.status.state.is_terminal());
}

#[tokio::test]
async fn a_timeout_withdraws_the_request_so_that_nothing_is_left_to_approve() {
    let (gate, left) = time_out(&Tools::start().await, &PIPELINE).await;
    assert_eq!(left.status.state, Canceled);
    assert_eq!(gate.api("oncall", "", None).await.1["approvals"], json!([]));
}

#[tokio::test]
async fn a_signal_withdraws_a_retry_asks_anew_and_a_retry_after_success_runs_nothing() {
    let (tools, gate) = site().await;
    for signal in [Signal::TERM, Signal::INT] {
        let mut job = Job::start(&gate, &PIPELINE);
        let waiting = job.waiting(&gate).await;
        assert_failed(&job.stop(signal).await, 1, "COUNTERSIGN_STOPPED", &waiting.id);
        assert_eq!(gate.current(&waiting).await.status.state, Canceled);
        assert!(gate.vote("oncall", "approve", &waiting).await.is_err());
    }
    let mut job = Job::start(&gate, &PIPELINE);
    let waiting = job.waiting(&gate).await;
    gate.approve_and_wait(&waiting).await;
    assert_succeeded(&job.end().await, &waiting.id);
    assert_succeeded(&Job::start(&gate, &PIPELINE).end().await, &waiting.id);
    assert_eq!((tasks(&gate).await.len(), tools.calls().len()), (3, 1));
}

#[tokio::test]
async fn a_killed_run_leaves_a_deadline_and_its_retry_rejoins_under_the_same_id_or_another() {
    for retry in [&PIPELINE[..], &["--withdraw", "--rejoin", "--fail"]] {
        let (tools, gate) = site().await;
        let mut job = Job::start(&gate, &[&PIPELINE[..], &["--timeout", "1h"]].concat());
        let waiting = job.waiting(&gate).await;
        job.stop(Signal::KILL).await;
        let deadline = Terms::read(&waiting.metadata).unwrap().deadline.unwrap();
        assert!(
            (3000..=3605).contains(&deadline.since(waiting.status.timestamp.unwrap()).as_secs())
        );

        let mut job = Job::start(&gate, &[retry, &["--timeout", "1h"]].concat());
        assert_eq!(job.waiting(&gate).await.id, waiting.id);
        gate.approve_and_wait(&waiting).await;
        assert_succeeded(&job.end().await, &waiting.id);
        assert_eq!(tools.calls().len(), 1);
    }
}

#[tokio::test]
async fn a_retry_outlasts_the_deadline_of_the_run_that_was_killed() {
    let (tools, gate) = site().await;
    let mut killed = Job::start(&gate, &[&PIPELINE[..], &["--deadline", "3s"]].concat());
    let first = killed.task_id().await;
    killed.stop(Signal::KILL).await;
    let mut job = Job::start(&gate, &PIPELINE);
    assert_eq!(job.task_id().await, first);
    let second = job.waiting(&gate).await;
    assert_eq!(ending(&task(&gate, &first).await), (Failed, "DEADLINE_EXCEEDED", ""));
    gate.approve_and_wait(&second).await;
    assert_succeeded(&job.end().await, &second.id);
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_duplicate_is_followed_only_if_asked_and_only_if_it_is_the_callers_own() {
    let (_tools, gate) = site().await;
    let others = gate.send("assistant", Tools::request("a", 1)).await;
    let ran = Job::start(&gate, &PIPELINE).end().await;
    assert!(ran.code == 1 && ran.stdout.contains("DUPLICATE_REQUEST"), "{}", ran.stderr);
    gate.client("assistant").await.cancel(&others.id).await.unwrap();

    let own = gate.ask(Tools::request("a", 1)).await;
    let ran = Job::start(&gate, &[]).end().await;
    assert!(ran.code == 0 && ran.stderr.contains("--rejoin"), "{}", ran.stderr);
    let mut job = Job::start(&gate, &PIPELINE);
    assert_eq!(job.waiting(&gate).await.id, own.id);
    job.stop(Signal::TERM).await;
    assert_eq!(gate.current(&own).await.status.state, Canceled);
}

#[tokio::test]
async fn a_retry_asks_anew_after_an_outage_and_not_after_a_denial() {
    let (tools, gate) = site().await;
    let mut job = Job::start(&gate, &PIPELINE);
    let waiting = job.waiting(&gate).await;
    tools.set_mode(Mode::Down);
    assert_eq!(ending(&gate.approve_and_wait(&waiting).await).1, "TOOL_UNAVAILABLE");
    assert_eq!(job.end().await.code, 1);

    tools.set_mode(Mode::Works);
    let mut job = Job::start(&gate, &PIPELINE);
    gate.vote("oncall", "deny", &job.waiting(&gate).await).await.unwrap();
    for ran in [job.end().await, Job::start(&gate, &PIPELINE).end().await] {
        assert!(ran.code == 1 && ran.stdout.contains("APPROVAL_DENIED"), "{}", ran.stdout);
    }
    assert_eq!(tasks(&gate).await.len(), 2);
}

#[tokio::test]
async fn a_call_that_has_begun_is_not_withdrawn_and_the_retry_gets_its_outcome() {
    let (tools, gate) = site().await;
    tools.set_mode(Mode::WritesAndHangs);
    let mut job = Job::start(&gate, &PIPELINE);
    let waiting = job.waiting(&gate).await;
    gate.vote("oncall", "approve", &waiting).await.unwrap();
    tools.wait_for_calls(1).await;
    let ran = job.stop(Signal::TERM).await;
    assert_failed(&ran, 1, "COUNTERSIGN_NOT_WITHDRAWN", &waiting.id);
    assert!(ran.stderr.contains("cannot be taken back"), "{}", ran.stderr);

    let mut job = Job::start(&gate, &PIPELINE);
    assert_eq!(job.task_id().await, waiting.id);
    tools.set_mode(Mode::Works);
    assert_succeeded(&job.end().await, &waiting.id);
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_gate_that_is_down_is_not_said_to_have_withdrawn_anything() {
    let (_tools, mut gate) = site().await;
    let mut job = Job::start(&gate, &PIPELINE);
    let waiting = job.waiting(&gate).await;
    gate.kill().await;
    assert_failed(&job.stop(Signal::TERM).await, 1, "COUNTERSIGN_NOT_WITHDRAWN", &waiting.id);
}

#[tokio::test]
async fn a_request_with_no_answer_yet_is_withdrawn_whether_it_has_arrived_or_arrives_later() {
    for fault in [Fault::WithholdsResponse, Fault::DropsConnection, Fault::DelaysRequest] {
        let (tools, mut gate) = site().await;
        gate.pin_port().await;
        let port = gate.url.rsplit(':').next().unwrap().parse().unwrap();
        let proxy = FaultyProxy::start(port, "run-7", fault).await;
        let front = format!("http://127.0.0.1:{}", proxy.port);
        gate.edit_config("[agent]", &format!("[agent]\npublic_url = {front:?}"));
        if fault == Fault::DelaysRequest {
            gate.write("policy.cedar", ALLOW_ALL);
            gate.edit_config("[mcp.kv]", "[policy]\nfile = \"policy.cedar\"\n[mcp.kv]");
        }
        gate.restart().await;
        gate.url = front;

        let job = Job::start(&gate, &PIPELINE);
        proxy.wait_for_request().await;
        let ran = match fault {
            Fault::DropsConnection => job.end().await,
            _ => job.stop(Signal::TERM).await,
        };
        assert!(
            ran.code != 0 && ran.stderr.contains(" was withdrawn"),
            "{fault:?}: {}",
            ran.stderr
        );
        if fault == Fault::DelaysRequest {
            proxy.release().await;
        }
        let all = tasks(&gate).await;
        assert!(all.len() == 1 && all[0].status.state.is_terminal(), "{fault:?}: {all:?}");
        assert!(tools.calls().is_empty());
    }
}
