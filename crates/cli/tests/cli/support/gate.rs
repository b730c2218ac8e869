//! A `countersign serve` process.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use countersign_client::{Client, Trust};
use countersign_protocol::{Message, Task, TaskState};
use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{TIMEOUT, eventually, free_port, http};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_countersign");

/// Each identity's name, scopes, groups and tenant.
const IDENTITIES: [(&str, &[&str], &[&str], &str); 7] = [
    ("monitor", &["skill:*"], &["bots"], ""),
    ("assistant", &["skill:*"], &[], ""),
    ("oncall", &["approve"], &["sre"], ""),
    ("backup", &["approve"], &["sre"], ""),
    ("lead", &["approve", "skill:*"], &["sre", "leads"], ""),
    ("clerk", &["approve"], &[], ""),
    ("stranger", &["approve", "skill:*"], &["sre"], "elsewhere"),
];

pub fn token(identity: &str) -> String {
    format!("token-of-{identity}")
}

/// The digest of the plan that a task was returned with.
pub fn digest(task: &Task) -> &str {
    task.artifact("plan").unwrap().metadata["planDigest"].as_str().unwrap()
}

pub struct Gate {
    pub url: String,
    process: Option<Child>,
    pub folder: TempDir,
}

/// Lets a gate be passed where its URL is expected.
impl AsRef<str> for Gate {
    fn as_ref(&self) -> &str {
        &self.url
    }
}

pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.stdout, self.stderr))
    }
}

