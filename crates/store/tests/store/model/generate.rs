//! Random writes. They draw on so few tasks, keys and times that they often collide.
//!
//! A generated write is a `Template`, which says such things as "the right version". It becomes a
//! real call only against the model's state at its turn, so a sequence stays meaningful when
//! proptest shrinks it by leaving earlier writes out.

use countersign_engine::store::{
    Checkpoint, Fingerprint, Lease, Lifetime, RecordChange, RecordWrite, TaskWrite, Webhook,
    WebhookChange,
};
use countersign_engine::{Entry, Head, Owner};
use countersign_protocol::{Artifact, TaskState, Timestamp, status_at};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::rules::{Call, Model};

/// Each task's id, tenant and owner.
pub const TASKS: [(&str, &str, &str); 5] =
    [("a", "", "ann"), ("b", "", "ann"), ("c", "", "ann"), ("d", "", "bob"), ("e", "t", "ann")];
pub const CONTEXT: &str = "shared";
pub const RECORD_KEYS: [&str; 4] = ["k/1", "k/2", "k/B", "k/a"];
pub const MESSAGE_KEYS: [Fingerprint; 5] = [[1; 16], [2; 16], [3; 16], [4; 16], [5; 16]];
pub const AUDIT_KINDS: [&str; 2] = ["plan", "call"];
/// In milliseconds. They lie at the edges of the periods that the stores count tasks by.
pub const TIMES: [i64; 7] = [1, 2, 1023, 1 << 10, 3 << 10, 1 << 18, (1 << 26) + 1];
pub const STATES: [TaskState; 5] = [
    TaskState::Working,
    TaskState::InputRequired,
    TaskState::AuthRequired,
    TaskState::Completed,
    TaskState::Failed,
];

#[derive(Clone, Debug)]
pub enum Step {
    /// Calls that are all in flight at once, so that the store can commit them as a group.
    Batch(Vec<Template>),
    /// A removal with a limit. It runs alone, because a store may choose which tasks go first.
    RemoveSome { before: Timestamp, limit: usize },
}

#[derive(Clone, Debug)]
pub enum Template {
    Commit(Commit),
    WriteRecords(Vec<RecordTemplate>, Vec<AuditTemplate>),
    /// Saves progress for one of the stored webhooks, or for a missing one if there is none.
    SaveDelivery {
        which: usize,
        is_same_config: bool,
        cursor: u64,
        due: Option<Timestamp>,
        failing_since: Option<Timestamp>,
    },
    /// Covers every `stride`th audit row.
    PutCheckpoint {
        number: u64,
        stride: usize,
    },
    RemoveEnded {
        before: Timestamp,
    },
}

#[derive(Clone, Debug)]
pub struct Commit {
    task: usize,
    version: Version,
    status: (TaskState, Timestamp),
    timer: Option<Timestamp>,
    is_hidden: bool,
    /// The size of each entry's text.
    entries: Vec<usize>,
    replaces_log: bool,
    lease: LeaseTemplate,
    message: Option<(Fingerprint, Fingerprint)>,
    max_open: Option<usize>,
    webhooks: Vec<WebhookChange>,
    records: Vec<RecordTemplate>,
    audit: Vec<AuditTemplate>,
}

/// A head's version, compared with the stored one.
#[derive(Clone, Copy, Debug)]
enum Version {
    Next,
    Same,
    SkipsOne,
    First,
}

#[derive(Clone, Copy, Debug)]
enum LeaseTemplate {
    Unneeded,
    Live,
    ThisTerm,
    OtherTerm,
}

#[derive(Clone, Debug)]
pub struct RecordTemplate {
    write: RecordWrite,
    expected: Option<Expected>,
}

/// The version that a record's write expects.
#[derive(Clone, Copy, Debug)]
enum Expected {
    /// The version that it was last read with, or 0 if it does not exist.
    Current,
    /// The first version that its key ever had, even if that record has since been deleted.
    Oldest,
    Absent,
}

#[derive(Clone, Debug)]
pub struct AuditTemplate {
    task: usize,
    kind: &'static str,
    is_too_deep: bool,
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => vec(template(), 1).prop_map(Step::Batch),
        6 => vec(template(), 2..8).prop_map(Step::Batch),
        1 => (time(), 0..3_usize).prop_map(|(before, limit)| Step::RemoveSome { before, limit }),
    ];
    vec(step, 1..50)
}

