//! A `countersign monitor` process, in its gate's folder.

use std::fs::{self, File};
use std::path::PathBuf;

use countersign_client::{Client, Trust};
use countersign_protocol::Message;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{Gate, PROGRAM, artifact, eventually, free_port, http, token};

pub struct Monitor {
    pub url: String,
    folder: PathBuf,
    process: Option<Child>,
}

impl Monitor {
    /// Starts a monitor of `gate`. `tables` is appended to the config inside its `[gate]` table.
    /// The gate's `clerk` token serves as Alertmanager's, and its `oncall` token as a supervisor's.
    pub async fn start(gate: &Gate, tables: &str) -> Self {
        let identity = |name, scope| {
            format!(
                "[identities.{name}]\n\
                 token = {{ file = \"{name}.token\" }}\n\
                 scopes = [\"{scope}\"]\n"
            )
        };
        let agent = format!(
            "[agent]\n\
             name = \"monitor\"\n\
             description = \"Under test\"\n\
             listen = \"127.0.0.1:{}\"\n",
            free_port()
        );
        let (alerts, supervisor) =
            (identity("clerk", "alerts"), identity("oncall", "skill:service.health"));
        gate.write(
            "monitor.toml",
            &format!(
                "{agent}{alerts}{supervisor}[gate]\n\
                 url = {:?}\n\
                 token = {{ file = \"monitor.token\" }}\n\
                 {tables}",
                gate.url
            ),
        );
        Self::in_folder(gate.folder.path().into()).await
    }

    pub async fn in_folder(folder: PathBuf) -> Self {
        let mut monitor = Self { url: String::new(), folder, process: None };
        monitor.restart().await;
        monitor
    }

    pub fn signal(&self, signal: Signal) {
        countersign_campaign::signal(self.process.as_ref().unwrap().id().unwrap(), signal).unwrap();
    }

    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().await.unwrap();
        }
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        let (append, starts) = (
            |name| File::options().create(true).append(true).open(self.folder.join(name)).unwrap(),
            self.events("listening").len(),
        );
        let mut command = Command::new(PROGRAM);
        command
            .args(["monitor", "-o", "json"])
            .current_dir(&self.folder)
            .stdout(append("events"))
            .stderr(append("monitor.log"));
        self.process = Some(command.kill_on_drop(true).spawn().unwrap());
        self.url = format!(
            "http://{}",
            self.until("listening", starts + 1).await["address"].as_str().unwrap()
        );
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("monitor.log")).unwrap_or_default()
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join("events")).unwrap_or_default();
        let events = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events
            .inspect(|event| assert!(event["error"].is_null(), "{event}"))
            .filter(|event| event["event"] == kind)
            .collect()
    }

    /// Waits for the `count`th event of a kind.
    pub async fn until(&self, kind: &str, count: usize) -> Value {
        eventually(&format!("the monitor reported {kind}"), async || {
            self.events(kind).len() >= count
        })
        .await;
        self.events(kind).swap_remove(count - 1)
    }

    /// Posts one alert, as Alertmanager would. `run` distinguishes one firing of the alert from the
    /// next.
    pub async fn alert(&self, identity: &str, status: &str, run: u32) -> u16 {
        let alert = json!({
            "status": status,
            "fingerprint": "f1",
            "startsAt": format!("2026-01-01T00:00:0{run}Z"),
            "labels": { "alertname": "Errors", "service": "web" },
        });
        let request =
            http().post(format!("{}/alertmanager", self.url)).bearer_auth(token(identity));
        request.json(&json!({ "alerts": [alert] })).send().await.unwrap().status().as_u16()
    }

    /// Asks the monitor's `service.health` skill about a service.
    pub async fn health(&self, token: &str, service: &str) -> Value {
        let client = Client::builder(&self.url)
            .bearer(token)
            .trust(Trust::default().require_signed())
            .require_skill("service.health");
        let request =
            Message::from(json!({ "skill": "service.health", "input": { "service": service } }));
        artifact(
            &client.connect().await.unwrap().send(request).await.unwrap().into_task().unwrap(),
            "result",
        )
        .clone()
    }
}
