use std::sync::Arc;

use countersign_engine::store::{
    AuditQuery, Checkpoint, Coverage, Query, RecordChange, RecordWrite, Storage, Store, StoreError,
    WebhookChange, Write,
};
use countersign_engine::transition::{self, Command};
use countersign_engine::{Head, Owner, Received};
use countersign_protocol::{Message, TaskState, Timestamp};
use countersign_store::Sqlite;
use serde_json::json;
use tempfile::TempDir;

fn store() -> (Arc<dyn Store>, TempDir) {
    let folder = TempDir::new().unwrap();
    (Storage::from(Sqlite::open(folder.path().join("tasks.db")).unwrap()).store, folder)
}

pub fn opening(id: &str, owner: &str, millis: i64) -> Write {
    let owner = Owner { name: owner.into(), ..Owner::default() };
    let head = Head {
        id: id.into(),
        context_id: format!("context-{id}"),
        owner,
        version: 1,
        ..Head::default()
    };
    transition::open(
        head,
        &Received { message: Message::from("go"), ..Received::default() },
        Timestamp::from_millis(millis),
    )
}

fn next(previous: &Write, command: Command) -> Write {
    let mut write = Write { head: previous.head.clone(), ..Write::default() };
    transition::apply(&mut write, &command, previous.head.updated()).unwrap();
    write.head.version += 1;
    write
}

fn record(expected: u64, until_task_ends: bool) -> RecordWrite {
    RecordWrite { until_task_ends, ..RecordWrite::put("lock", &"held").expecting(expected) }
}

#[tokio::test]
async fn of_two_writes_on_one_version_only_the_first_lands() {
    let (store, _folder) = store();
    let opened = opening("a", "ann", 1);
    store.commit(&opened).await.unwrap();
    assert_eq!(store.commit(&opened).await, Err(StoreError::HeadChanged));
    let (canceled, resumed) = (next(&opened, Command::Cancel), next(&opened, Command::Resume));
    let results = tokio::join!(biased; store.commit(&canceled), store.commit(&resumed));
    assert_eq!(results, (Ok(()), Err(StoreError::HeadChanged)));
    assert_eq!(store.head("a").await.unwrap(), Some(canceled.head));
    assert_eq!(
        store.log("a", 0, 99, usize::MAX).await.unwrap(),
        [opened.entries, canceled.entries].concat()
    );
}

#[tokio::test]
async fn a_write_with_a_failed_condition_leaves_nothing() {
    let (store, _folder) = store();
    let first = Write {
        message: Some(([1; 16], [2; 16])),
        records: vec![record(0, false)],
        ..opening("a", "ann", 1)
    };
    store.commit(&first).await.unwrap();

    let repeat = Write { message: first.message, ..opening("b", "ann", 1) };
    assert_eq!(store.commit(&repeat).await, Err(StoreError::DuplicateMessage));
    let rival = Write {
        message: Some(([3; 16], [4; 16])),
        records: vec![record(0, false)],
        ..opening("b", "ann", 1)
    };
    assert_eq!(store.commit(&rival).await, Err(StoreError::RecordChanged));

    assert_eq!(store.head("b").await.unwrap(), None);
    assert_eq!(store.find_message([3; 16]).await.unwrap(), None);
    assert_eq!(store.find_message([1; 16]).await.unwrap(), Some(("a".into(), [2; 16])));
}

#[tokio::test]
async fn a_held_record_goes_when_its_task_ends() {
    let (store, _folder) = store();
    let mut opened = Write { records: vec![record(0, true)], ..opening("a", "ann", 1) };
    opened.head.holds_records = true;
    store.commit(&opened).await.unwrap();
    assert_eq!(store.record("lock").await.unwrap().unwrap().version, 1);
    store.commit(&next(&opened, Command::Cancel)).await.unwrap();
    assert_eq!(store.record("lock").await.unwrap(), None);
}

#[tokio::test]
async fn pages_cover_one_owners_tasks_once_even_when_their_times_are_equal() {
    let (store, _folder) = store();
    for (id, owner, millis) in
        [("a", "ann", 5), ("b", "ann", 5), ("c", "bob", 5), ("d", "ann", 9), ("e", "ann", 5)]
    {
        store.commit(&opening(id, owner, millis)).await.unwrap();
    }
    let mut query = Query { owner: Some("ann".into()), limit: 2, ..Query::default() };
    let mut seen = Vec::new();
    for _ in 0..3 {
        let page = store.list(query.clone()).await.unwrap();
        assert_eq!(page.total, 4);
        query.after = page.heads.last().map(|head| (head.updated(), head.id.clone()));
        seen.extend(page.heads.into_iter().map(|head| head.id));
    }
    assert_eq!(seen, ["d", "e", "b", "a"]);
    let everyones = Query { state: Some(TaskState::Working), limit: 9, ..Query::default() };
    assert_eq!(store.list(everyones).await.unwrap().total, 5);
}

