//! The store's traits over [`Tables`]. Each call is one wait on the process's wire.

mod audit;
mod records;
mod replica;
mod search;
mod tasks;
mod webhooks;
mod witness;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use countersign_engine::store::{OpenStore, Replica, Store, StoreError};
use tokio::runtime::Handle;

use crate::config::master_key;
use crate::dice::{Dice, Kind};
use crate::tables::{Origin, Tables};
use crate::trace::About;
use crate::wire::{Wait, Wire};
use crate::world::World;

/// One process's connection to the simulated database.
pub struct MemoryStore {
    wire: Wire,
    /// The term of its lease, as it last heard.
    term: AtomicU64,
}

impl MemoryStore {
    /// An empty store with no faults, whose clock stands still. It is for the tests that every
    /// store must pass.
    pub fn empty() -> Self {
        let world = World::new(Dice::calm(), Handle::current());
        Self { wire: Wire::of_actors(world.into()), term: 0.into() }
    }

    pub(crate) fn open(wire: Wire) -> OpenStore {
        OpenStore { store: Arc::new(Self { wire, term: 0.into() }), key: master_key() }
    }

    fn origin(&self) -> Origin {
        Origin { process: self.wire.process, sent: self.wire.world.now() }
    }

    async fn ask<T: Send + 'static>(
        &self,
        wait: Wait,
        statement: impl FnOnce(&World, &mut Tables) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let world = self.wire.world.clone();
        let answer = self.wire.carry(wait, move || statement(&world, &mut world.tables.lock()));
        answer.await.ok_or_else(|| StoreError::Unavailable("the database did not answer".into()))
    }

    async fn read<T: Send + 'static>(
        &self,
        name: &'static str,
        query: impl FnOnce(&Tables) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask(Wait::new(Kind::Read, name, About::Upkeep), |_, tables| query(tables)).await
    }

    async fn write<T: Send + 'static>(
        &self,
        name: &'static str,
        change: impl FnOnce(&World, &mut Tables) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask(Wait::new(Kind::Write, name, About::Upkeep), change).await
    }
}

impl Store for MemoryStore {
    fn replica(&self) -> Option<&dyn Replica> {
        Some(self)
    }
}
