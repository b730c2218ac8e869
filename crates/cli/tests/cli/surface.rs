//! The commands, config keys, routes and metrics, against their snapshots in `surface/`.
//! `UPDATE_SURFACE=1` adds what is new to the snapshots. It never drops a promise.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::fronted::puppet::Puppet;
use crate::support::{Gate, Guest, PROGRAM, Tools, Workshop, http, mounted_paths, run, token};

type Lines = BTreeSet<String>;

fn compare(name: &str, now: Lines) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../surface/{name}.txt"));
    let may_update = std::env::var_os("UPDATE_SURFACE").is_some();
    if let Err(problem) = check(&path, &now, may_update) {
        panic!("{problem}");
    }
}

/// Holds the surface as it is `now` against a snapshot, which `may_update` lets it rewrite.
///
/// The only line that may go is one that says a key is needed, since every config that worked still
/// does once that key is optional.
fn check(snapshot: &Path, now: &Lines, may_update: bool) -> Result<(), String> {
    let text = std::fs::read_to_string(snapshot).unwrap();
    let promised: Lines = text.lines().map(Into::into).collect();
    let says_a_key_is_needed = |line: &&String| line.split(' ').nth(1) == Some("needs");
    let broken: Vec<_> =
        promised.difference(now).filter(|line| !says_a_key_is_needed(line)).collect();
    if !broken.is_empty() {
        return Err(format!("these are promised for good: {broken:#?}"));
    }
    if may_update {
        let lines = now.iter().map(|line| format!("{line}\n"));
        std::fs::write(snapshot, lines.collect::<String>()).unwrap();
    } else if promised != *now {
        let changed = &promised ^ now;
        return Err(format!("to update the snapshot, run with UPDATE_SURFACE=1: {changed:#?}"));
    }
    Ok(())
}

#[test]
fn an_update_adds_lines_and_drops_only_one_that_says_a_key_is_needed() {
    const KEY: &str = "gate.agent.name: string";
    const NEEDED: &str = "gate.agent needs \"name\"";
    const NEW: &str = "gate.agent.icon: string";
    let snapshot = tempfile::NamedTempFile::new().unwrap();
    let lines = |lines: &[&str]| lines.iter().map(ToString::to_string).collect::<Lines>();
    let stored = || lines(&std::fs::read_to_string(&snapshot).unwrap().lines().collect::<Vec<_>>());
    for (now, passes_as_it_is, can_be_updated) in [
        (&[KEY, NEEDED][..], true, true),
        (&[KEY, NEEDED, NEW], false, true),
        (&[KEY], false, true),
        (&[NEEDED], false, false),
        (&[NEEDED, NEW], false, false),
    ] {
        std::fs::write(&snapshot, format!("{NEEDED}\n{KEY}\n")).unwrap();
        assert_eq!(check(snapshot.path(), &lines(now), false).is_ok(), passes_as_it_is, "{now:?}");
        assert_eq!(stored(), lines(&[KEY, NEEDED]));
        assert_eq!(check(snapshot.path(), &lines(now), true).is_ok(), can_be_updated, "{now:?}");
        assert_eq!(stored(), lines(if can_be_updated { now } else { &[KEY, NEEDED] }));
    }
}

async fn print(arguments: &str) -> String {
    run(Command::new(PROGRAM).args(arguments.split_whitespace()), "").await.stdout
}

#[tokio::test]
async fn commands_and_flags_are_as_promised() {
    let (mut lines, mut commands) = (Lines::new(), vec![String::new()]);
    while let Some(command) = commands.pop() {
        let (help, mut heading) = (print(&format!("{command} -h")).await, "");
        for line in help.lines() {
            let name = line.trim().split("  ").next().unwrap();
            let indent = line.len() - line.trim_start().len();
            match heading {
                _ if indent == 0 => heading = line,
                _ if indent > 6 || name == "help" || name == "-h, --help" => {}
                "Commands:" => commands.push(format!("{command} {name}")),
                _ => drop(lines.insert(format!("countersign{command} {name}"))),
            }
        }
    }
    compare("commands", lines);
}

