//! A gate in the test's own process, so that its store can be intercepted. Its one skill needs two
//! approvals from `sre`, and has a precondition and a cooldown. Each identity's token is its name.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::Client;
use countersign_console::web;
use countersign_engine::gate_api::Tasks;
use countersign_engine::store::{AuditQuery, OpenStore};
use countersign_gate::approvals::Approvals;
use countersign_gate::evidence::audit;
use countersign_gate::settings::http::Endpoint;
use countersign_gate::settings::{self, BackendSettings, Member, Settings, Transport};
use countersign_gate::{Gate, KnownNames, Policy};
use countersign_protocol::Task;
use countersign_server::{Keys, Running, Server, engine_of, with_keys};
use countersign_trust::Identity;
use serde_json::json;

use super::{TIMEOUT, Tools, digest, eventually, http, needing};

const SKILL: &str = r#"mcp = "kv"
tool = "set"
target = "key"
facts.current = { tool = "get", arguments = { key = { argument = "key" } } }"#;

pub struct Embedded {
    pub server: Running,
    pub storage: OpenStore,
    pub keys: Arc<Keys>,
    /// A client that is signed in as `monitor`.
    pub client: Client,
}

impl Embedded {
    pub async fn start(tools: &Tools, storage: OpenStore) -> Self {
        let keys = Arc::new(Keys::load(storage.clone()).await.unwrap());
        let gate = Gate::prepare(settings(tools), storage.clone(), keys.clone()).await.unwrap();
        let server = Server::new(gate.agent(), storage.clone().into_storage());
        let server = identities()
            .into_iter()
            .fold(server, |server, who| server.bearer(who.name().to_owned(), who));
        let console = web::Settings { token_login: false, providers: Vec::new() };
        let server = server.routes(|handle| {
            let approvals = Approvals::new(gate, Tasks::new(engine_of(&handle).clone()));
            countersign_console::routes(approvals, handle, console)
        });
        let server = with_keys(server, keys.clone()).bind("127.0.0.1:0").await.unwrap();
        let client = Client::builder(server.url()).bearer("monitor").connect().await.unwrap();
        Self { server, storage, keys, client }
    }

    /// Approves the task's plan, and retries while the store is unavailable.
    pub async fn approve(&self, voter: &str, task: &Task) {
        let url = format!("{}/api/approvals/{}/decision", self.server.url(), task.id);
        let ballot = json!({ "decision": "approve", "digest": digest(task) });
        eventually("the vote was answered", async || {
            http().post(&url).bearer_auth(voter).json(&ballot).send().await.unwrap().status() != 503
        })
        .await;
    }

    /// How many audit records there are of each of these kinds.
    pub async fn audited<const N: usize>(&self, kinds: [audit::Kind; N]) -> [usize; N] {
        let rows = self
            .storage
            .store
            .audit(AuditQuery { limit: 999, ..Default::default() })
            .await
            .unwrap();
        kinds.map(|kind| {
            rows.iter().filter(|row| audit::AuditRecord::read(row).unwrap().kind == kind).count()
        })
    }
}

fn identities() -> [Identity; 4] {
    let approver = |name| Identity::new(name).with_scopes(["approve"]).with_groups(["sre"]);
    let clerk = Identity::new("clerk").with_scopes(["approve"]);
    [
        Identity::new("monitor").with_scopes(["skill:*"]),
        approver("first"),
        approver("second"),
        clerk,
    ]
}

fn settings(tools: &Tools) -> Settings {
    let names = KnownNames {
        skills: vec!["kv.set".into()],
        callers: vec![],
        groups: vec!["sre"],
        staffed: vec!["sre"],
        has_providers: false,
    };
    let endpoint =
        Endpoint { url: tools.url.parse().unwrap(), headers: Default::default(), tokens: None };
    let transport = Transport::Http(endpoint.into());
    let server =
        settings::Server { transport, timeout: TIMEOUT, fingerprint: "kv".into(), relay: None };
    Settings {
        name: "authority".into(),
        description: "Under test".into(),
        members: identities()
            .map(|identity| Member { identity, break_glass: None, slack: None })
            .into(),
        providers: Vec::new(),
        supervisors: Vec::new(),
        guards: [("once".into(), toml::from_str("cooldown = '1h'").unwrap())].into(),
        notifier_tenants: Default::default(),
        artifacts: Default::default(),
        shadow: false,
        backends: [("kv".into(), BackendSettings::Mcp(server))].into(),
        exposed: Default::default(),
        skills: [("kv.set".into(), toml::from_str(SKILL).unwrap())].into(),
        agents: Default::default(),
        repeats: Default::default(),
        policy: Policy::parse(&needing("2 of sre"), &names).ok(),
        expiry: Duration::from_secs(600),
        secrets: Vec::new(),
    }
}
