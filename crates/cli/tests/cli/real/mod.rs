//! Tests against real programs. `real-parts/run` installs them and runs these.

mod accounts;
mod agents;
mod browser;
mod callers;
mod campaign;
mod chat;
mod clamav;
mod cluster;
mod companies;
mod exposed;
mod fastapi;
mod filesystem;
mod full_disk;
mod helm;
mod incidents;
mod kubernetes;
mod moves;
mod oauth;
mod plans;
mod replicas;
mod story;
mod supervisor;
mod watching;
mod webhooks;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::Gate;

/// The secret of the provider's clients.
const SECRET: &str = "marker secret: +/%";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn part(path: &str) -> PathBuf {
    let path = repository(".real-parts").join(path);
    assert!(path.exists(), "{} is missing; run real-parts/run", path.display());
    path
}

/// One of our scripts in the virtual environment `python-NAME`, with all telemetry off.
fn python(name: &str, script: &str) -> Command {
    let mut command = Command::new(part(&format!("python-{name}/bin/python")));
    command.args(["-B", "-W", "ignore"]).arg(repository("real-parts/python").join(script));
    for switch in ["OTEL_SDK_DISABLED", "AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"] {
        command.env(switch, "true");
    }
    command
}

/// Starts a server, and returns it with the URL that it prints.
async fn start(command: &mut Command) -> (Child, String) {
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("the server starts");
        if line.starts_with("http") {
            return (server, line);
        }
    }
}

/// Starts an `oidc-provider` whose tokens last `life` seconds, and returns it with its URL.
async fn provider(life: u64) -> (Child, String) {
    start(
        Command::new("node")
            .arg(part("js/provider.js"))
            .arg(life.to_string())
            .stderr(Stdio::null()),
    )
    .await
}

/// Links the pinned npm packages into the gate's folder, so that `npx` downloads nothing.
fn link_packages(gate: &Gate) {
    symlink(part("js/node_modules"), gate.path("node_modules")).unwrap();
    fs::copy(part("js/package.json"), gate.path("package.json")).unwrap();
}