/// One line for each key with each of its types and values, and one more if it is required.
fn keys(root: &Value, schema: &Value, path: &str, lines: &mut Lines) {
    let items = |name| schema[name].as_array().into_iter().flatten();
    let referred = schema["$ref"].as_str().and_then(|link| root.pointer(&link[1..]));
    for other in items("anyOf").chain(items("oneOf")).chain(referred) {
        keys(root, other, path, lines);
    }
    let kinds = items("type").chain([&schema["type"]]).filter_map(Value::as_str);
    lines.extend(kinds.filter(|kind| *kind != "null").map(|kind| format!("{path}: {kind}")));
    lines.extend(items("enum").chain(schema.get("const")).map(|value| format!("{path} = {value}")));
    lines.extend(items("required").map(|name| format!("{path} needs {name}")));
    for (name, member) in schema["properties"].as_object().into_iter().flatten() {
        keys(root, member, &format!("{path}.{name}"), lines);
    }
    for (name, step) in [("additionalProperties", ".*"), ("items", "[]")] {
        if schema[name].is_object() {
            keys(root, &schema[name], &format!("{path}{step}"), lines);
        }
    }
}

#[tokio::test]
async fn config_keys_are_as_promised() {
    let mut lines = Lines::new();
    for (file, command) in [("gate", "schema"), ("monitor", "schema --monitor")] {
        let schema = serde_json::from_str(&print(command).await).unwrap();
        keys(&schema, &schema, file, &mut lines);
    }
    compare("config", lines);
}

/// The paths are those that the server logs as mounted, and their methods those that it allows.
async fn routes(server: &str, url: &str, log: &str) -> Lines {
    let mut lines = Lines::new();
    for path in mounted_paths(log) {
        let probe =
            http().request(http::Method::TRACE, format!("{url}{path}")).send().await.unwrap();
        let methods =
            probe.headers().get("allow").map_or("ANY", |methods| methods.to_str().unwrap());
        lines.extend(methods.split(',').map(|method| format!("{server} {path} {}", method.trim())));
    }
    lines
}

#[tokio::test]
async fn routes_are_as_promised() {
    let agent = format!("[agents.NAME]\nurl = '{}'", Puppet::start().await.url);
    let gate = Gate::start(&(Tools::start().await.config("") + &agent)).await;
    let mut lines = routes("gate", &gate.url, &gate.read("log")).await;
    let mut monitor = Gate::blank();
    let config = format!(
        r#"[agent]
        name = "m"
        description = "m"
        listen = "127.0.0.1:0"
        [gate]
        token = {{ env = "TOKEN" }}
        url = {0:?}
        [services.web]
        health = "{0}/healthz""#,
        gate.url
    );
    monitor.write("monitor.toml", &config);
    let mut command = Command::new(PROGRAM);
    command
        .arg("monitor")
        .env("TOKEN", token("monitor"))
        .current_dir(&monitor.folder)
        .env("COUNTERSIGN_LOG", "trace");
    monitor.restart_as(command).await;
    lines.extend(routes("monitor", &monitor.url, &monitor.read("log")).await);
    compare("routes", lines);
}

#[tokio::test]
async fn metrics_are_as_promised() {
    let mut metrics =
        crate::operating::scripted_run(&Tools::start().await).await.metrics("prometheus").await;
    let mut exposing = Gate::configure(&Workshop::start().await.exposed(""));
    exposing.edit_config("scopes = [\"approve\"]", "scopes = [\"observe\"]");
    exposing.restart().await;
    Guest::stateless(&exposing, "monitor").call("look", json!({})).await;
    metrics += &exposing.metrics("oncall").await;
    let types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(Into::into);
    let samples = metrics.lines().filter_map(|line| line.rsplit_once("\"}")?.0.split_once('{'));
    let labels = samples.flat_map(|(name, labels)| {
        let names = labels.split("\",").filter_map(|label| Some(label.split_once('=')?.0));
        names.map(move |label| format!("{name} has the label {label}"))
    });
    compare("metrics", types.chain(labels).collect());
}