fn template() -> impl Strategy<Value = Template> {
    let delivery = (0..9_usize, weighted(0.8), 0..9_u64, option::of(time()), option::of(time()))
        .prop_map(|(which, is_same_config, cursor, due, failing_since)| Template::SaveDelivery {
            which,
            is_same_config,
            cursor,
            due,
            failing_since,
        });
    prop_oneof![
        14 => commit().prop_map(Template::Commit),
        3 => (records(), audit()).prop_map(|(records, audit)| {
            Template::WriteRecords(records, audit)
        }),
        4 => delivery,
        1 => (1..5_u64, 1..4_usize).prop_map(|(number, stride)| {
            Template::PutCheckpoint { number, stride }
        }),
        2 => time().prop_map(|before| Template::RemoveEnded { before }),
    ]
}

fn time() -> impl Strategy<Value = Timestamp> {
    select(&TIMES[..]).prop_map(Timestamp::from_millis)
}

prop_compose! {
    fn commit()(
        task in 0..TASKS.len(),
        version in prop_oneof![
            12 => Just(Version::Next),
            3 => select(vec![Version::Same, Version::SkipsOne, Version::First]),
        ],
        status in (select(STATES.to_vec()), time()),
        timer in option::weighted(0.3, time()),
        is_hidden in weighted(0.2),
        // SQLite stores a small log in another way than a large one.
        entries in vec(prop_oneof![5 => Just(1), 1 => Just(3000)], 0..3),
        replaces_log in weighted(0.15),
        lease in prop_oneof![
            12 => select(vec![
                LeaseTemplate::Unneeded,
                LeaseTemplate::Live,
                LeaseTemplate::ThisTerm,
            ]),
            1 => Just(LeaseTemplate::OtherTerm),
        ],
        message in option::weighted(0.3, (select(MESSAGE_KEYS.to_vec()), any::<Fingerprint>())),
        max_open in option::weighted(0.25, 0..4_usize),
        webhooks in prop_oneof![Just(Vec::new()), vec(webhook_change(), 1..3)],
        records in records(),
        audit in audit(),
    ) -> Commit {
        Commit {
            task, version, status, timer, is_hidden, entries, replaces_log, lease, message,
            max_open, webhooks, records, audit,
        }
    }
}

fn webhook_change() -> impl Strategy<Value = WebhookChange> {
    let id = || select(vec!["w", "W"]).prop_map(String::from);
    prop_oneof![
        (id(), 0..3, 0..5_u64).prop_map(|(id, config, cursor)| {
            WebhookChange::Put { id, sealed: format!("config {config}"), cursor }
        }),
        id().prop_map(|id| WebhookChange::Remove { id }),
    ]
}

fn records() -> impl Strategy<Value = Vec<RecordTemplate>> {
    let change = prop_oneof![
        4 => any::<u16>().prop_map(|value| RecordChange::Put(value.into())),
        1 => Just(RecordChange::Delete),
        1 => Just(RecordChange::Keep),
    ];
    let expected = prop_oneof![
        5 => Just(None),
        3 => Just(Some(Expected::Current)),
        1 => Just(Some(Expected::Oldest)),
        1 => Just(Some(Expected::Absent)),
    ];
    let life = select(vec![Lifetime::Own, Lifetime::UntilTaskEnds, Lifetime::WithTask]);
    let record = (select(RECORD_KEYS.to_vec()), change, expected, life, option::of(time()))
        .prop_map(|(key, change, expected, life, due)| RecordTemplate {
            write: RecordWrite { life, due, ..RecordWrite::new(key, change) },
            expected,
        });
    vec(record, 0..3)
}

fn audit() -> impl Strategy<Value = Vec<AuditTemplate>> {
    let record = (0..TASKS.len(), select(AUDIT_KINDS.to_vec()), weighted(0.03))
        .prop_map(|(task, kind, is_too_deep)| AuditTemplate { task, kind, is_too_deep });
    vec(record, 0..3)
}

impl Template {
    pub fn resolve(&self, model: &Model) -> Call {
        match *self {
            Self::Commit(ref commit) => Call::Commit(Box::new(commit.resolve(model))),
            Self::WriteRecords(ref records, ref audit) => {
                Call::WriteRecords(resolve_records(records, model), resolve_audit(audit, model))
            }
            Self::SaveDelivery { which, is_same_config, cursor, due, failing_since } => {
                let (task_id, id, sealed) = match model.webhooks.values().cycle().nth(which) {
                    Some(stored) => (&*stored.task_id, &*stored.id, &*stored.sealed),
                    None => ("a", "w", "config 0"),
                };
                Call::SaveDelivery(Webhook {
                    task_id: task_id.into(),
                    id: id.into(),
                    sealed: if is_same_config { sealed } else { "a replaced config" }.into(),
                    cursor,
                    due,
                    failing_since,
                })
            }
            Self::PutCheckpoint { number, stride } => {
                let rows = model.audit.iter().step_by(stride).filter_map(|row| row.number);
                let statement = format!("over {} rows", model.audit.len());
                Call::PutCheckpoint(Checkpoint { number, statement }, rows.collect())
            }
            Self::RemoveEnded { before } => Call::RemoveEnded { before },
        }
    }
}

