//! One request, from sending to its call, on a store that fails each commit in turn. The gate runs
//! in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use countersign_engine::store::{Store, StoreError, TaskWrite};
use countersign_gate::evidence::{audit, receipt};
use countersign_protocol::{Message, TaskState};
use futures_util::future::join_all;
use rusqlite::Connection;
use tokio::time::timeout;

use crate::support::{
    Embedded, Gate, Intercept, TIMEOUT, Tools, assert_completed, eventually, intercepted,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    /// The write never reaches the database.
    Before,
    /// The write is committed, but the caller gets an error.
    After,
}

struct Flaky {
    commits: AtomicUsize,
    /// The index of the first commit that fails, and how many fail in a row.
    failing: (usize, usize),
    loss: Loss,
}

#[async_trait]
impl Intercept for Flaky {
    async fn commit(&self, store: &dyn Store, write: &TaskWrite) -> Result<(), StoreError> {
        if self.commits.fetch_add(1, SeqCst).wrapping_sub(self.failing.0) >= self.failing.1 {
            return store.commit(write).await;
        }
        if self.loss == Loss::After {
            let _ = store.commit(write).await;
        }
        Err(StoreError::Unavailable("the connection broke".into()))
    }
}

/// Runs the request with clients that retry, and checks the invariants. Returns how many commits
/// were attempted.
async fn play(failing: (usize, usize), loss: Loss) -> usize {
    let (tools, case) = (Tools::start().await, format!("{failing:?} {loss:?}"));
    let flaky = Arc::new(Flaky { commits: AtomicUsize::new(0), failing, loss });
    let gate = Embedded::start(&tools, intercepted(flaky.clone())).await;
    let (Embedded { client, storage, keys, .. }, message) =
        (&gate, Message::from(Tools::request("a", 1)));
    let send = async || {
        client
            .send(message.clone())
            .await
            .inspect_err(|error| assert!(error.is_transient(), "{case}: {error}"))
    };
    eventually(&case, async || send().await.is_ok()).await;
    let waiting = send().await.unwrap().into_task().unwrap();
    let stream = client.subscribe(&waiting.id).await.unwrap();
    for voter in ["first", "second"] {
        assert!(tools.calls().is_empty(), "{case}");
        gate.approve(voter, &waiting).await;
    }
    let task = timeout(TIMEOUT, stream.finish()).await.expect(&case).unwrap().into_task().unwrap();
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
    assert_eq!(
        gate.audited([
            audit::Kind::Request,
            audit::Kind::Decision,
            audit::Kind::Call,
            audit::Kind::Ending
        ])
        .await,
        [1, 2, 1, 1],
        "{case}"
    );
    assert_eq!(
        audit::verify(storage, &keys.ring(), None, &drop).await.unwrap().problems,
        [""; 0],
        "{case}"
    );
    flaky.commits.load(SeqCst)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_flow_ends_with_one_call_whichever_commit_fails_before_or_after_it_lands() {
    let commits = play((0, 0), Loss::Before).await;
    assert!(commits >= 6, "reservation, pause, two votes, intent and ending: {commits}");
    for first in 0..commits {
        let cases = [(1, Loss::Before), (1, Loss::After), (2, Loss::Before), (2, Loss::After)];
        let tried = join_all(cases.map(|(in_a_row, loss)| play((first, in_a_row), loss))).await;
        assert!(tried.iter().all(|count| *count >= first));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_intent_that_cannot_be_stored_for_long_is_not_acted_on_until_its_turn_has_run_again() {
    let commits = play((0, 0), Loss::Before).await;
    let (intent, failures) = (commits - 2, 14);
    assert!(
        play((intent, failures), Loss::Before).await > commits + failures,
        "a resume is one more commit"
    );
}

/// On a busy machine a step can outlast the wait for what follows it, so one such request is
/// enough.
#[tokio::test]
async fn a_call_that_needs_no_approval_takes_two_commits() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), "permit (principal, action, resource);").await;
    let store = Connection::open(gate.path("countersign-state/countersign.db")).unwrap();
    eventually("a request has taken only its intent and its ending", async || {
        let task = gate.send("monitor", Tools::request("a", tools.calls().len())).await;
        assert_completed(&task);
        let sql = "SELECT version FROM tasks WHERE id = ?";
        store.query_row(sql, [&task.id], |row| row.get::<_, i64>(0)).unwrap() == 2
    })
    .await;
}
