//! A real Prometheus, and a real OTLP collector, Rotel. The MCP server is a stand-in.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{part, repository, start};
use crate::operating::{COUNTS, scripted_run};
use crate::support::{Gate, PROGRAM, Tools, eventually, free_port, http, needing, run, token};

fn spawn(gate: &Gate, program: &str, arguments: &str) -> Child {
    let log = File::create(gate.path("watcher.log")).unwrap();
    let mut command = Command::new(part(program));
    command.args(arguments.split(' ')).current_dir(&gate.folder).env("NO_COLOR", "1");
    command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn prometheus_scrapes_the_exact_counts_and_every_alert_rule_finds_its_series() {
    let (gate, port) = (scripted_run(&Tools::start().await).await, free_port());
    let rules = repository("examples/operations/alerts.yml");
    let job = json!({
        "job_name": "countersign",
        "authorization": { "credentials_file": "p.token" },
        "static_configs": [{ "targets": [gate.url.trim_start_matches("http://")] }],
    });
    let config = json!({
        "global": { "scrape_interval": "1s" },
        "rule_files": [rules],
        "scrape_configs": [job],
    });
    gate.write("prometheus.yml", &config.to_string());
    let arguments = format!(
        "--config.file=prometheus.yml --storage.tsdb.path=series \
         --web.listen-address=127.0.0.1:{port}"
    );
    let _prometheus = spawn(&gate, "debian/usr/bin/prometheus", &arguments);
    let query = async |expression: &str| {
        let get = http()
            .get(format!("http://127.0.0.1:{port}/api/v1/query"))
            .query(&[("query", expression)]);
        let answer: Value = get.send().await.ok()?.json().await.ok()?;
        answer["data"]["result"][0]["value"][1].as_str()?.parse::<u32>().ok()
    };
    eventually("the gate is scraped", async || query("up").await == Some(1)).await;
    for (series, count) in COUNTS {
        assert_eq!(query(&format!("countersign_{series}")).await, Some(count), "{series}");
    }
    let rules = fs::read_to_string(rules).unwrap();
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for name in words.filter(|word| word.starts_with("countersign_")) {
        assert!(query(&format!("count({name})")).await.is_some(), "no series is named {name}");
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_collector_gets_one_trace_from_requester_to_tool_across_a_pause_and_a_restart() {
    let (tools, [port, grpc_port]) = (Tools::start().await, [free_port(), free_port()]);
    let collector = ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
    let supervisors = TempDir::new().unwrap();
    let example = Path::new(PROGRAM).with_file_name("examples/supervisor");
    let (_supervisor, url) =
        start(Command::new(example).arg("127.0.0.1:0").arg(supervisors.path().join("db"))).await;
    let table = format!(
        "[supervisors.reviewer]\n\
         url = {url:?}\n\
         skills = [\"kv.set\"]\n\
         groups = [\"guardrail\"]\n\
         escalate_to = \"sre\"\n\
         [policy]\n\
         file = \"policy.cedar\""
    );
    let mut gate = Gate::configure(&tools.config(&table).replace("kv.set", "deploy.rollback"));
    gate.write("policy.cedar", &needing("guardrail and sre"));
    let arguments = format!(
        "start --otlp-grpc-endpoint 127.0.0.1:{grpc_port} \
         --otlp-http-endpoint 127.0.0.1:{port} --exporter blackhole \
         --debug-log traces --debug-log-verbosity detailed"
    );
    let _collector = spawn(&gate, "collector/rotel/rotel-agent", &arguments);
    eventually("the collector listens", async || {
        TcpStream::connect(("127.0.0.1", port)).await.is_ok()
    })
    .await;
    let restart = async |gate: &mut Gate| {
        let mut serve = gate.serve();
        serve.envs([collector.clone()]);
        gate.restart_as(serve).await;
    };

    restart(&mut gate).await;
    let request = json!({
        "input": { "key": "a", "value": "marker-payload" },
        "evidence": { "errorRate": 0.31 },
    });
    let mut send = Command::new(PROGRAM);
    send.args([
        "send",
        "-o",
        "json",
        "-a",
        &gate.url,
        "--bearer",
        &token("monitor"),
        "--data",
        &request.to_string(),
    ]);
    let sent = run(send.envs([collector.clone()]), "").await.json();
    let task = serde_json::from_value(sent["task"].clone()).unwrap();
    eventually("only the person is missing", async || {
        gate.current(&task).await.status.text().contains("approval by 1 of sre,")
    })
    .await;
    gate.terminate().await.wait().await.unwrap();
    restart(&mut gate).await;
    gate.approve_and_wait(&task).await;
    gate.terminate().await.wait().await.unwrap();

    let values = |name: &str| -> BTreeSet<String> {
        let log = gate.read("watcher.log");
        let pairs = log.lines().filter_map(|line| line.split_once(':'));
        pairs.filter(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().into()).collect()
    };
    let spans = ["send", "receive", "turn", "ask supervisor", "vote", "call tool"];
    eventually("every span has come", async || {
        spans.iter().all(|span| values("Name").contains(*span))
    })
    .await;
    let [trace] = &Vec::from_iter(values("Trace ID"))[..] else {
        panic!("{}", gate.read("watcher.log"))
    };
    assert!(tools.calls()[0]["_meta"]["traceparent"].as_str().unwrap().contains(trace));
    let supervisors_log = fs::read(supervisors.path().join("db-wal")).unwrap();
    assert!(
        String::from_utf8_lossy(&supervisors_log).contains(trace),
        "the supervisor's task is in the trace"
    );
    assert!(!gate.read("watcher.log").contains("marker-payload"));
}
