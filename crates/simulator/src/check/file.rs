//! All that is known of one request: what its actors did, and what the store has.

use std::collections::BTreeMap;

use countersign_engine::Entry;
use serde_json::Value;

use crate::history::{History, Request};
use crate::tables::{Origin, Tables, TaskRow};
use crate::trace::About;
use crate::world::World;

pub struct File<'a> {
    pub world: &'a World,
    pub tables: &'a Tables,
    pub history: &'a History,
    pub request: &'a Request,
    /// The tasks that its message opened. There should be at most one.
    pub tasks: Vec<&'a TaskRow>,
    /// Their audit records, oldest first.
    pub trail: Vec<Audited<'a>>,
}

#[derive(Clone, Copy)]
pub struct Audited<'a> {
    /// How many records came before it.
    pub place: usize,
    pub kind: &'a str,
    pub by: &'a str,
    pub details: &'a Value,
    pub origin: Origin,
    pub term: u64,
}

/// The number of the request whose message opened a task.
pub fn request_of(task: &TaskRow) -> Option<usize> {
    let Entry::Status { received, .. } = task.log.first()? else { return None };
    received.as_ref()?.message.message_id.parse().ok()
}

/// The whole audit trail, with each record's task.
pub fn audited(tables: &Tables) -> impl DoubleEndedIterator<Item = (&str, Audited<'_>)> {
    tables.audit.iter().enumerate().map(|(place, entry)| {
        let text = |member: &str| entry.record[member].as_str().unwrap_or_default();
        let (details, origin, term) = (&entry.record["details"], entry.origin, entry.term);
        (
            text("taskId"),
            Audited { place, kind: text("kind"), by: text("by"), details, origin, term },
        )
    })
}

impl<'a> File<'a> {
    pub fn all(world: &'a World, tables: &'a Tables, history: &'a History) -> Vec<Self> {
        let empty = |request| Self {
            world,
            tables,
            history,
            request,
            tasks: Vec::new(),
            trail: Vec::new(),
        };
        let mut files: Vec<_> = history.requests.iter().map(empty).collect();
        let mut numbers = BTreeMap::new();
        for (id, task) in &tables.tasks {
            let number = request_of(task);
            world.require(number.is_some(), &About::Task(id.clone()), "nobody asked for it");
            if let Some(number) = number {
                files[number].tasks.push(task);
                numbers.insert(id.as_str(), number);
            }
        }
        for (task_id, record) in audited(tables) {
            if let Some(number) = numbers.get(task_id) {
                files[*number].trail.push(record);
            }
        }
        files
    }

    pub fn require(&self, holds: bool, violation: &str) {
        self.world.require(holds, &About::Request(self.request.number), violation);
    }

    pub fn records(&self, kind: &'static str) -> impl DoubleEndedIterator<Item = Audited<'a>> {
        self.trail.iter().copied().filter(move |record| record.kind == kind)
    }

    /// The intents that were stored and not withdrawn.
    pub fn standing_intents(&self) -> Vec<Audited<'a>> {
        let mut standing = Vec::new();
        for record in &self.trail {
            match record.kind {
                "call" => standing.push(*record),
                "withdrawal" => drop(standing.pop()),
                _ => {}
            }
        }
        standing
    }

    /// The plan with this digest, as its requester was shown it.
    pub fn plan(&self, digest: &Value) -> Option<&'a Value> {
        self.tasks.iter().flat_map(|task| &task.log).find_map(|entry| match entry {
            Entry::Chunk { artifact, .. }
                if artifact.artifact_id == "plan"
                    && artifact.metadata.get("planDigest") == Some(digest) =>
            {
                artifact.data()
            }
            _ => None,
        })
    }
}
