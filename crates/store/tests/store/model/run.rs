//! Runs the same seeded sequences on each store, and checks that they reached every rule.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_engine::store::{Lifetime, Store, StoreError, WebhookChange};
use countersign_protocol::Timestamp;
use futures_util::future::join_all;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use super::compare::{ALL, assert_same};
use super::generate::{Step, Template, steps};
use super::rules::{Call, Model};
use crate::support::{open_sqlite, replica};

const SEED: u64 = 1;
const CASES: u32 = 32;

#[test]
fn sqlite_follows_the_model() {
    let folder = TempDir::new().unwrap();
    check(&runtime(), async |case| open_sqlite(folder.path().join(format!("{case}.db"))));
}

#[test]
fn the_simulated_store_follows_the_model() {
    check(&runtime(), async |_| Arc::new(countersign_simulator::MemoryStore::empty()) as _);
}

#[test]
#[ignore = "needs real parts"]
fn postgres_follows_the_model() {
    let runtime = runtime();
    let server = runtime.block_on(countersign_campaign::Postgres::start()).unwrap();
    check(&runtime, async |case| {
        server.sql(&format!("CREATE SCHEMA case_{case}")).unwrap();
        replica(&format!("{}?options=-csearch_path%3Dcase_{case}", server.url())).await
    });
}

