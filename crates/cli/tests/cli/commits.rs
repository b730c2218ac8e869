//! One gated flow in this process, on a store that fails each of its commits in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use countersign_client::Client;
use countersign_engine::store::*;
use countersign_engine::{Entry, Head};
use countersign_gate::approval::Desk;
use countersign_gate::settings::{self, Member, Settings, Transport};
use countersign_gate::{Gate, Names, Policy, audit, receipt};
use countersign_protocol::{Message, TaskState, Timestamp};
use countersign_server::{Keys, Server, engine_of, sharing_keys};
use countersign_store::Sqlite;
use countersign_trust::Identity;
use serde_json::{Value, json};

use crate::support::{PATIENCE, Tools, digest, eventually, http, needing};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    /// The write never reaches the database.
    Before,
    /// It lands, and its answer is lost.
    After,
}

struct Flaky {
    inner: Arc<dyn Store>,
    commits: AtomicUsize,
    /// The first commit that fails, and how many in a row do.
    failing: (usize, usize),
    loss: Loss,
}

macro_rules! flaky_store {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        #[async_trait]
        impl Store for Flaky {
            async fn commit(&self, write: &Write) -> Result<(), StoreError> {
                if self.commits.fetch_add(1, SeqCst).wrapping_sub(self.failing.0) >= self.failing.1 {
                    return self.inner.commit(write).await;
                }
                if self.loss == Loss::After {
                    let _ = self.inner.commit(write).await;
                }
                Err(StoreError::Unavailable("the connection broke".into()))
            }

            $(async fn $name(&self, $($argument: $kind),*) -> Result<$result, StoreError> {
                self.inner.$name($($argument),*).await
            })*
        }
    };
}

flaky_store! {
    head(id: &str) -> Option<Head>;
    log(id: &str, after: u64, last: u64, max_bytes: usize) -> Vec<Entry>;
    find_message(key: Fingerprint) -> Option<(String, Fingerprint)>;
    list(query: Query) -> Page;
    cut_off() -> Vec<CutOff>;
    open_tasks(limit: usize) -> Vec<String>;
    remove_ended(before: Timestamp, limit: usize) -> usize;
    timers(limit: usize) -> Vec<(Timestamp, String)>;
    record(key: &str) -> Option<Record>;
    record_keys(after: &str, before: &str, limit: usize) -> Vec<String>;
    due_records(limit: usize) -> Vec<Due>;
    write_apart(records: &[RecordWrite], audit: &[Value]) -> ();
    audit(query: AuditQuery) -> Vec<AuditRow>;
    checkpoint(number: Option<u64>) -> Option<Checkpoint>;
    put_checkpoint(checkpoint: Checkpoint, rows: Vec<u64>) -> ();
    webhooks(id: &str) -> Vec<Webhook>;
    pending_webhooks(limit: usize) -> Vec<Webhook>;
    save_delivery(webhook: Webhook) -> ();
}

fn identities() -> [Identity; 3] {
    let approver = |name| Identity::new(name).with_scopes(["approve"]).with_groups(["sre"]);
    [Identity::new("monitor").with_scopes(["skill:*"]), approver("first"), approver("second")]
}

fn settings(tools: &Tools) -> Settings {
    let names = Names {
        skills: vec!["kv.set"],
        callers: vec![],
        groups: vec!["sre"],
        staffed: vec!["sre"],
        has_providers: false,
    };
    let transport = Transport::Http {
        url: tools.url.parse().unwrap(),
        headers: Default::default(),
        tokens: None,
    };
    Settings {
        name: "authority".into(),
        description: "Under test".into(),
        members: identities()
            .map(|identity| Member { identity, break_glass: None, slack: None })
            .into(),
        providers: Vec::new(),
        supervisors: Vec::new(),
        guards: [("once".into(), toml::from_str("cooldown = '1h'").unwrap())].into(),
        audiences: Default::default(),
        artifacts: Default::default(),
        shadow: false,
        servers: [(
            "kv".into(),
            settings::Server { transport, timeout: PATIENCE, fingerprint: "kv".into() },
        )]
        .into(),
        skills: [(
            "kv.set".into(),
            toml::from_str("mcp = 'kv'\ntool = 'set'\ntarget = 'key'").unwrap(),
        )]
        .into(),
        policy: Policy::parse(&needing("2 of sre"), &names).ok(),
        expiry: Duration::from_secs(600),
        secrets: Vec::new(),
    }
}

