//! Real Google ADK and Strands as callers, of a gate just as `init` writes it. Their models are
//! scripted, and the MCP server is a stand-in.

use serde_json::{Value, json};
use tokio::process::Child;

use super::{python, repository};
use crate::init::NewUser;
use crate::support::{Tools, eventually, http, run};

/// Each framework, and each way in which it can ask another agent.
pub const CALLERS: [(&str, &str); 5] = [
    ("adk", "remote"),
    ("adk", "tool"),
    ("adk", "blocking-tool"),
    ("adk", "sub-agent"),
    ("strands", "tool"),
];

async fn start(tools: &Tools) -> (NewUser, Child) {
    let mut user = NewUser::new(&[]);
    user.init(&format!("mcp --tool set --url {}", tools.url)).await;
    let gate = user.start_gate().await;
    (user, gate)
}

/// Has a framework send `request` to the agent at `path`. Returns what its model is told.
pub async fn ask(user: &NewUser, (name, mode): (&str, &str), path: &str, request: &str) -> String {
    let mut caller = python(name, &format!("caller_{name}.py"));
    caller.args([mode, &format!("{}{path}", user.home.url), request]);
    caller.env("PYTHONPATH", repository("python"));
    let ran = run(caller.env("TOKEN", user.home.read("tokens/assistant.token").trim()), "").await;
    assert_eq!(ran.code, 0, "{name} {mode}: {}", ran.stderr);
    ran.stdout
}

async fn as_approver(user: &NewUser, path: &str) -> Value {
    let token = user.home.read("tokens/oncall.token");
    let request = http().get(format!("{}/api/approvals{path}", user.home.url));
    request.bearer_auth(token.trim()).send().await.unwrap().json().await.unwrap()
}

/// The waiting requests, once there are this many.
async fn waiting(user: &NewUser, count: usize) -> Vec<Value> {
    let inbox = async || as_approver(user, "").await["approvals"].as_array().unwrap().clone();
    eventually("the request waits", async || inbox().await.len() == count).await;
    let mut requests = Vec::new();
    for request in inbox().await {
        requests
            .push(as_approver(user, &format!("/{}", request["taskId"].as_str().unwrap())).await);
    }
    requests
}

/// Waits for one request, and decides it with the command that `init` printed.
pub async fn decide(user: &NewUser, decision: &str) {
    let id = waiting(user, 1).await[0]["taskId"].as_str().unwrap().to_owned();
    let command = user.command(" approve ").replace("TASK_ID", &id);
    user.type_in(&command.replace(" approve ", &format!(" {decision} "))).await;
}

fn request(key: &str) -> String {
    json!({ "input": { "key": key, "value": 1 } }).to_string()
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn each_framework_gets_a_gated_result_and_a_denial_that_its_model_can_read() {
    let tools = Tools::start().await;
    let (user, _gate) = start(&tools).await;
    for (calls, caller) in CALLERS.into_iter().enumerate() {
        let (to_deny, to_approve) = (request("denied"), request(&format!("key-{calls}")));
        let denial = "deny --note 'Not on a Friday'";
        let (told, ()) = tokio::join!(ask(&user, caller, "", &to_deny), decide(&user, denial));
        assert!(
            told.contains("denied the request: Not on a Friday. Nothing ran."),
            "{caller:?}: {told}"
        );
        assert_eq!(tools.calls().len(), calls);

        let (told, ()) =
            tokio::join!(ask(&user, caller, "", &to_approve), decide(&user, "approve"));
        let has_result = told.contains("The call was made. Result: ");
        assert!(has_result && told.contains(&format!("key-{calls}")), "{caller:?}: {told}");
        assert_eq!(tools.calls().len(), calls + 1);
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_frameworks_retry_is_rejected_while_the_first_is_open_and_warns_of_it_afterwards() {
    let tools = Tools::start().await;
    let (user, _gate) = start(&tools).await;
    for (calls, caller) in [("adk", "tool"), ("strands", "tool")].into_iter().enumerate() {
        let request = request(caller.0);
        let retry = async {
            let first = waiting(&user, 1).await[0]["taskId"].as_str().unwrap().to_owned();
            let told = ask(&user, caller, "", &request).await;
            assert!(told.contains(&format!("Task {first} has the same request")), "{told}");
            decide(&user, "approve").await;
            first
        };
        let (_, first) = tokio::join!(ask(&user, caller, "", &request), retry);

        let review = async {
            let warnings = waiting(&user, 1).await[0]["plan"]["warnings"].to_string();
            assert!(
                warnings.contains(&format!("repeats task {first}, which has run")),
                "{warnings}"
            );
            decide(&user, "deny").await;
        };
        tokio::join!(ask(&user, caller, "", &request), review);
        assert_eq!(tools.calls().len(), calls + 1);
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn each_framework_takes_a_stub_that_our_package_has_decorated_as_a_tool() {
    let tools = Tools::start().await;
    let (user, _gate) = start(&tools).await;
    for name in ["adk", "strands"] {
        for (decision, words) in [("deny", "APPROVAL_DENIED"), ("approve", name)] {
            let asked = ask(&user, (name, "stub"), "", name);
            let (told, ()) = tokio::join!(asked, decide(&user, decision));
            assert!(told.contains(words), "{name}: {told}");
        }
        assert_eq!(tools.calls_for(name), 1);
    }
}