/// On one thread, PostgreSQL's writer cannot run until a whole batch is queued, so it always gets
/// the batch as one group.
fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs each case on an empty store, which `open` makes from a number that is never repeated.
fn check(runtime: &Runtime, open: impl AsyncFn(usize) -> Arc<dyn Store>) {
    let mut runner = TestRunner::new(Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(SEED),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    });
    let numbers = RefCell::new(0..);
    let reached = RefCell::new(Reached::default());
    let result = runner.run(&steps(), |steps| {
        let number = numbers.borrow_mut().next().unwrap();
        let store = runtime.block_on(open(number));
        runtime.block_on(run_case(&*store, &steps, &mut reached.borrow_mut()));
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    reached.into_inner().assert_complete();
}

async fn run_case(store: &dyn Store, steps: &[Step], reached: &mut Reached) {
    let mut model = Model::default();
    if let Some(replica) = store.replica() {
        replica.renew().await.unwrap();
        model.term = Some(replica.term());
        reached.has_leases = true;
    }
    for (round, step) in steps.iter().enumerate() {
        match step {
            Step::Batch(templates) => run_batch(store, &mut model, templates, reached).await,
            Step::RemoveSome { before, limit } => {
                remove_some(store, &mut model, *before, *limit, reached).await
            }
        }
        assert_same(store, &mut model, round).await;
    }
}

/// Sends calls at once, and expects what the model gives for them one after another.
///
/// The order is not left to chance: a call joins the store's queue when it is first polled, and
/// `join_all` polls in order. So a batch can hold calls that conflict as well as ones that do not,
/// and grouping them into one transaction must change no result.
async fn run_batch(
    store: &dyn Store,
    model: &mut Model,
    templates: &[Template],
    reached: &mut Reached,
) {
    let at_start = model.clone();
    let mut calls = Vec::new();
    let mut expected = Vec::new();
    for template in templates {
        let call = template.resolve(model);
        let before = model.clone();
        expected.push(model.apply(&call));
        reached.note_refusals(&call, &before, &at_start);
        reached.note_effects(&call, &before, model);
        calls.push(call);
    }
    if calls.len() > 1 && calls.iter().all(|call| at_start.refusals(call).is_empty()) {
        reached.note(expected.iter().all(Result::is_ok), "a batch of independent calls");
    }
    let results = join_all(calls.iter().map(|call| send(store, call))).await;
    assert_eq!(results, expected, "the results of a batch");
}

async fn send(store: &dyn Store, call: &Call) -> Result<usize, StoreError> {
    let result = match call.clone() {
        Call::Commit(write) => store.commit(&write).await,
        Call::WriteRecords(records, audit) => store.write_records(&records, &audit).await,
        Call::SaveDelivery(webhook) => store.save_delivery(webhook).await,
        Call::PutCheckpoint(checkpoint, rows) => store.put_checkpoint(checkpoint, rows).await,
        Call::RemoveEnded { before } => return store.remove_ended(before, ALL).await,
    };
    match result {
        Ok(()) => Ok(0),
        // The model does not predict this error's text.
        Err(StoreError::Unstorable(_)) => Err(StoreError::Unstorable(String::new())),
        Err(error) => Err(error),
    }
}

/// Lets the store choose among the removable tasks, and removes the same ones from the model.
async fn remove_some(
    store: &dyn Store,
    model: &mut Model,
    before: Timestamp,
    limit: usize,
    reached: &mut Reached,
) {
    let removable = model.removable(before);
    let count = removable.len().min(limit);
    reached.note(0 < count && count < removable.len(), "a removal that its limit cut short");
    assert_eq!(store.remove_ended(before, limit).await, Ok(count), "a removal with a limit");
    let mut gone = 0;
    for id in removable {
        if store.head(&id).await.unwrap().is_none() {
            model.remove(&id);
            gone += 1;
        }
    }
    assert_eq!(gone, count, "the tasks that are gone after a removal with a limit");
}

/// The situations that the cases have reached. Without this, a change to the generators could leave
/// a rule untested while the test still passed.
#[derive(Default)]
struct Reached {
    situations: BTreeSet<String>,
    has_leases: bool,
}

impl Reached {
    fn note(&mut self, is_reached: bool, situation: impl Into<String>) {
        if is_reached {
            self.situations.insert(situation.into());
        }
    }

    fn note_refusals(&mut self, call: &Call, before: &Model, at_batch_start: &Model) {
        let refusals: Vec<_> = before.refusals(call).iter().map(name).collect();
        let Some(first) = refusals.first() else { return };
        match call {
            Call::Commit(_) => {
                let is_new = at_batch_start.refusals(call).is_empty();
                self.note(refusals.len() == 1, format!("{first} alone"));
                self.note(is_new, format!("{first} caused within a batch"));
                for later in &refusals[1..] {
                    self.note(true, format!("{first} ahead of {later}"));
                }
            }
            Call::WriteRecords(..) => self.note(true, format!("{first} outside a commit")),
            _ => self.note(true, "a repeated checkpoint"),
        }
    }

    fn note_effects(&mut self, call: &Call, before: &Model, after: &Model) {
        if !before.refusals(call).is_empty() {
            return;
        }
        let lost_record = |life| {
            let mut lost =
                before.records.iter().filter(|(key, _)| !after.records.contains_key(*key));
            lost.any(|(_, record)| record.life == life)
        };
        match call {
            Call::Commit(write) => {
                let id = &write.head.id;
                let replaces_webhook = write.webhooks.iter().any(|change| match change {
                    WebhookChange::Put { id: hook, .. } => {
                        before.webhooks.contains_key(&(id.clone(), hook.clone()))
                    }
                    WebhookChange::Remove { .. } => false,
                });
                let expects_version = write.records.iter().any(|record| record.expected > Some(0));
                let only_ends = write.records.is_empty() && lost_record(Lifetime::UntilTaskEnds);
                self.note(write.replaces_log && before.task(id).is_some(), "a replaced log");
                self.note(replaces_webhook, "a replaced webhook");
                self.note(after.webhooks.len() < before.webhooks.len(), "a removed webhook");
                self.note(expects_version, "a record with its expected version");
                self.note(only_ends, "a record deleted when its task ended");
            }
            Call::SaveDelivery(_) => {
                let is_saved = after.webhooks != before.webhooks;
                self.note(is_saved, "a saved delivery");
                self.note(!is_saved && !before.webhooks.is_empty(), "an ignored delivery");
            }
            Call::RemoveEnded { before: time } => {
                let is_kept =
                    after.heads().any(|head| head.state().is_terminal() && head.updated() < *time);
                self.note(lost_record(Lifetime::WithTask), "a record removed with its task");
                self.note(after.messages.len() < before.messages.len(), "a freed message key");
                self.note(is_kept, "an ended task kept for its webhook");
            }
            Call::WriteRecords(..) | Call::PutCheckpoint(..) => {}
        }
    }

    fn assert_complete(self) {
        let conflicts = ["DuplicateMessage", "TooManyOpen", "RecordChanged", "HeadChanged"];
        let mut refusals = vec!["Unstorable"];
        refusals.extend(self.has_leases.then_some("LeaseLapsed"));
        refusals.extend(conflicts);

        let mut wanted = Vec::from(
            [
                "a batch of independent calls",
                "Unstorable outside a commit",
                "RecordChanged outside a commit",
                "a repeated checkpoint",
                "a replaced log",
                "a replaced webhook",
                "a removed webhook",
                "a saved delivery",
                "an ignored delivery",
                "a record with its expected version",
                "a record deleted when its task ended",
                "a record removed with its task",
                "a freed message key",
                "an ended task kept for its webhook",
                "a removal that its limit cut short",
            ]
            .map(String::from),
        );
        wanted.extend(conflicts.map(|conflict| format!("{conflict} caused within a batch")));
        for (place, first) in refusals.iter().enumerate() {
            wanted.push(format!("{first} alone"));
            wanted.extend(
                refusals[place + 1..].iter().map(|later| format!("{first} ahead of {later}")),
            );
        }
        wanted.retain(|situation| !self.situations.contains(situation));
        assert!(wanted.is_empty(), "no case reached these: {wanted:#?}");
    }
}

/// The name of an error's variant.
fn name(error: &StoreError) -> String {
    format!("{error:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}
