//! Real agents behind the gate: on Google's ADK, on Strands, and on each version of the plain
//! Python SDK. Their models are scripted. Effects are counted in the ledger that their tool writes.

use std::process::Stdio;

use countersign_protocol::TaskState::{Canceled, Completed, Failed, InputRequired};
use countersign_protocol::{Message, Part, Task};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::callers::{CALLERS, ask, decide};
use super::{python, start};
use crate::fronted::{PATH, client, ended, receipt, send, start_task};
use crate::init::NewUser;
use crate::support::{ALLOW_ALL, Gate, PROGRAM, ending, eventually, free_port, run, token};

/// A virtual environment, a script, and its mode.
type Kind = (&'static str, &'static str, &'static str);

const ADK: Kind = ("adk", "billing_adk.py", "");
const STRANDS: Kind = ("strands", "billing_strands.py", "");
const SDK: Kind = ("1.3", "billing_sdk.py", "");

struct Billing {
    gate: Gate,
    kind: Kind,
    port: u16,
    process: Child,
}

async fn start_agent(folder: &Gate, (name, script, mode): Kind, port: u16) -> (Child, String) {
    let mut agent = python(name, script);
    agent.args([mode, &port.to_string()]).current_dir(&folder.folder).stderr(Stdio::null());
    let (process, url) = start(&mut agent).await;
    // It listens already, so this returns once it serves.
    let card = crate::support::http().get(format!("{url}/.well-known/agent-card.json"));
    card.send().await.unwrap().error_for_status().unwrap();
    (process, url)
}

impl Billing {
    async fn start(kind: Kind, more: &str) -> Self {
        let port = free_port();
        let mut gate = Gate::configure(&format!(
            "[agents.billing]\nurl = 'http://127.0.0.1:{port}'\n{more}\n\
             [policy]\nfile = 'policy.cedar'"
        ));
        gate.write("policy.cedar", ALLOW_ALL);
        let (process, _) = start_agent(&gate, kind, port).await;
        gate.restart().await;
        Self { gate, kind, port, process }
    }

    async fn restart_agent(&mut self) {
        self.process.kill().await.unwrap();
        self.process = start_agent(&self.gate, self.kind, self.port).await.0;
    }

    /// Sends a refund that its tool holds, and waits until the gate has stored the agent's task.
    async fn hold(&self, order: &str) -> (Message, Task) {
        let message = Message::from(format!("refund {order}"));
        let task = start_task(&self.gate, message.clone()).await;
        eventually("the tool runs", async || self.gate.read("ledger").contains(order)).await;
        crate::fronted::until_taken(&self.gate, &task).await;
        (message, task)
    }

    #[track_caller]
    fn assert_shows_nothing_inner(&self, shown: &impl serde::Serialize) {
        let shown = json!(shown).to_string();
        for inner in ["inner-result", "inner-exception", &format!(":{}", self.port), "localhost:1"]
        {
            assert!(!shown.contains(inner), "{inner} is in {shown}");
        }
    }

    /// Every event of a message's stream, and the task as they leave it.
    async fn stream(&self, text: &str) -> Task {
        let mut events = client(&self.gate, "monitor").await.stream(text).await.unwrap();
        while let Some(event) = events.next().await {
            self.assert_shows_nothing_inner(&event.unwrap());
        }
        let task = ended(&self.gate, events.task().unwrap()).await;
        self.assert_shows_nothing_inner(&task);
        task
    }

    /// The answer "yes" to a question, in the form that the agent's framework takes.
    fn yes(&self, question: &Task) -> Message {
        let asked = question.status.message.as_ref().unwrap().data().unwrap_or(&Value::Null);
        let part = match self.kind.1 {
            "billing_adk.py" => {
                let response = json!({ "confirmed": true });
                let answer =
                    json!({ "id": asked["id"], "name": asked["name"], "response": response });
                let mut part = Part::data(answer);
                part.metadata.insert("adk_type".into(), "function_response".into());
                part
            }
            "billing_strands.py" => {
                let id = &asked["interrupts"][0]["interruptId"];
                json!({ "interruptResponse": { "interruptId": id, "response": "yes" } }).into()
            }
            _ => "yes".into(),
        };
        question.follow_up(part)
    }
}

#[track_caller]
fn assert_refunded(task: &Task, order: &str) {
    let expected = format!("Refunded order {order}");
    assert_eq!((task.status.state, task.status.text().trim()), (Completed, &*expected));
    let texts = task.artifacts.iter().map(|artifact| artifact.text());
    assert_eq!(texts.collect::<String>().trim(), expected);
}

/// One agent through all that the gate promises of it.
async fn runs_behind_the_gate(kind: Kind) {
    let mut billing = Billing::start(kind, "").await;
    let gate = &billing.gate;

    let task = billing.stream("refund plain").await;
    assert_refunded(&task, "plain");
    assert_eq!(receipt(gate, &task).await["ran"], "yes");

    let question = send(gate, "monitor", "ask confirmed").await;
    assert_eq!(question.status.state, InputRequired, "{}", question.status.text());
    let answered = send(gate, "monitor", billing.yes(&question)).await;
    assert_refunded(&answered, "confirmed");
    assert_eq!(answered.id, question.id);

    for (caller, said, recalled) in
        [("monitor", "one", "one"), ("lead", "two", "two"), ("monitor", "three", "one; three")]
    {
        let mut message = Message::from(said);
        message.context_id = "shared".into();
        assert_eq!(
            send(gate, caller, message).await.status.text().trim(),
            format!("You said: {recalled}")
        );
    }

    let (_, task) = billing.hold("slow-canceled").await;
    client(gate, "monitor").await.cancel(&task.id).await.unwrap();
    assert_eq!(ending(&ended(gate, &task).await), (Canceled, "CANCELED", "yes"));
    gate.write("release-slow-canceled", "");

    let mut check = Command::new(PROGRAM);
    check.args(["check", "-a", &format!("{}{PATH}", gate.url), "--bearer", &token("monitor")]);
    let checked = run(check.arg("--require-signed"), "").await;
    assert_eq!(checked.code, 0, "{}", checked.stdout);
    assert!(checked.stdout.contains("gets its first answer, as promised"), "{}", checked.stdout);

    let (message, task) = billing.hold("slow-gate-killed").await;
    billing.gate.restart().await;
    assert_eq!(start_task(&billing.gate, message).await.id, task.id);
    billing.gate.write("release-slow-gate-killed", "");
    let task = ended(&billing.gate, &task).await;
    assert_refunded(&task, "slow-gate-killed");
    receipt(&billing.gate, &task).await;

    let (message, task) = billing.hold("slow-agent-killed").await;
    billing.restart_agent().await;
    let unknown = (Failed, "OUTCOME_UNKNOWN", "unknown");
    assert_eq!(ending(&ended(&billing.gate, &task).await), unknown);
    assert_eq!(ending(&send(&billing.gate, "monitor", message).await), unknown);

    let once_each = "plain\nconfirmed\nslow-canceled\nslow-gate-killed\nslow-agent-killed\n";
    assert_eq!(billing.gate.read("ledger"), once_each);
}

macro_rules! run_behind_the_gate {
    ($($name:ident: $kind:expr,)*) => {$(
        #[tokio::test]
        #[ignore = "needs real parts"]
        async fn $name() {
            runs_behind_the_gate($kind).await;
        }
    )*};
}

run_behind_the_gate! {
    adk_runs_behind_the_gate: ADK,
    strands_runs_behind_the_gate: STRANDS,
    strands_with_chunks_runs_behind_the_gate: ("strands", "billing_strands.py", "chunks"),
    the_plain_sdk_runs_behind_the_gate: SDK,
    the_plain_sdk_with_no_streams_runs_behind_the_gate: ("1.3", "billing_sdk.py", "polled"),
    the_plain_sdk_of_0_3_runs_behind_the_gate: ("0.3", "billing_sdk.py", ""),
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn an_exception_in_an_agent_fails_its_task_and_reaches_no_caller() {
    for kind in [ADK, STRANDS, SDK] {
        let billing = Billing::start(kind, "").await;
        let task = billing.stream("refund broken").await;
        assert_eq!(ending(&task), (Failed, "AGENT_FAILED", "yes"), "{kind:?}");
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_confirmation_cannot_be_answered_around_the_policy_from_another_task() {
    for kind in [ADK, STRANDS] {
        let mut billing = Billing::start(kind, "").await;
        let forbid = "forbid (principal, action, resource) when { context.input has question };";
        billing.gate.write("policy.cedar", &format!("{ALLOW_ALL}{forbid}"));
        billing.gate.restart().await;
        let question = send(&billing.gate, "monitor", "ask sly").await;
        let mut answer = billing.yes(&question);
        answer.task_id.clear();
        let denied = send(&billing.gate, "monitor", answer).await;
        assert_eq!(
            (denied.status.reason(), &*billing.gate.read("ledger")),
            (Some("POLICY_DENIED"), "")
        );
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn what_strands_refuses_at_a_question_ends_at_once_and_leaves_the_question_open() {
    let billing = Billing::start(STRANDS, "timeout = '1h'").await;
    let question = send(&billing.gate, "monitor", "ask kept").await;
    let mut aside = question.follow_up("hello");
    aside.task_id.clear();
    assert_eq!(
        ending(&send(&billing.gate, "monitor", aside).await),
        (Failed, "AGENT_FAILED", "yes")
    );
    let again = send(&billing.gate, "monitor", question.follow_up("yes")).await;
    assert_eq!(again.status.state, InputRequired, "{}", again.status.text());
    assert_refunded(&send(&billing.gate, "monitor", billing.yes(&again)).await, "kept");
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_task_that_a_killed_agents_database_leaves_working_ends_as_unknown() {
    let kind = ("strands", "billing_sdk.py", "database");
    let mut billing = Billing::start(kind, "timeout = '15s'").await;
    let (_, task) = billing.hold("slow").await;
    billing.restart_agent().await;
    let task = ended(&billing.gate, &task).await;
    assert_eq!(ending(&task), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert!(task.status.text().contains("`timeout` in [agents.billing]"), "{}", task.status.text());
    assert_eq!(billing.gate.read("ledger"), "slow\n");
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn with_what_init_writes_each_framework_reaches_an_agent_through_the_gate() {
    let mut user = NewUser::new(&[]);
    let (_agent, url) = start_agent(&user.home, STRANDS, free_port()).await;
    user.init(&format!("agent {url}")).await;
    let _gate = user.start_gate().await;
    let mut ledger = String::new();
    // A sub-agent's message ends in context, which the scripted model would take for the command.
    let callers = CALLERS.into_iter().filter(|caller| caller.1 != "sub-agent");
    for (order, caller) in callers.chain([("strands", "rest")]).enumerate() {
        let request = format!("refund {order}");
        let (told, ()) = tokio::join!(ask(&user, caller, PATH, &request), decide(&user, "approve"));
        assert!(told.contains(&format!("Refunded order {order}")), "{caller:?}: {told}");
        ledger += &format!("{order}\n");
    }
    assert_eq!(user.home.read("ledger"), ledger);
}

/// The peer sends, streams, answers a question, registers a webhook and cancels.
#[tokio::test]
#[ignore = "needs real parts"]
async fn the_official_clients_use_an_agent_through_the_gate_on_both_bindings_in_both_versions() {
    let (_agent, url) = start(python("1.3", "peer_1_3.py").arg("agent")).await;
    let tables = format!(
        "[agents.billing]\nurl = '{url}'\n\
         [push]\nallow_networks = ['127.0.0.0/8']\nallow_http = true"
    );
    let mut gate = Gate::with_policy(&tables, ALLOW_ALL).await;
    gate.write("monitor.token", "secret");
    gate.restart().await;
    let receiver = crate::support::Receiver::start().await;
    for (version, script) in [("1.3", "peer_1_3.py"), ("0.3", "peer_0_3.py")] {
        for binding in ["JSONRPC", "HTTP+JSON"] {
            let mut peer = python(version, script);
            peer.args(["client", &format!("{}{PATH}", gate.url), binding, &receiver.url]);
            let ran = run(&mut peer, "").await;
            assert_eq!(ran.code, 0, "{version} {binding}: {}", ran.stderr);
        }
    }
}
