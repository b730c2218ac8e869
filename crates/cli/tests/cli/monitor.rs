//! The monitor and a real gate. The platform is our sandbox. Prometheus and Alertmanager are
//! stand-ins.

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use countersign_protocol::{Task, TaskState};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bex::Site;
use crate::support::{
    ALLOW_ALL, Gate, Mode, Monitor, Tools, artifact, ending, eventually, http, serve, token,
};

const ON_ALERTS: &str = "[services.web]\nalert = { service = \"web\" }\n";

async fn site() -> Site {
    let mut site =
        Site::start("[push]\nallow_http = true\nallow_networks = [\"127.0.0.0/8\"]").await;
    site.gate.pin_port().await;
    site
}

async fn tasks(gate: &Gate) -> Vec<Task> {
    gate.client("monitor").await.list_tasks(Default::default()).await.unwrap().tasks
}

/// The monitor's `count`th request, once it waits for approval.
async fn request(gate: &Gate, monitor: &Monitor, count: usize) -> Task {
    let (id, client) =
        (monitor.until("asked", count).await["taskId"].take(), gate.client("monitor").await);
    let task = async || client.get_task(id.as_str().unwrap()).await.unwrap();
    eventually("the request waits", async || task().await.status.state == TaskState::AuthRequired)
        .await;
    task().await
}

async fn claims(gate: &Gate, task: &Task) -> Value {
    gate.api("oncall", &format!("/{}", task.id), None).await.1["claims"].take()
}

#[tokio::test]
async fn failing_checks_make_one_request_across_restarts_and_the_recovery_is_reported() {
    let mut site = site().await;
    let watch = format!(
        "[services.web]\nhealth = {:?}\ninterval = \"50ms\"\nfor = \"200ms\"",
        site.platform.service_url("web")
    );
    let mut monitor = Monitor::start(&site.gate, &watch).await;
    let task = request(&site.gate, &monitor, 1).await;
    assert_eq!(claims(&site.gate, &task).await["evidence"]["samples"][0]["value"], 500);
    assert_eq!(monitor.health(&token("oncall"), "web").await["status"], "failing");

    monitor.restart().await;
    site.gate.restart().await;
    site.gate.vote("oncall", "approve", &task).await.unwrap();
    assert_eq!(monitor.until("recovered", 1).await["taskId"], task.id);
    let health = monitor.health(&token("oncall"), "web").await;
    assert_eq!(
        [&health["status"], &health["incident"]["ending"]["heardBy"]],
        ["healthy", "stream"]
    );
    assert_eq!((tasks(&site.gate).await.len(), site.rollbacks()), (1, 1));
}

#[tokio::test]
async fn only_alertmanager_raises_alerts_and_one_that_resolves_first_is_withdrawn() {
    let site = site().await;
    let mut monitor = Monitor::start(&site.gate, ON_ALERTS).await;
    assert_eq!(
        [monitor.alert("monitor", "firing", 1).await, monitor.alert("oncall", "firing", 1).await],
        [401, 403]
    );
    assert!(monitor.events("failing").is_empty());
    for _ in 0..2 {
        assert_eq!(monitor.alert("clerk", "firing", 1).await, 200);
        monitor.restart().await;
    }
    let task = request(&site.gate, &monitor, 1).await;
    assert_eq!(
        claims(&site.gate, &task).await["evidence"]["alerts"][0]["labels"]["alertname"],
        "Errors"
    );
    monitor.alert("clerk", "resolved", 1).await;
    monitor.until("withdrawn", 1).await;
    assert_eq!(site.gate.current(&task).await.status.state, TaskState::Canceled);

    monitor.alert("clerk", "firing", 1).await;
    assert_eq!(monitor.events("failing").len(), 1, "a late repeat is no new incident");
    monitor.alert("clerk", "firing", 2).await;
    request(&site.gate, &monitor, 2).await;
    assert_eq!((tasks(&site.gate).await.len(), site.rollbacks()), (2, 0));
}

