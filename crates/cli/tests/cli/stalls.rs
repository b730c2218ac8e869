//! A store that is slow or unavailable at the worst moment, such as while a call's intent is being
//! committed. The gate or agent is in this process, and the MCP server is a stand-in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use countersign_client::Client;
use countersign_engine::store::{Store, StoreError, TaskWrite};
use countersign_engine::{Agent, CheckTime, Effect, Outcome, Turn};
use countersign_gate::admin::freeze::{self, Freeze};
use countersign_gate::evidence::audit::Kind;
use countersign_protocol::{Message, SendMessageRequest, Task, TaskState::*};
use countersign_server::{Running, Server, engine_of};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::support::{
    Embedded, Intercept, Mode, TIMEOUT, Tools, artifact, assert_completed, ending, eventually,
    intercepted, with_timeout,
};

const TOO_LONG: Duration = CheckTime::LIFE.saturating_add(Duration::from_millis(500));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stall {
    /// The intent is committed, but the response takes too long.
    SlowAnswer,
    /// The intent is committed, the response is lost, and the store is then unavailable for too
    /// long.
    Outage,
    /// Like `Outage`, but the intent is delayed, and reaches the store just after the next write.
    LateArrival,
}

/// Stalls the first commit that holds an intent.
struct Stalling {
    stall: Stall,
    began: Mutex<Option<Instant>>,
    in_flight: Mutex<Option<TaskWrite>>,
}

impl Stalling {
    fn new(stall: Stall) -> Arc<Self> {
        Arc::new(Self { stall, began: Mutex::default(), in_flight: Mutex::default() })
    }
}

#[async_trait]
impl Intercept for Stalling {
    async fn commit(&self, store: &dyn Store, write: &TaskWrite) -> Result<(), StoreError> {
        let (began, away) = (*self.began.lock(), Err(StoreError::Unavailable("it is away".into())));
        match began {
            Some(began) if began.elapsed() < TOO_LONG => return away,
            None if write.head.effects.values().any(|effect| *effect == Effect::Started) => {}
            _ => {
                let (committed, late) = (store.commit(write).await, self.in_flight.lock().take());
                if let Some(late) = late {
                    assert_eq!(store.commit(&late).await, Err(StoreError::HeadChanged));
                }
                return committed;
            }
        }
        match self.stall {
            Stall::LateArrival => *self.in_flight.lock() = Some(write.clone()),
            _ => store.commit(write).await?,
        }
        *self.began.lock() = Some(Instant::now());
        if self.stall != Stall::SlowAnswer {
            return away;
        }
        sleep(TOO_LONG).await;
        Ok(())
    }

    async fn before_head(&self, _: &str) {
        let began = self.began.lock().filter(|_| self.stall != Stall::SlowAnswer);
        sleep(began.map_or(Duration::ZERO, |began| TOO_LONG.saturating_sub(began.elapsed()))).await;
    }
}

async fn ask(gate: &Embedded, key: &str, value: u32) -> Task {
    gate.client.send(Message::from(Tools::request(key, value))).await.unwrap().into_task().unwrap()
}

async fn ended(client: &Client, task: &Task) -> Task {
    let events = client.subscribe(&task.id).await.unwrap();
    with_timeout(events.finish()).await.unwrap().into_task().unwrap()
}

