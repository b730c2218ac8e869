//! Reads back all that a store can show, and compares it with the model.

use std::cmp::Reverse;
use std::fmt::Debug;

use countersign_engine::Head;
use countersign_engine::store::{
    AuditQuery, AuditRow, Coverage, DueRecord, Store, TaskQuery, UnownedTurn,
};
use countersign_protocol::{TaskState, Timestamp};

use super::generate::{AUDIT_KINDS, CONTEXT, MESSAGE_KEYS, RECORD_KEYS, STATES, TASKS, TIMES};
use super::rules::Model;

/// A limit that no read reaches.
pub const ALL: usize = 10_000;

/// Panics at the first difference. The model learns the record versions and audit row numbers that
/// the store has chosen.
///
/// The filters of lists and audit queries have too many combinations to try after every step, so
/// `round` picks some of them.
pub async fn assert_same(store: &dyn Store, model: &mut Model, round: usize) {
    tasks(store, model).await;
    lists(store, model, round).await;
    webhooks(store, model).await;
    records(store, model).await;
    audit(store, model, round).await;
}

/// For a read that promises no order, or none among equals.
#[track_caller]
fn assert_same_items<T: Debug>(found: Vec<T>, expected: impl Iterator<Item = T>, what: &str) {
    let sorted = |items: Vec<T>| {
        let mut items: Vec<_> = items.iter().map(|item| format!("{item:?}")).collect();
        items.sort();
        items
    };
    assert_eq!(sorted(found), sorted(expected.collect()), "{what}");
}

async fn tasks(store: &dyn Store, model: &Model) {
    for (id, ..) in TASKS {
        let head = model.task(id).map(|task| task.head.clone());
        let log = model.task(id).map_or(&[][..], |task| &task.log);
        assert_eq!(store.head(id).await.unwrap(), head, "the head of {id}");
        assert_eq!(store.log(id, 0, 999, usize::MAX).await.unwrap(), log, "the log of {id}");
        let page: Vec<_> = log.iter().take(3).skip(1).cloned().collect();
        assert_eq!(store.log(id, 1, 3, usize::MAX).await.unwrap(), page, "a page of {id}'s log");
        let (found_head, found_log) = store.head_with_log(id).await.unwrap().unzip();
        assert_eq!(found_head, head, "the head of {id}, read with its log");
        assert!(found_log.flatten().is_none_or(|found| found == log), "the log read with {id}");
    }
    for key in MESSAGE_KEYS {
        let found = store.find_message(key).await.unwrap();
        assert_eq!(found.as_ref(), model.messages.get(&key), "message {}", key[0]);
    }

    let open = model.heads().filter(|head| !head.state().is_terminal()).map(|head| head.id.clone());
    assert_same_items(store.open_tasks(ALL).await.unwrap(), open, "open tasks");

    let working = model.heads().filter(|head| head.state() == TaskState::Working);
    let turns = working.map(|head| UnownedTurn { task_id: head.id.clone(), epoch: head.epoch });
    assert_same_items(store.unowned_turns().await.unwrap(), turns, "running turns");

    let found = store.timers(ALL).await.unwrap();
    assert!(found.is_sorted_by_key(|(at, _)| at), "timers are out of order: {found:?}");
    let timers = model.heads().filter_map(|head| Some((head.timer()?, head.id.clone())));
    assert_same_items(found, timers, "timers");
}

async fn lists(store: &dyn Store, model: &Model, round: usize) {
    let of = |tenant: &str, owner: &str| TaskQuery {
        tenant: tenant.into(),
        owner: Some(owner.into()),
        limit: 2,
        ..TaskQuery::default()
    };
    let state = STATES[round % STATES.len()];
    let updated_from = Timestamp::from_millis(TIMES[round % TIMES.len()]);
    let mut queries = vec![
        of("", "ann"),
        of("", "bob"),
        of("t", "ann"),
        TaskQuery { state: Some(state), ..of("", "ann") },
        TaskQuery { context_id: Some(CONTEXT.into()), ..of("", "ann") },
        TaskQuery { updated_from: Some(updated_from), ..of("", "ann") },
        TaskQuery { updated_from: Some(updated_from), state: Some(state), ..of("", "ann") },
    ];
    if !state.is_terminal() {
        queries.push(TaskQuery { owner: None, state: Some(state), ..of("", "") });
        let or_state = Some(TaskState::AuthRequired);
        let either = TaskQuery { state: Some(state), or_state, ..of("", "ann") };
        queries.push(TaskQuery { context_id: Some(CONTEXT.into()), ..either.clone() });
        queries.push(either);
    }
    for mut query in queries {
        // Latest first. Of tasks with equal times, the one created last comes first.
        let mut expected: Vec<_> =
            model.heads().rev().filter(|head| is_listed(head, &query)).cloned().collect();
        expected.sort_by_key(|head| Reverse(head.updated()));
        let mut pages = expected.chunks(query.limit);
        loop {
            let page = store.list(query.clone()).await.unwrap();
            assert_eq!(page.total as usize, expected.len(), "the total of {query:?}");
            assert_eq!(page.heads, pages.next().unwrap_or_default(), "{query:?}");
            let Some(last) = page.heads.get(query.limit - 1) else { break };
            query.after = Some((last.updated(), last.id.clone()));
        }
    }
}