pub async fn run(command: &mut Command, stdin: &str) -> CommandOutput {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes()).await;
    let output =
        timeout(TIMEOUT, child.wait_with_output()).await.expect("the command ends").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    CommandOutput {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Gate {
    /// A gate with an empty folder and no process.
    pub fn blank() -> Self {
        Self { url: String::new(), process: None, folder: TempDir::new().unwrap() }
    }

    /// Writes a config with `IDENTITIES` and `tables`. Does not start the gate.
    pub fn configure(tables: &str) -> Self {
        let gate = Self::blank();
        let mut config = "[agent]\n\
                          name = \"authority\"\n\
                          description = \"Under test\"\n\
                          listen = \"127.0.0.1:0\"\n"
            .to_owned();
        for (name, scopes, groups, tenant) in IDENTITIES {
            gate.write(&format!("{name}.token"), &format!("{}\n", token(name)));
            config += &format!(
                "\n[identities.{name}]\n\
                 token = {{ file = \"{name}.token\" }}\n\
                 scopes = {scopes:?}\n\
                 groups = {groups:?}\n\
                 tenant = {tenant:?}\n"
            );
        }
        gate.write("countersign.toml", &format!("{config}\n{tables}"));
        gate
    }

    pub async fn start(tables: &str) -> Self {
        let mut gate = Self::configure(tables);
        gate.restart().await;
        gate
    }

    pub async fn with_policy(tables: &str, policy: &str) -> Self {
        let mut gate = Self::configure(&format!("{tables}\n[policy]\nfile = \"policy.cedar\"\n"));
        gate.write("policy.cedar", policy);
        gate.restart().await;
        gate
    }

    /// Starts another gate with copies of this one's config and master key.
    pub async fn replica(&self) -> Self {
        let mut replica = Self::blank();
        fs::create_dir(replica.path("countersign-state")).unwrap();
        let files = fs::read_dir(&self.folder)
            .unwrap()
            .map(|entry| PathBuf::from(entry.unwrap().file_name()));
        for name in files
            .chain(["countersign-state/master.key".into()])
            .filter(|name| self.path(name).is_file() && name != Path::new("log"))
        {
            fs::copy(self.path(&name), replica.path(&name)).unwrap();
        }
        replica.restart().await;
        replica
    }

    pub fn signal(&self, signal: Signal) {
        countersign_campaign::signal(self.process.as_ref().unwrap().id().unwrap(), signal).unwrap();
    }

    /// The most memory that the process has had, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> u64 {
        let id = self.process.as_ref().unwrap().id().unwrap();
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn edit_config(&self, from: &str, to: &str) {
        let config = self.read("countersign.toml");
        assert!(config.contains(from), "the config has no {from:?}");
        self.write("countersign.toml", &config.replacen(from, to, 1));
    }

    pub fn serve(&self) -> Command {
        let mut command = Command::new(PROGRAM);
        command
            .arg("serve")
            .arg("-c")
            .arg(self.path("countersign.toml"))
            .env("COUNTERSIGN_LOG", "trace");
        command.env("MONITOR_TOKEN", token("monitor")).env("ONCALL_TOKEN", token("oncall"));
        command
    }

    /// Sends SIGKILL.
    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().await.unwrap();
        }
    }

    /// Sends SIGTERM, and returns the process.
    pub async fn terminate(&mut self) -> Child {
        self.signal(Signal::TERM);
        self.process.take().unwrap()
    }

    pub async fn restart(&mut self) {
        self.restart_as(self.serve()).await;
    }

    pub async fn restart_as(&mut self, mut serve: Command) {
        self.kill().await;
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut process =
            serve.stdout(Stdio::piped()).stderr(log).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = timeout(TIMEOUT, lines.next_line()).await.expect("the gate starts").unwrap();
        let line = line.unwrap_or_else(|| panic!("the gate did not start: {}", self.read("log")));
        self.url = line.replace("Listening on ", "http://");
        self.process = Some(process);
    }

    /// Restarts the gate on a fixed port, so that later restarts keep its URL.
    pub async fn pin_port(&mut self) {
        self.edit_config(
            "listen = \"127.0.0.1:0\"",
            &format!("listen = \"127.0.0.1:{}\"", free_port()),
        );
        self.restart().await;
    }

    /// Sends SIGHUP, and waits until the gate has taken up its files.
    pub async fn reload(&self) {
        let reloads = || self.read("log").matches("reloaded the policy").count();
        let before = reloads();
        self.signal(Signal::HUP);
        eventually("the gate has reloaded", async || reloads() > before).await;
    }

    /// Adds lines to the config table of one of `IDENTITIES`.
    pub fn add_to_identity(&self, identity: &str, lines: &str) {
        let table = format!("[identities.{identity}]\n");
        self.edit_config(&table, &format!("{table}{lines}\n"));
    }

    pub async fn client(&self, identity: &str) -> Client {
        self.client_with(&token(identity)).await
    }

    pub async fn client_with(&self, token: &str) -> Client {
        Client::builder(&self.url)
            .bearer(token)
            .trust(Trust::default().require_signed())
            .connect()
            .await
            .unwrap()
    }

    pub async fn send(&self, identity: &str, message: impl Into<Message>) -> Task {
        let client = self.client(identity).await;
        timeout(TIMEOUT, client.send(message.into()))
            .await
            .expect("an answer")
            .unwrap()
            .into_task()
            .unwrap()
    }

    /// Sends a request as `monitor`, and asserts that it waits for approval.
    pub async fn ask(&self, request: impl Into<Message>) -> Task {
        let task = self.send("monitor", request).await;
        assert_eq!(task.status.state, TaskState::AuthRequired, "{}", task.status.text());
        task
    }

    pub async fn current(&self, task: &Task) -> Task {
        self.client("monitor").await.get_task(&task.id).await.unwrap()
    }

    /// Waits for one of the monitor's tasks to end.
    pub async fn ended(&self, task: &Task) -> Task {
        let events = self.client("monitor").await.subscribe(&task.id).await.unwrap();
        timeout(TIMEOUT, events.finish())
            .await
            .expect("the task ends")
            .unwrap()
            .into_task()
            .unwrap()
    }

    /// Calls the approvals API, and returns the status and the body.
    pub async fn api(&self, identity: &str, path: &str, body: Option<Value>) -> (u16, Value) {
        let (http, url) = (http(), format!("{}/api/approvals{path}", self.url));
        let request = body.map_or_else(|| http.get(&url), |body| http.post(&url).json(&body));
        let response = request.bearer_auth(token(identity)).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Votes on the plan that the task was returned with. The error is the reason code of the
    /// refusal.
    pub async fn vote(&self, identity: &str, decision: &str, task: &Task) -> Result<(), String> {
        self.cast(identity, task, json!({ "decision": decision })).await
    }

    /// Like `vote`, but takes a whole ballot and adds the digest to it.
    pub async fn cast(&self, identity: &str, task: &Task, mut ballot: Value) -> Result<(), String> {
        ballot["digest"] = digest(task).into();
        match self.api(identity, &format!("/{}/decision", task.id), Some(ballot)).await {
            (200, _) => Ok(()),
            (_, refusal) => Err(refusal["error"]["reason"].as_str().unwrap().into()),
        }
    }

    pub async fn approve_and_wait(&self, task: &Task) -> Task {
        self.vote("oncall", "approve", task).await.unwrap();
        self.ended(task).await
    }

    /// Waits until a request waits for `oncall`, and returns its task's id.
    pub async fn waiting_request(&self) -> String {
        let mut id = None;
        eventually("a request waits", async || {
            let (_, inbox) = self.api("oncall", "", None).await;
            id = inbox["approvals"][0]["taskId"].as_str().map(String::from);
            id.is_some()
        })
        .await;
        id.unwrap()
    }

    /// Votes as `oncall` on a waiting task's present plan.
    pub async fn decide(&self, task_id: &str, decision: &str) {
        let (_, request) = self.api("oncall", &format!("/{task_id}"), None).await;
        let ballot = json!({ "decision": decision, "digest": request["digest"], "note": "Not so" });
        let (status, said) =
            self.api("oncall", &format!("/{task_id}/decision"), Some(ballot)).await;
        assert_eq!(status, 200, "{said}");
    }

    /// The audit records of one kind.
    pub async fn audited(&self, kind: &str) -> Vec<Value> {
        let listed = self.operate(&["audit", "list", "--kind", kind, "-o", "json"]).await.json();
        listed.as_array().unwrap().clone()
    }

    /// Runs one of the commands that work on the config and the store.
    pub async fn operate(&self, arguments: &[&str]) -> CommandOutput {
        run(Command::new(PROGRAM).args(arguments).current_dir(&self.folder), "").await
    }

    pub async fn metrics(&self, identity: &str) -> String {
        let scrape = http().get(format!("{}/metrics", self.url)).bearer_auth(token(identity));
        scrape.send().await.unwrap().text().await.unwrap()
    }

    /// The published JWKS.
    pub async fn keys(&self) -> String {
        http()
            .get(format!("{}/.well-known/jwks.json", self.url))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    }

    /// Runs SQL directly on the store's file, without the gate.
    pub fn execute_sql(&self, sql: &str) {
        Connection::open(self.path("countersign-state/countersign.db"))
            .unwrap()
            .execute_batch(sql)
            .unwrap();
    }

    /// Waits for one of the monitor's tasks to end, checks its receipt with `receipt verify`, and
    /// returns the receipt.
    pub async fn receipt(&self, task: &Task) -> Value {
        self.write("task.json", &json!(self.ended(task).await).to_string());
        let keys = format!("{}/.well-known/jwks.json", self.url);
        let ran =
            self.operate(&["receipt", "verify", "task.json", "--jwks", &keys, "-o", "json"]).await;
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        ran.json()
    }

    pub async fn command(&self, identity: &str, arguments: &[&str], stdin: &str) -> CommandOutput {
        run(
            Command::new(PROGRAM).args(arguments).args([
                "-a",
                &self.url,
                "--bearer",
                &token(identity),
            ]),
            stdin,
        )
        .await
    }
}