#[tokio::test]
async fn a_log_page_stops_at_its_byte_limit_but_is_never_empty() {
    let (store, _folder) = store();
    store.commit(&opening("a", "ann", 1)).await.unwrap();
    assert_eq!(store.log("a", 0, 2, 1).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_webhook_is_pending_exactly_while_it_is_behind_the_log() {
    let (store, _folder) = store();
    let mut opened = opening("a", "ann", 1);
    opened.head.webhooks.insert("w".into());
    opened.webhooks.push(WebhookChange::Put { id: "w".into(), sealed: "s".into(), cursor: 0 });
    store.commit(&opened).await.unwrap();
    let mut webhook = store.pending_webhooks(9).await.unwrap().remove(0);

    // The task moves on between the last delivery and the saving of its cursor.
    store.commit(&next(&opened, Command::Cancel)).await.unwrap();
    webhook.cursor = 2;
    store.save_delivery(webhook.clone()).await.unwrap();
    assert_eq!(store.pending_webhooks(9).await.unwrap(), [webhook.clone()]);
    webhook.cursor = 3;
    store.save_delivery(webhook).await.unwrap();
    assert_eq!(store.pending_webhooks(9).await.unwrap(), []);
}

#[tokio::test]
async fn a_value_too_deep_to_read_back_is_not_written() {
    let (store, _folder) = store();
    let mut opened = opening("a", "ann", 1);
    opened.head.saved = (0..130).fold(json!(1), |inner, _| json!([inner]));
    assert!(matches!(store.commit(&opened).await, Err(StoreError::Unstorable(_))));
}

#[tokio::test]
async fn an_owner_at_its_cap_opens_no_task_until_one_ends() {
    let (store, _folder) = store();
    let capped = |id, owner| Write { max_open: Some(1), ..opening(id, owner, 1) };
    let first = capped("a", "ann");
    store.commit(&first).await.unwrap();
    assert_eq!(store.commit(&capped("b", "ann")).await, Err(StoreError::TooManyOpen(1)));
    store.commit(&capped("c", "bob")).await.unwrap();
    store.commit(&next(&first, Command::Cancel)).await.unwrap();
    store.commit(&capped("b", "ann")).await.unwrap();
}

#[tokio::test]
async fn records_and_audit_records_land_together_or_not_at_all() {
    let (store, _folder) = store();
    let (at, audit) = (Timestamp::from_millis(7), [json!({ "kind": "freeze" })]);
    let write = |version| {
        [
            RecordWrite::put("job", &1).due(at),
            RecordWrite::new("other", RecordChange::Keep).expecting(version),
        ]
    };
    assert_eq!(store.write_apart(&write(1), &audit).await, Err(StoreError::RecordChanged));
    store.write_apart(&write(0), &audit).await.unwrap();
    assert_eq!(
        store.audit(AuditQuery { limit: 9, ..AuditQuery::default() }).await.unwrap().len(),
        1
    );
    assert_eq!(store.due_records(9).await.unwrap(), [(at, "job".into())]);
    assert_eq!(store.record("other").await.unwrap(), None);
    store.write_apart(&[RecordWrite::delete("job").expecting(1)], &[]).await.unwrap();
    assert_eq!(store.due_records(9).await.unwrap(), []);
}

#[tokio::test]
async fn audit_records_are_found_by_their_members_and_their_checkpoint() {
    let (store, _folder) = store();
    let records = [
        json!({ "taskId": "a", "kind": "plan", "summary": "50% Off" }),
        json!({ "taskId": "a", "kind": "call" }),
        json!({ "kind": "plan", "tenant": "t" }),
    ];
    store.write_apart(&[], &records).await.unwrap();
    let checkpoint = Checkpoint { number: 1, statement: "signed".into() };
    store.put_checkpoint(checkpoint.clone(), vec![1, 3]).await.unwrap();
    assert_eq!(
        store.put_checkpoint(checkpoint.clone(), vec![2]).await,
        Err(StoreError::RecordChanged)
    );
    assert_eq!(store.checkpoint(None).await.unwrap(), Some(checkpoint));
    let all = || AuditQuery { limit: 9, ..AuditQuery::default() };
    for (query, expected) in [
        (AuditQuery { task_id: Some("a".into()), newest_first: true, ..all() }, vec![2, 1]),
        (AuditQuery { kind: Some("plan".into()), tenant: Some(String::new()), ..all() }, vec![1]),
        (AuditQuery { contains: Some("% off".into()), ..all() }, vec![1]),
        (AuditQuery { coverage: Some(Coverage::By(1)), after: Some(1), ..all() }, vec![3]),
        (AuditQuery { coverage: Some(Coverage::None), ..all() }, vec![2]),
        (AuditQuery { coverage: Some(Coverage::Beyond(0)), ..all() }, vec![1, 2, 3]),
    ] {
        let found = store.audit(query.clone()).await.unwrap();
        assert_eq!(found.iter().map(|it| it.number).collect::<Vec<_>>(), expected, "{query:?}");
    }
}