#[tokio::test]
async fn a_signed_push_brings_the_ending_a_forged_one_does_not_and_no_recovery_is_reported_too() {
    let site = site().await;
    let mut monitor =
        Monitor::start(&site.gate, &format!("push = true\n{ON_ALERTS}recover_within = \"100ms\""))
            .await;
    monitor.alert("clerk", "firing", 1).await;
    let task = request(&site.gate, &monitor, 1).await;
    monitor.restart().await;
    let forged = json!({
        "statusUpdate": {
            "taskId": task.id,
            "contextId": task.context_id,
            "status": { "state": "TASK_STATE_COMPLETED" },
        },
    });
    let post = async || {
        http()
            .post(format!("{}/push/web", monitor.url))
            .json(&forged)
            .send()
            .await
            .unwrap()
            .status()
    };
    eventually("the forgery is refused", async || post().await == 401).await;

    site.gate.vote("oncall", "deny", &task).await.unwrap();
    monitor.until("not-recovered", 1).await;
    let ending = &monitor.health(&token("oncall"), "web").await["incident"]["ending"];
    assert_eq!([&ending["reason"], &ending["heardBy"]], ["APPROVAL_DENIED", "push"]);
    monitor.alert("clerk", "firing", 1).await;
    assert_eq!(monitor.events("failing").len(), 1);
}

#[tokio::test]
async fn an_unreachable_gate_is_retried_and_never_hears_of_trouble_that_has_passed() {
    let mut site = site().await;
    let monitor = Monitor::start(&site.gate, ON_ALERTS).await;
    site.gate.kill().await;
    monitor.alert("clerk", "firing", 1).await;
    eventually("the monitor has tried", async || monitor.log().contains("will be tried again"))
        .await;
    monitor.alert("clerk", "resolved", 1).await;
    site.gate.restart().await;
    monitor.until("withdrawn", 1).await;
    assert!(tasks(&site.gate).await.is_empty());

    site.gate.kill().await;
    monitor.alert("clerk", "firing", 2).await;
    site.gate.restart().await;
    request(&site.gate, &monitor, 1).await;
}

#[tokio::test]
async fn missing_data_is_no_outage_and_a_value_past_its_threshold_is() {
    let (site, state) = (site().await, Arc::new(Mutex::new((json!([]), 0))));
    let shared = state.clone();
    let query = async move || {
        let mut state = shared.lock();
        state.1 += 1;
        Json(json!({ "status": "success", "data": { "resultType": "vector", "result": state.0 } }))
    };
    let url = serve(|_| Router::new().route("/api/v1/query", get(query))).await;
    let watch = format!(
        "[prometheus]\n\
         url = {url:?}\n\
         [services.web]\n\
         query = \"up\"\n\
         below = 1\n\
         interval = \"20ms\"\n\
         for = \"40ms\""
    );
    let monitor = Monitor::start(&site.gate, &watch).await;
    eventually("it has asked many times", async || state.lock().1 > 10).await;
    assert_eq!(
        (monitor.events("failing").len(), &monitor.health(&token("oncall"), "web").await["status"]),
        (0, &json!("unknown"))
    );
    state.lock().0 = json!([{ "value": [0, "0"] }]);
    assert_eq!(
        claims(&site.gate, &request(&site.gate, &monitor, 1).await).await["evidence"]["check"],
        json!({ "query": "up", "below": 1 })
    );
}

#[tokio::test]
async fn nothing_is_sent_to_a_gate_without_the_skill_or_with_other_keys() {
    let (site, other) = (site().await, Gate::start(&Tools::start().await.config("")).await);
    site.gate.write("keys.json", &other.keys().await);
    for (gate, pin, expected) in [
        (&other, "", "does not offer the skill"),
        (&site.gate, "jwks = \"keys.json\"\n", "not trusted"),
    ] {
        let monitor = Monitor::start(gate, &format!("{pin}{ON_ALERTS}")).await;
        monitor.alert("clerk", "firing", 1).await;
        eventually("the monitor has tried", async || {
            monitor
                .log()
                .lines()
                .any(|line| line.contains("tried again") && line.contains(expected))
        })
        .await;
        assert!(tasks(gate).await.is_empty());
    }
}

