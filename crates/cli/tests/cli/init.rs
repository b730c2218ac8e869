//! `countersign init`, and then the commands that it prints, as they are printed.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use countersign_sandbox::Platform;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::support::{
    Chat, CommandOutput, Gate, Monitor, PROGRAM, Tools, eventually, free_port, http, run,
};

/// A new user in an empty folder, with `countersign` on their PATH.
pub struct NewUser {
    pub home: Gate,
    pub env: Vec<(&'static str, String)>,
    pub printed: Value,
}

impl NewUser {
    pub fn new(more_path: &[&Path]) -> Self {
        let mut home = Gate::blank();
        home.url = format!("http://127.0.0.1:{}", free_port());
        let own: Vec<_> = [Path::new(PROGRAM).parent().unwrap()]
            .iter()
            .chain(more_path)
            .map(|folder| folder.to_str().unwrap())
            .collect();
        let env = vec![
            ("PATH", format!("{}:{}", own.join(":"), env::var("PATH").unwrap())),
            ("HOME", home.folder.path().to_str().unwrap().into()),
        ];
        Self { home, env, printed: Value::Null }
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", line])
            .envs(self.env.clone())
            .current_dir(&self.home.folder)
            .kill_on_drop(true);
        shell
    }

    pub async fn try_line(&self, line: &str) -> CommandOutput {
        run(&mut self.shell(line), "y\n").await
    }

