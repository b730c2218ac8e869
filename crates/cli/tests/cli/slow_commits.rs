//! Messages that arrive, and clients that leave, while a task's first commit is held up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use countersign_engine::store::{Store, StoreError, TaskWrite};
use countersign_engine::{Agent, Outcome, Turn};
use countersign_protocol::Limits;
use countersign_server::Server;
use http::{Request, StatusCode};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::support::{Intercept, eventually, intercepted};

struct Held {
    commits: AtomicUsize,
    /// Closing it lets every commit through.
    barrier: Semaphore,
    turns: AtomicUsize,
    effects: AtomicUsize,
}

#[async_trait]
impl Intercept for Held {
    async fn commit(&self, store: &dyn Store, write: &TaskWrite) -> Result<(), StoreError> {
        self.commits.fetch_add(1, SeqCst);
        let _ = self.barrier.acquire().await;
        store.commit(write).await
    }
}

/// A server with room for one message, and the send of one whose commit is being held.
async fn holding_one() -> (Arc<Held>, Router, JoinHandle<StatusCode>) {
    let (commits, turns, effects) = Default::default();
    let held = Arc::new(Held { commits, barrier: Semaphore::new(0), turns, effects });
    let counts = held.clone();
    let agent = Agent::new("counter", "Has one effect", move |turn: Turn| {
        let counts = counts.clone();
        async move {
            counts.turns.fetch_add(1, SeqCst);
            turn.once("count", async || counts.effects.fetch_add(1, SeqCst)).await?;
            Ok(Outcome::done())
        }
    });
    let mut limits = Limits::default();
    limits.max_pending_messages = 1;
    let server = Server::new(agent, intercepted(held.clone()).into_storage()).limits(limits);
    let (_, router) = server.public_url("http://127.0.0.1").start().await.unwrap();
    let first = tokio::spawn(send(router.clone(), "first"));
    eventually("its commit has begun", async || held.commits.load(SeqCst) == 1).await;
    (held, router, first)
}

async fn send(router: Router, id: &str) -> StatusCode {
    let message = json!({ "messageId": id, "role": "ROLE_USER", "parts": [{ "text": "go" }] });
    let request = Request::post("/rest/message:send").header("content-type", "application/json");
    let request = request.body(Body::from(json!({ "message": message }).to_string())).unwrap();
    router.oneshot(request).await.unwrap().status()
}

#[tokio::test]
async fn a_message_with_no_room_waits_its_turn_before_it_is_told_to_come_back() {
    let (held, router, first) = holding_one().await;
    let began = Instant::now();
    assert_eq!(send(router.clone(), "second").await, StatusCode::SERVICE_UNAVAILABLE);
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(held.turns.load(SeqCst), 1);

    held.barrier.close();
    assert_eq!([first.await.unwrap(), send(router, "second").await], [StatusCode::OK; 2]);
}

#[tokio::test]
async fn a_first_turn_goes_on_when_its_client_hangs_up_during_the_commit() {
    let (held, router, first) = holding_one().await;
    first.abort();
    assert!(first.await.unwrap_err().is_cancelled());
    held.barrier.close();
    eventually("the effect has run", async || held.effects.load(SeqCst) == 1).await;
    assert_eq!(send(router, "first").await, StatusCode::OK);
    assert_eq!([held.turns.load(SeqCst), held.effects.load(SeqCst)], [1, 1]);
}
