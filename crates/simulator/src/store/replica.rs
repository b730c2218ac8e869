//! [`Replica`] in memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use countersign_engine::store::{Replica, StoreError, UnownedTurn};
use tokio::sync::mpsc;

use super::MemoryStore;
use crate::dice::Kind;
use crate::trace::About;
use crate::wire::Wait;

#[async_trait]
impl Replica for MemoryStore {
    fn heartbeat_interval(&self) -> Duration {
        self.wire.world.setup.lease / 10
    }

    async fn renew(&self) -> Result<(), StoreError> {
        let (me, term) = (self.wire.process, self.term());
        let renewed = self.write("a heartbeat", move |world, tables| {
            tables.renew(me, term, world.setup.lease, world.now())
        });
        renewed.await.map(|term| self.term.store(term, Relaxed))
    }

    fn term(&self) -> u64 {
        self.term.load(Relaxed)
    }

    async fn leave(&self) -> Result<(), StoreError> {
        let me = self.wire.process;
        let left = self.write("leaving", move |_, tables| {
            tables.claims.retain(|_, holder| *holder != me);
            tables.leases.remove(&me);
        });
        left.await
    }

    async fn disown(&self, turn: &UnownedTurn) -> Result<(), StoreError> {
        let UnownedTurn { task_id, epoch } = turn.clone();
        let disowned = self.write("disowning a turn", move |_, tables| {
            if let Some(task) = tables.tasks.get_mut(&task_id) {
                task.runner.take_if(|_| task.head.epoch == epoch);
            }
        });
        disowned.await
    }

    async fn claim(&self, name: &str) -> Result<bool, StoreError> {
        let (me, name) = (self.wire.process, name.to_owned());
        self.write("a claim", move |world, tables| tables.claim(name, me, world.now())).await
    }

    async fn release(&self, name: &str) -> Result<(), StoreError> {
        let (me, name) = (self.wire.process, name.to_owned());
        let released = self.write("a release", move |_, tables| {
            if tables.claims.get(&name) == Some(&me) {
                tables.claims.remove(&name);
            }
        });
        released.await
    }

    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str, u64) + Sync)) -> StoreError {
        let (sender, mut notices) = mpsc::unbounded_channel();
        self.wire.world.tables.lock().listeners.insert(self.wire.process, sender);
        while let Some((task_id, version)) = notices.recv().await
            && !self.wire.breaks(&Wait::new(Kind::Read, "a notice", About::Upkeep))
        {
            heard(&task_id, version);
        }
        StoreError::Unavailable("the connection has closed".into())
    }

    async fn versions(&self, task_ids: &[String]) -> Result<Vec<(String, u64)>, StoreError> {
        let mut ids = task_ids.to_vec();
        ids.sort_unstable();
        let read = self.read("a poll", move |tables| {
            let version = |id: String| tables.tasks.get(&id).map(|task| (id, task.head.version));
            ids.into_iter().filter_map(version).collect()
        });
        read.await
    }
}