/// Plays the flow with clients that retry, checks the invariants, and returns how many commits it tried.
async fn play(failing: (usize, usize), loss: Loss) -> usize {
    let (folder, tools, case) =
        (tempfile::tempdir().unwrap(), Tools::start().await, format!("{failing:?} {loss:?}"));
    let Storage { store: inner, key } = Sqlite::open(folder.path().join("gate.db")).unwrap().into();
    let flaky = Arc::new(Flaky { inner, commits: AtomicUsize::new(0), failing, loss });
    let storage = Storage { store: flaky.clone(), key };
    let keys = Arc::new(Keys::load(storage.clone()).await.unwrap());
    let gate = Gate::prepare(settings(&tools), storage.clone(), keys.clone()).await.unwrap();
    let server =
        identities().into_iter().fold(Server::new(gate.agent(), storage.clone()), |it, who| {
            it.bearer(who.name().to_owned(), who)
        });
    let console = countersign_console::web::Settings { token_login: false, providers: Vec::new() };
    let server = server.routes(|it| {
        countersign_console::routes(
            Desk::new(gate, engine_of(&it).clone()),
            it,
            console,
            Vec::new(),
        )
    });
    let server = sharing_keys(server, keys.clone()).bind("127.0.0.1:0").await.unwrap();

    let (client, message) = (
        Client::builder(server.url()).bearer("monitor").connect().await.unwrap(),
        Message::from(Tools::request("a", 1)),
    );
    let send = async || {
        client
            .send(message.clone())
            .await
            .inspect_err(|it| assert!(it.is_transient(), "{case}: {it}"))
    };
    eventually(&case, async || send().await.is_ok()).await;
    let waiting = send().await.unwrap().into_task().unwrap();
    let stream = client.subscribe(&waiting.id).await.unwrap();
    for voter in ["first", "second"] {
        assert!(tools.calls().is_empty(), "{case}");
        let (url, ballot) = (
            format!("{}/api/approvals/{}/decision", server.url(), waiting.id),
            json!({ "decision": "approve", "digest": digest(&waiting) }),
        );
        eventually(&case, async || {
            http().post(&url).bearer_auth(voter).json(&ballot).send().await.unwrap().status() != 503
        })
        .await;
    }
    let task = tokio::time::timeout(PATIENCE, stream.finish())
        .await
        .expect(&case)
        .unwrap()
        .into_task()
        .unwrap();
    assert_eq!(
        (task.status.state, tools.calls().len()),
        (TaskState::Completed, 1),
        "{case}: {}",
        task.status.text()
    );
    assert_eq!(
        task.artifacts,
        client.get_task(&task.id).await.unwrap().artifacts,
        "{case}: the stream adds up to the task"
    );
    assert_eq!(client.list_tasks(Default::default()).await.unwrap().total_size, 1, "{case}");
    assert_eq!(
        receipt::verify(&task, &keys.ring().public_keys()).expect(&case).approvals.len(),
        2,
        "{case}"
    );
    let kinds = storage.store.audit(AuditQuery { limit: 99, ..Default::default() }).await.unwrap();
    let count =
        |kind| kinds.iter().filter(|it| audit::Record::read(it).unwrap().kind == kind).count();
    assert_eq!(
        [audit::Kind::Request, audit::Kind::Decision, audit::Kind::Call, audit::Kind::Ending]
            .map(count),
        [1, 2, 1, 1],
        "{case}"
    );
    assert_eq!(
        audit::verify(&storage, &keys.ring(), None).await.unwrap().problems,
        [""; 0],
        "{case}"
    );
    flaky.commits.load(SeqCst)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_flow_ends_with_one_call_whichever_commit_fails_before_or_after_it_lands() {
    let commits = play((0, 0), Loss::Before).await;
    assert!(commits >= 7, "claim, pause, two votes, intent, result and ending: {commits}");
    for first in 0..commits {
        let cases = [(1, Loss::Before), (1, Loss::After), (2, Loss::Before), (2, Loss::After)];
        let tried = futures_util::future::join_all(
            cases.map(|(in_a_row, loss)| play((first, in_a_row), loss)),
        )
        .await;
        assert!(tried.iter().all(|it| *it >= first));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_intent_that_cannot_be_stored_for_long_is_not_acted_on_until_its_turn_has_run_again() {
    let commits = play((0, 0), Loss::Before).await;
    let (intent, outlasting_its_life) = (commits - 3, 14);
    assert!(
        play((intent, outlasting_its_life), Loss::Before).await > commits + outlasting_its_life,
        "a resume is one more commit"
    );
}