    pub async fn type_in(&self, line: &str) -> String {
        let ran = self.try_line(line).await;
        assert_eq!(ran.code, 0, "{line}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    pub async fn init(&mut self, arguments: &str) {
        let listen = self.home.url.replace("http://", "");
        self.printed = serde_json::from_str(
            &self.type_in(&format!("countersign init -o json --listen {listen} {arguments}")).await,
        )
        .unwrap();
        self.test_policy(arguments).await;
    }

    /// Whatever `init` sets up, the cases that it writes pass.
    async fn test_policy(&self, arguments: &str) {
        let files = self.printed["files"].as_array().unwrap().iter().filter_map(Value::as_str);
        let cases = files.clone().find(|file| file.ends_with("policy.test.toml")).expect(arguments);
        let config = files.clone().next().unwrap();
        self.type_in(&format!("countersign policy test -c '{config}' '{cases}'")).await;
    }

    pub fn commands(&self) -> Vec<&str> {
        self.printed["commands"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| line.as_str().unwrap())
            .collect()
    }

    pub fn command(&self, words: &str) -> &str {
        self.commands().into_iter().find(|line| line.contains(words)).unwrap()
    }

    /// Runs the printed commands, up to and including the one that starts the gate.
    pub async fn start_gate(&self) -> Child {
        for line in self
            .commands()
            .into_iter()
            .take_while(|line| !line.ends_with('&'))
            .filter(|line| !line.starts_with("export"))
        {
            self.type_in(line).await;
        }
        let log = fs::File::create(self.home.path("log")).unwrap();
        let gate = self
            .shell(&format!("exec {}", self.command(" serve ").trim_end_matches('&')))
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        eventually("the gate is up", async || {
            http().get(format!("{}/readyz", self.home.url)).send().await.is_ok()
        })
        .await;
        gate
    }

    pub async fn approve(&self, task_id: &str) {
        self.type_in(&self.command(" approve ").replace("TASK_ID", task_id)).await;
    }

    /// Runs the printed `send` command as `edit` changes it, and returns the task's id.
    pub async fn ask(&self, edit: impl Fn(&str) -> String) -> String {
        let sent: Value = serde_json::from_str(
            &self.type_in(&format!("{} -o json", edit(self.command(" send ")))).await,
        )
        .unwrap();
        assert_eq!(sent["task"]["status"]["state"], "TASK_STATE_AUTH_REQUIRED", "{sent}");
        sent["task"]["id"].as_str().unwrap().into()
    }

    pub fn chat(&self) -> Chat {
        Chat {
            url: format!("{}/mcp", self.home.url),
            token: self.home.read("tokens/assistant.token").trim().into(),
        }
    }
}

/// The MCP server is a stand-in.
#[tokio::test]
async fn any_servers_tools_are_gated_in_four_commands_whatever_they_say_of_themselves() {
    let (tools, mut user) = (Tools::start().await, NewUser::new(&[]));
    user.init(&format!("-c 'a folder/gate.toml' mcp --url {}", tools.url)).await;
    assert_eq!(user.commands().len(), 3);
    let _gate = user.start_gate().await;
    user.approve(&user.ask(str::to_owned).await).await;

    let wipe = user
        .ask(|line| {
            format!(
                "{} --data '{{\"skill\": \"tools.wipe\"}}'",
                line.split(" --data").next().unwrap()
            )
        })
        .await;
    assert!(tools.calls().is_empty());
    user.approve(&wipe).await;
    tools.wait_for_calls(1).await;
    assert_eq!(
        fs::metadata(user.home.path("a folder/tokens/oncall.token")).unwrap().permissions().mode()
            & 0o777,
        0o600
    );
}

#[tokio::test]
async fn the_read_only_line_that_init_suggests_takes_effect_under_its_policy() {
    let (tools, mut user) = (Tools::start().await, NewUser::new(&[]));
    user.init(&format!("mcp --url {}", tools.url)).await;
    user.home.edit_config("# read_only = true", "read_only = true");
    let (_gate, chat) = (user.start_gate().await, user.chat());
    assert_eq!(chat.call("tools_wipe", json!({})).await["state"], "completed");
    assert_eq!(chat.call("tools_get", json!({})).await["state"], "auth-required");
}

#[tokio::test]
async fn nothing_is_overwritten_and_a_failure_writes_nothing() {
    let (tools, user) = (Tools::start().await, NewUser::new(&[]));
    user.home.write("policy.cedar", "mine");
    for (arguments, expected) in [
        (format!("mcp --url {}", tools.url), "policy.cedar exists"),
        (format!("mcp --url {} --tool sett", tools.url), "did you mean `set`"),
        ("kubernetes --namespace a --staging a".into(), "where every change needs approval"),
        ("mcp -- no-such-program".into(), "cannot start"),
        ("mcp --env KEY=value -- server".into(), "not its value"),
        ("bex --url http://bex.example/mcp".into(), "must be HTTPS"),
    ] {
        let ran = user.try_line(&format!("countersign init {arguments}")).await;
        assert!(ran.code != 0 && ran.stderr.contains(expected), "{}", ran.stderr);
    }
    assert_eq!(
        (&*user.home.read("policy.cedar"), fs::read_dir(&user.home.folder).unwrap().count()),
        ("mine", 1)
    );
}

/// Our own local platform stands in for bex.
#[tokio::test]
async fn on_bex_the_assistant_reads_at_once_releases_to_staging_and_waits_for_production() {
    let (platform, mut user) = (Platform::start(PROGRAM.into()).await.unwrap(), NewUser::new(&[]));
    for (service, image) in [("web", "web:1"), ("web", "web:2"), ("web-staging", "web:2")] {
        platform.deploys.release(service, image).await;
    }
    let key = platform.api_key.clone();
    user.env.extend([("BEX_CLIENT_ID", key.id), ("BEX_CLIENT_SECRET", key.secret)]);
    let (url, token_url) = (platform.mcp_url(), platform.token_url());
    user.init(&format!("bex --url {url} --token-url {token_url} --service web")).await;
    let (_gate, chat) = (user.start_gate().await, user.chat());
    assert_eq!(
        chat.call("deploy_status", json!({ "service": "web" })).await["result"]["current"]["image"],
        "web:2"
    );
    let staging =
        chat.call("deploy_release", json!({ "service": "web-staging", "image": "web:3" })).await;
    assert_eq!(chat.status(&staging).await["state"], "completed");
    assert_eq!(
        chat.call("deploy_release", json!({ "service": "web", "image": "web:3" })).await["state"],
        "auth-required"
    );
    assert_eq!(
        chat.call("deploy_services", json!({})).await["result"]["services"][0]["name"],
        "web"
    );
    for (tool, more) in [("deploy_restart", json!({})), ("deploy_scale", json!({ "replicas": 2 }))]
    {
        for (service, state) in [("web-staging", "completed"), ("web", "auth-required")] {
            let mut input = more.clone();
            input["service"] = service.into();
            let mut answer = chat.call(tool, input).await;
            if service != "web" {
                answer = chat.status(&answer).await;
            }
            assert_eq!(answer["state"], state, "{answer}");
        }
    }

    let rollback = user.ask(str::to_owned).await;
    user.approve(&rollback).await;
    assert_eq!(chat.status(&json!({ "taskId": rollback })).await["result"]["revision"], "dep-1");
    user.home.write(
        "monitor.toml",
        &user.home.read("monitor.toml").replacen("listen = ", "listen = \"127.0.0.1:0\" # ", 1),
    );
    assert_eq!(
        Monitor::in_folder(user.home.folder.path().into()).await.events("listening").len(),
        1
    );
}