#[tokio::test]
async fn a_mistake_in_its_config_is_named() {
    let gate = Gate::configure("");
    let head = "[agent]\n\
                name = \"m\"\n\
                description = \"d\"\n\
                listen = \"127.0.0.1:0\"\n\
                [gate]\n\
                url = \"http://127.0.0.1:1\"\n\
                token = { file = \"monitor.token\" }\n\
                [services.web]\n";
    for (lines, expected) in [
        ("", "nothing says when"),
        ("query = \"up\"", "a threshold go together"),
        ("query = \"up\"\nbelow = 1", "no Prometheus"),
        ("query = \"up\"\nbelow = nan", "finite"),
        ("alert = {}", "every alert"),
        ("alert = { a = \"b\" }", "no identity may send alerts"),
        ("helth = \"x\"", "did you mean `health`"),
    ] {
        gate.write("monitor.toml", &format!("{head}{lines}"));
        let ran = gate.operate(&["monitor"]).await;
        assert!(ran.code == 1 && ran.stderr.contains(expected), "{lines}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn sighup_takes_up_a_new_token_and_a_bad_file_changes_nothing() {
    let site = site().await;
    let monitor = Monitor::start(&site.gate, ON_ALERTS).await;
    for (text, words) in
        [(&*token("successor"), "reloaded the identities"), ("", "nothing was reloaded")]
    {
        site.gate.write("clerk.token", text);
        monitor.signal(Signal::HUP);
        eventually(words, async || monitor.log().contains(words)).await;
        assert_eq!(monitor.alert("clerk", "resolved", 1).await, 401);
        assert!(monitor.alert("successor", "resolved", 1).await < 300);
    }
}

#[tokio::test]
async fn a_stale_request_is_made_again_across_a_restart_and_a_denied_one_is_not() {
    let site = site().await;
    let mut monitor =
        Monitor::start(&site.gate, &format!("{ON_ALERTS}recover_within = \"2s\"")).await;
    monitor.alert("clerk", "firing", 1).await;
    let first = request(&site.gate, &monitor, 1).await;
    monitor.kill().await;
    site.platform.deploys.release("web", "web:4-broken").await;
    assert_eq!(ending(&site.gate.approve_and_wait(&first).await).1, "PLAN_STALE");
    monitor.restart().await;
    let second = request(&site.gate, &monitor, 2).await;
    assert_eq!(artifact(&second, "plan")["facts"]["from"]["image"], "web:4-broken");

    site.gate.vote("oncall", "deny", &second).await.unwrap();
    gives_up(&monitor, 2).await;
    assert_eq!((monitor.events("failing").len(), monitor.events("retrying").len()), (1, 1));
    assert_eq!((tasks(&site.gate).await.len(), site.rollbacks()), (2, 0));
}

/// Waits for the `not-recovered` event of the `count`th request. By then the monitor would have
/// sent any retry.
async fn gives_up(monitor: &Monitor, count: usize) {
    let last = monitor.until("asked", count).await["taskId"].take();
    eventually("the monitor has given up", async || {
        monitor.events("not-recovered").iter().any(|event| event["taskId"] == last)
    })
    .await;
}

/// Starts a gate that needs no approval and a monitor that pauses only briefly between retries, and
/// fires an alert.
async fn start_with_short_pauses(tools: &Tools, mode: Mode) -> (Gate, Monitor) {
    let gate = Gate::with_policy(&tools.config(""), ALLOW_ALL).await;
    tools.set_mode(mode);
    let ask = "skill = \"kv.set\"\ninput = { key = \"a\", value = 1 }\nrecover_within = \"1s\"";
    let monitor = Monitor::start(&gate, &format!("{ON_ALERTS}{ask}")).await;
    monitor.alert("clerk", "firing", 1).await;
    (gate, monitor)
}

#[tokio::test]
async fn a_platform_that_stays_down_is_asked_six_times_however_often_the_monitor_restarts() {
    let tools = Tools::start().await;
    let (gate, mut monitor) = start_with_short_pauses(&tools, Mode::Down).await;
    for count in 1..=3 {
        eventually("it has asked", async || tasks(&gate).await.len() >= count).await;
        monitor.restart().await;
    }
    let incident = async || monitor.health(&token("oncall"), "web").await["incident"].take();
    eventually("the monitor has given up", async || {
        let incident = incident().await;
        incident["retries"] == 5 && incident["recovered"] == false
    })
    .await;
    let all = tasks(&gate).await;
    let endings: Vec<_> = all.iter().map(ending).collect();
    assert_eq!(endings, [(TaskState::Failed, "TOOL_UNAVAILABLE", "no"); 6]);
}

#[tokio::test]
async fn a_call_that_ran_or_may_have_is_not_asked_for_again() {
    for (mode, ran) in [(Mode::ToolError, "yes"), (Mode::LosesTheSession, "unknown")] {
        let tools = Tools::start().await;
        let (gate, monitor) = start_with_short_pauses(&tools, mode).await;
        gives_up(&monitor, 1).await;
        let all = tasks(&gate).await;
        assert_eq!((all.len(), ending(&all[0]).2, tools.calls().len()), (1, ran, 1));
    }
}
