//! The commands, config keys, routes and metrics, against their snapshots in `surface/`.
//! `UPDATE_SURFACE=1` writes the snapshots anew.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use tokio::process::Command;

use crate::support::{Gate, PROGRAM, Tools, http, run, token};

type Lines = BTreeSet<String>;

fn compare(name: &str, now: Lines) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../surface/{name}.txt"));
    if std::env::var_os("UPDATE_SURFACE").is_some() {
        std::fs::write(&path, now.iter().map(|it| format!("{it}\n")).collect::<String>()).unwrap();
    }
    let promised: Lines = std::fs::read_to_string(path).unwrap().lines().map(Into::into).collect();
    let (gone, new) = (&promised - &now, &now - &promised);
    assert!(gone.is_empty(), "these are promised for good: {gone:#?}");
    assert!(new.is_empty(), "to promise these too, run with UPDATE_SURFACE=1: {new:#?}");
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
    let referred = schema["$ref"].as_str().and_then(|it| root.pointer(&it[1..]));
    for other in items("anyOf").chain(items("oneOf")).chain(referred) {
        keys(root, other, path, lines);
    }
    let kinds = items("type").chain([&schema["type"]]).filter_map(Value::as_str);
    lines.extend(kinds.filter(|it| *it != "null").map(|kind| format!("{path}: {kind}")));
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
    let mounted = log.lines().find(|it| it.contains("mounted")).unwrap();
    let mut lines = Lines::new();
    for path in mounted.split('"').filter(|it| it.starts_with('/') && !it.contains("__private")) {
        let probe =
            http().request(http::Method::TRACE, format!("{url}{path}")).send().await.unwrap();
        let methods = probe.headers().get("allow").map_or("ANY", |it| it.to_str().unwrap());
        lines.extend(methods.split(',').map(|method| format!("{server} {path} {}", method.trim())));
    }
    lines
}

#[tokio::test]
async fn routes_are_as_promised() {
    let gate = Gate::start(&Tools::start().await.config("")).await;
    let mut lines = routes("gate", &gate.url, &gate.read("log")).await;
    let mut monitor = Gate::blank();
    let config = format!(
        "[agent]\nname = \"m\"\ndescription = \"m\"\nlisten = \"127.0.0.1:0\"\n[gate]\ntoken = {{ env = \"TOKEN\" }}\nurl = {0:?}\n[services.web]\nhealth = \"{0}/healthz\"",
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
    let metrics =
        crate::operating::scripted_run(&Tools::start().await).await.metrics("prometheus").await;
    compare(
        "metrics",
        metrics.lines().filter_map(|it| it.strip_prefix("# TYPE ")).map(Into::into).collect(),
    );
}