impl Commit {
    /// Builds the write. Whatever conditions it breaks, it keeps the engine's side of the contract:
    /// the head agrees with the log, the webhooks and the records, and a task that has ended stays
    /// ended and appends nothing.
    fn resolve(&self, model: &Model) -> TaskWrite {
        let (id, tenant, name) = TASKS[self.task];
        let (state, time) = self.status;
        let mut head = match model.task(id) {
            Some(task) => task.head.clone(),
            None => Head {
                id: id.into(),
                context_id: if self.task.is_multiple_of(2) { CONTEXT } else { id }.into(),
                owner: Owner { tenant: tenant.into(), name: name.into(), ..Owner::default() },
                hidden: self.is_hidden && state.is_terminal(),
                ..Head::default()
            },
        };
        let had_ended = head.state().is_terminal();
        if !had_ended {
            head.status = status_at(state, None, time);
            head.expires = self.timer.filter(|_| !state.is_terminal());
            head.epoch += u64::from(state == TaskState::Working);
        }

        let mut sizes = self.entries.clone();
        if head.version == 0 || self.replaces_log {
            head.seq = 0;
            sizes.push(1);
        } else if had_ended {
            sizes.clear();
        }
        let entries = sizes.into_iter().map(|size| {
            head.seq += 1;
            let text = format!("{id} {} {} {}", head.version, head.seq, "x".repeat(size));
            Entry::Chunk { artifact: Artifact::from(text), append: false, last: true }
        });
        let entries = entries.collect();

        head.version = match self.version {
            Version::Next => head.version + 1,
            Version::Same => head.version.max(1),
            Version::SkipsOne => head.version + 2,
            Version::First => 1,
        };
        for change in &self.webhooks {
            match change {
                WebhookChange::Put { id, .. } => head.webhooks.insert(id.clone()),
                WebhookChange::Remove { id } => head.webhooks.remove(id),
            };
        }
        let records = resolve_records(&self.records, model);
        head.holds_records |= records.iter().any(|record| record.life == Lifetime::UntilTaskEnds);
        let term = model.term.unwrap_or(0);
        TaskWrite {
            head,
            entries,
            replaces_log: self.replaces_log,
            lease: match self.lease {
                LeaseTemplate::Unneeded => Lease::Unneeded,
                LeaseTemplate::Live => Lease::Live,
                LeaseTemplate::ThisTerm => Lease::Unbroken(term),
                LeaseTemplate::OtherTerm => Lease::Unbroken(term + 1),
            },
            message: self.message,
            max_open: self.max_open,
            webhooks: self.webhooks.clone(),
            records,
            audit: resolve_audit(&self.audit, model),
            last_saved: Value::Null,
        }
    }
}

fn resolve_records(templates: &[RecordTemplate], model: &Model) -> Vec<RecordWrite> {
    let writes = templates.iter().map(|RecordTemplate { write, expected }| {
        let seen = model.versions_seen.get(&write.key).map_or(&[][..], Vec::as_slice);
        let expected = expected.map(|expected| match expected {
            Expected::Current if model.records.contains_key(&write.key) => seen.last(),
            Expected::Oldest => seen.first(),
            Expected::Current | Expected::Absent => None,
        });
        let expected = expected.map(|version| version.copied().unwrap_or(0));
        RecordWrite { expected, ..write.clone() }
    });
    writes.collect()
}

fn resolve_audit(templates: &[AuditTemplate], model: &Model) -> Vec<Value> {
    let records = templates.iter().zip(model.audit.len()..).map(|(template, place)| {
        let (task_id, tenant, _) = TASKS[template.task];
        let mut detail = json!(place);
        if template.is_too_deep {
            for _ in 0..130 {
                detail = Value::Array(vec![detail]);
            }
        }
        json!({ "taskId": task_id, "tenant": tenant, "kind": template.kind, "detail": detail })
    });
    records.collect()
}