/// Approves a request, runs `meanwhile` while its intent is stalled, and waits for the task to end.
async fn stalled(
    stall: Stall,
    meanwhile: impl AsyncFnOnce(&Tools, &Embedded),
) -> (Tools, Embedded, Task) {
    let (tools, store) = (Tools::start().await, Stalling::new(stall));
    let gate = Embedded::start(&tools, intercepted(store.clone())).await;
    let task = ask(&gate, "a", 1).await;
    for voter in ["first", "second"] {
        gate.approve(voter, &task).await;
    }
    eventually("the intent is stalled", async || store.began.lock().is_some()).await;
    meanwhile(&tools, &gate).await;
    let task = ended(&gate.client, &task).await;
    (tools, gate, task)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_whose_checks_have_grown_old_is_made_only_after_new_ones() {
    let play = async |stall| {
        let (tools, gate, task) = stalled(stall, async |_, _| {}).await;
        assert_completed(&task);
        assert_eq!((tools.reads().len(), tools.calls().len()), (3, 1), "{stall:?}");
        let withdrawn = usize::from(stall != Stall::LateArrival);
        assert_eq!(gate.audited([Kind::Call, Kind::Withdrawal]).await, [1 + withdrawn, withdrawn]);
        assert_eq!(ending(&ask(&gate, "a", 2).await), (Rejected, "COOLDOWN", "no"));
    };
    join_all([Stall::SlowAnswer, Stall::Outage, Stall::LateArrival].map(play)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_changes_during_a_stall_stops_the_call_and_leaves_no_mark_on_the_target() {
    let change =
        async |tools: &Tools, _: &Embedded| drop(tools.values.lock().insert("a".into(), 7.into()));
    let freeze = async |_: &Tools, gate: &Embedded| {
        let freeze = Freeze::default();
        freeze::set(&gate.storage, &freeze, "test").await.unwrap();
    };
    let (changed, frozen) =
        tokio::join!(stalled(Stall::Outage, change), stalled(Stall::SlowAnswer, freeze));
    for ((tools, gate, task), expected) in
        [(changed, (Failed, "PLAN_STALE", "no")), (frozen, (Rejected, "FROZEN", "no"))]
    {
        assert_eq!((ending(&task), tools.calls().len()), (expected, 0));
        freeze::lift(&gate.storage, |_| true, "test").await.unwrap();
        let next = ask(&gate, "a", 2).await;
        assert_eq!(next.status.state, AuthRequired, "the cooldown counts no change");
        assert_eq!(artifact(&next, "plan")["warnings"], json!([]));
    }
}

async fn serve(agent: Agent, interceptor: Arc<dyn Intercept>) -> (Running, Client) {
    let server = Server::new(agent, intercepted(interceptor).into_storage())
        .bind("127.0.0.1:0")
        .await
        .unwrap();
    let client = Client::builder(server.url()).connect().await.unwrap();
    (server, client)
}

/// Here the intent is part of the task's first commit, which a caller is waiting for.
#[tokio::test(flavor = "multi_thread")]
async fn the_librarys_once_runs_only_on_fresh_checks() {
    let play = async |stall, stays_allowed: bool| {
        let (store, effects) = (Stalling::new(stall), Arc::new(AtomicUsize::new(0)));
        let (stalling, counted) = (store.clone(), effects.clone());
        let agent = Agent::new("payer", "Pays", move |turn: Turn| {
            let (is_allowed, effects) =
                (stays_allowed || stalling.began.lock().is_none(), counted.clone());
            async move {
                if !is_allowed {
                    return Ok(Outcome::reject("no longer allowed"));
                }
                turn.once("pay", || async { effects.fetch_add(1, SeqCst) }).await?;
                Ok(Outcome::done())
            }
        });
        let ((_server, client), message) = (serve(agent, store).await, Message::from("pay"));
        eventually("it is answered", async || client.send(message.clone()).await.is_ok()).await;
        let task = client.send(message).await.unwrap().into_task().unwrap();
        let expected = if stays_allowed { (Completed, 1) } else { (Rejected, 0) };
        assert_eq!((task.status.state, effects.load(SeqCst)), expected, "{stall:?}");
    };
    let cases =
        [Stall::SlowAnswer, Stall::Outage].map(|stall| [play(stall, true), play(stall, false)]);
    join_all(cases.into_iter().flatten()).await;
}

/// Commits slowly, one write at a time in order of arrival, as a remote database would.
struct SlowCommits(tokio::sync::Mutex<()>);

#[async_trait]
impl Intercept for SlowCommits {
    async fn commit(&self, store: &dyn Store, write: &TaskWrite) -> Result<(), StoreError> {
        let _turn = self.0.lock().await;
        sleep(Duration::from_millis(20)).await;
        store.commit(write).await
    }

    /// Delays reads, so that the turn's next commit always gets ahead of a command's.
    async fn before_head(&self, _: &str) {
        sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_cancel_gets_past_a_turn_that_always_has_a_commit_on_its_way() {
    let agent = Agent::new("talker", "Talks", |turn: Turn| async move {
        loop {
            turn.progress("more").await?;
            sleep(Duration::from_millis(1)).await;
        }
    });
    let (server, client) = serve(agent, Arc::new(SlowCommits(Default::default()))).await;
    let sent = client.send(SendMessageRequest::new("talk").return_immediately()).await;
    let (id, engine) = (sent.unwrap().into_task().unwrap().id, engine_of(server.handle()));
    eventually("it is in full flow", async || engine.head(&id).await.unwrap().version > 5).await;
    let canceled = timeout(TIMEOUT, client.cancel(&id)).await;
    assert_eq!(canceled.expect("the cancel lands").unwrap().status.state, Canceled);
}

/// Once armed, blocks the next read of a task's head until it is released.
#[derive(Default)]
struct SlowRead {
    is_armed: AtomicBool,
    caught: Notify,
    release: watch::Sender<bool>,
}

#[async_trait]
impl Intercept for SlowRead {
    async fn before_head(&self, _: &str) {
        if self.is_armed.swap(false, SeqCst) {
            self.caught.notify_one();
            drop(self.release.subscribe().wait_for(|may_go| *may_go).await);
        }
    }
}

#[tokio::test]
async fn a_call_that_ends_while_its_lock_is_being_read_leaves_no_doubt() {
    let (tools, store) = (Tools::start().await, Arc::<SlowRead>::default());
    let gate = Embedded::start(&tools, intercepted(store.clone())).await;
    let first = ask(&gate, "a", 1).await;
    tools.set_mode(Mode::WritesAndHangs);
    for voter in ["first", "second"] {
        gate.approve(voter, &first).await;
    }
    tools.wait_for_calls(1).await;
    store.is_armed.store(true, SeqCst);
    let finish_first = async {
        store.caught.notified().await;
        tools.set_mode(Mode::Works);
        assert_completed(&ended(&gate.client, &first).await);
        store.release.send_replace(true);
    };
    let (second, ()) = tokio::join!(ask(&gate, "a", 2), finish_first);
    // The cooldown rejects it, so its plan is stored and never published.
    let key = format!("gate/payload/1/{}", second.id);
    let plan = &gate.storage.store.record(&key).await.unwrap().unwrap().value["plan"];
    assert_eq!((&plan["facts"]["current"]["value"], &plan["warnings"]), (&1.into(), &json!([])));
}
