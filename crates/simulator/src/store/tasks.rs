//! [`TaskStore`] in memory.

use std::cmp::Reverse;

use async_trait::async_trait;
use countersign_engine::store::{
    Fingerprint, StoreError, TaskPage, TaskQuery, TaskStore, TaskWrite, UnownedTurn,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::{Timestamp, json};

use super::{MemoryStore, witness};
use crate::dice::Kind;
use crate::paths::Path;
use crate::tables::{Tables, TaskRow};
use crate::trace::About;
use crate::wire::Wait;

#[async_trait]
impl TaskStore for MemoryStore {
    async fn commit(&self, write: &TaskWrite) -> Result<(), StoreError> {
        let (write, origin) = (write.clone(), self.origin());
        let kind = if witness::is_crucial(&write) { Kind::Intent } else { Kind::Write };
        let wait = Wait::new(kind, "a commit", About::Task(write.head.id.clone()));
        let committed = self.ask(wait, move |world, tables| {
            let refusal = tables.refusal(&write, origin.process, world.now());
            refusal.inspect_err(|why| witness::refused(world, &write, origin.process, why))?;
            witness::landing(world, tables, &write, origin.process);
            tables.commit(write, origin);
            Ok(())
        });
        committed.await?
    }

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError> {
        let id = task_id.to_owned();
        let wait = Wait::new(Kind::Read, "a read of the head", About::Task(id.clone()));
        self.ask(wait, move |_, tables| tables.tasks.get(&id).map(|task| task.head.clone())).await
    }

    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let id = task_id.to_owned();
        let read = self.read("a read of a log", move |tables| {
            let log = tables.tasks.get(&id).map_or(&[][..], |task| &task.log);
            let mut bytes = 0;
            let has_room = |entry: &&Entry| {
                let before = bytes;
                bytes += json::to_string(entry).len();
                before <= max_bytes
            };
            log.iter()
                .take(last as usize)
                .skip(after as usize)
                .take_while(has_room)
                .cloned()
                .collect()
        });
        read.await
    }

    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError> {
        let found = self.read("a search for a message", move |all| all.messages.get(&key).cloned());
        found.await.inspect(|found| self.wire.world.reach(Path::MessageRepeated, found.is_some()))
    }

    async fn list(&self, query: TaskQuery) -> Result<TaskPage, StoreError> {
        self.read("a list", move |tables| page(tables, &query)).await
    }

    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        let (me, wait) = (self.wire.process, Wait::new(Kind::Read, "a sweep", About::Upkeep));
        self.ask(wait, move |world, tables| {
            tables.unowned_turns(me, world.setup.lease, world.now())
        })
        .await
    }

    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError> {
        self.read("a list", move |tables| tables.open.iter().take(limit).cloned().collect()).await
    }

    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.write("a removal", move |_, tables| tables.remove_ended(before, limit)).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError> {
        let read = self.read("a read of the timers", move |tables| {
            let timer = |id: &String| Some((tables.tasks[id].head.timer()?, id.clone()));
            let mut timers: Vec<_> = tables.open.iter().filter_map(timer).collect();
            timers.sort();
            timers.truncate(limit);
            timers
        });
        read.await
    }
}

fn page(tables: &Tables, query: &TaskQuery) -> TaskPage {
    let matches = |TaskRow { head, .. }: &&TaskRow| {
        let is_in_state = [query.state, query.or_state].contains(&Some(head.state()));
        !head.hidden
            && head.owner.tenant == query.tenant
            && query.owner.as_ref().is_none_or(|owner| *owner == head.owner.key())
            && query.context_id.as_ref().is_none_or(|context| *context == head.context_id)
            && (query.state.is_none() || is_in_state)
            && query.updated_from.is_none_or(|from| from <= head.updated())
    };
    let order = |task: &TaskRow| (task.head.updated(), task.number);
    let mut found: Vec<_> = tables.tasks.values().filter(matches).collect();
    found.sort_by_key(|task| Reverse(order(task)));
    let number_of = |id| tables.tasks.get(id).map_or(0, |task: &TaskRow| task.number);
    let after = query.after.as_ref().map(|(updated, id)| (*updated, number_of(id)));
    let rest = found.iter().filter(|task| after.is_none_or(|after| order(task) < after));
    let heads = rest.take(query.limit).map(|task| task.head.clone()).collect();
    TaskPage { heads, total: found.len() as u64 }
}
