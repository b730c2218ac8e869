//! A real FastAPI app on uvicorn as a backend.

use countersign_protocol::TaskState::Failed;
use serde_json::json;
use tokio::process::{Child, Command};

use super::{part, repository, start};
use crate::backends::crashes::{SKILL, Step, count, finish, kill_at, release};
use crate::backends::{AWKWARD, call, is_refused};
use crate::support::{Gate, artifact, ending, eventually};

const TOOLS: &str = r#"
[http.shop]
url = "URL"
[http.shop.tools.read]
request = "GET /stock"
[http.shop.tools.ship]
request = "POST /orders/{order}/shipments"
input.order = { type = "string" }
[http.shop.tools.echo]
request = "POST /echo/{step}/end?query={query}"
input = { step = { type = "string" }, query = { type = "string" }, text = { type = "string" } }
[skills.echo]
backend = "shop"
tool = "echo"
read_only = true
"#;

/// `more` goes in the table of the skill `ship`.
async fn start_shop(more: &str) -> (Gate, Child) {
    let mut gate = Gate::configure(&format!("{TOOLS}{SKILL}{more}"));
    let mut python = Command::new(part("python-0.3/bin/python"));
    python.arg(repository("real-parts/python/shop.py")).current_dir(&gate.folder);
    let (app, url) = start(&mut python).await;
    gate.edit_config("URL", &url);
    gate.restart().await;
    (gate, app)
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn an_idempotent_call_has_one_effect_and_completes_through_a_crash_at_every_step() {
    let (mut gate, _app) = start_shop("idempotent = true").await;
    for step in Step::ALL {
        let order = format!("{step:?}");
        let message = kill_at(&mut gate, step, &order).await;
        gate.restart().await;
        // The first request outlasts the three retries that any idempotent call gets.
        if step.is_in_the_call() {
            eventually("it is still busy", async || count(&gate, "conflicts", &order) >= 3).await;
        }
        release(&gate);
        assert_eq!(artifact(&finish(&gate, message).await, "result")["shipped"], order);
    }
    assert_eq!(gate.read("ledger"), Step::ALL.map(|step| format!("{step:?}\n")).concat());
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn any_other_call_is_not_made_again_after_a_crash() {
    let (mut gate, _app) = start_shop("").await;
    let message = kill_at(&mut gate, Step::AfterEffect, "a").await;
    gate.restart().await;
    assert_eq!(ending(&finish(&gate, message).await), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert_eq!([gate.read("ledger"), gate.read("conflicts")], ["a\n", ""]);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_value_arrives_as_its_text_or_is_refused_before_a_plan_is_made() {
    let (gate, _app) = start_shop("").await;
    let echo = async |step, other| {
        call(&gate, "echo", json!({ "step": step, "query": other, "text": other })).await
    };
    let mut refused = Vec::new();
    for value in AWKWARD {
        assert_eq!(artifact(&echo("a", value).await, "result"), &json!(["a", value, value]));
        match echo(value, "b").await {
            task if is_refused(&task) => refused.push(value),
            task => assert_eq!(artifact(&task, "result"), &json!([value, "b", "b"])),
        }
    }
    assert_eq!(refused, ["one\ntwo", "../../etc/passwd", "..", "back\\slash", ""]);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_handlers_redirect_may_have_run_and_the_routers_has_not() {
    let (mut gate, _app) = start_shop("").await;
    for (from, to, expected) in [
        ("/orders/{order}/shipments", "/forms/{order}/", (Failed, "TOOL_UNAVAILABLE", "no")),
        ("{order}/", "{order}", (Failed, "OUTCOME_UNKNOWN", "unknown")),
    ] {
        gate.edit_config(from, to);
        gate.restart().await;
        let task = gate.ask(json!({ "skill": "ship", "input": { "order": "a" } })).await;
        assert_eq!(ending(&gate.approve_and_wait(&task).await), expected);
    }
    assert_eq!(gate.read("ledger"), "a\n");
}