fn is_listed(head: &Head, query: &TaskQuery) -> bool {
    !head.hidden
        && head.owner.tenant == query.tenant
        && query.owner.as_ref().is_none_or(|owner| *owner == head.owner.name)
        && query.context_id.as_ref().is_none_or(|context| *context == head.context_id)
        && query
            .state
            .is_none_or(|state| state == head.state() || query.or_state == Some(head.state()))
        && query.updated_from.is_none_or(|from| from <= head.updated())
}

async fn webhooks(store: &dyn Store, model: &Model) {
    let all = || model.webhooks.values().cloned();
    for (id, ..) in TASKS {
        let expected: Vec<_> = all().filter(|webhook| webhook.task_id == id).collect();
        assert_eq!(store.webhooks(id).await.unwrap(), expected, "the webhooks of {id}");
    }
    let found = store.pending_webhooks(ALL).await.unwrap();
    assert!(found.is_sorted_by_key(|webhook| webhook.due), "webhooks are out of order: {found:?}");
    assert_same_items(found, all().filter(|webhook| webhook.due.is_some()), "pending webhooks");
}

async fn records(store: &dyn Store, model: &mut Model) {
    for key in RECORD_KEYS {
        let found = store.record(key).await.unwrap();
        let expected = model.records.get_mut(key);
        assert_eq!(
            found.as_ref().map(|record| &record.value),
            expected.as_ref().map(|record| &record.value),
            "record {key}"
        );
        let Some((found, expected)) = found.zip(expected) else { continue };
        if expected.version.is_none() {
            let seen = model.versions_seen.entry(key.into()).or_default();
            let highest = seen.last().copied().unwrap_or(0);
            assert!(found.version > highest, "the version of {key} did not rise past {highest}");
            seen.push(found.version);
            expected.version = Some(found.version);
        }
        assert_eq!(Some(found.version), expected.version, "the version of {key}");
    }
    let keys: Vec<_> = model.records.keys().cloned().collect();
    assert_eq!(store.record_keys("", "~", ALL).await.unwrap(), keys, "record keys");

    let found = store.due_records(ALL).await.unwrap();
    assert!(found.is_sorted_by_key(|due| due.at), "due records are out of order: {found:?}");
    let due = model.records.iter().filter_map(|(key, record)| {
        Some(DueRecord { at: record.due?, key: key.clone(), version: record.version? })
    });
    assert_same_items(found, due, "due records");
}

async fn audit(store: &dyn Store, model: &mut Model, round: usize) {
    let all = || AuditQuery { limit: ALL, ..AuditQuery::default() };
    let found = store.audit(all()).await.unwrap();
    assert_eq!(found.len(), model.audit.len(), "the number of audit rows");
    assert!(found.is_sorted_by(|earlier, later| earlier.number < later.number));
    let rows = model.audit.iter_mut().zip(&found).map(|(row, found)| AuditRow {
        number: *row.number.get_or_insert(found.number),
        checkpoint: row.checkpoint,
        text: row.record.to_string(),
    });
    assert_eq!(found, rows.collect::<Vec<_>>(), "the audit trail");

    let (task_id, tenant, _) = TASKS[round % TASKS.len()];
    let kind = AUDIT_KINDS[round % AUDIT_KINDS.len()];
    let query = AuditQuery {
        task_id: Some(task_id.into()),
        tenant: Some(tenant.into()),
        kind: Some(kind.into()),
        coverage: Some(Coverage::None),
        ..all()
    };
    let matching = model.audit.iter().zip(&found).filter(|(row, _)| {
        row.record["taskId"] == task_id && row.record["kind"] == kind && row.checkpoint.is_none()
    });
    let expected: Vec<_> = matching.map(|(_, found)| found.clone()).collect();
    assert_eq!(store.audit(query.clone()).await.unwrap(), expected, "{query:?}");

    let latest = store.checkpoint(None).await.unwrap();
    assert_eq!(latest.as_ref(), model.checkpoints.values().last(), "the latest checkpoint");
    let number = round as u64 % 5;
    let numbered = store.checkpoint(Some(number)).await.unwrap();
    assert_eq!(numbered.as_ref(), model.checkpoints.get(&number), "checkpoint {number}");
}
