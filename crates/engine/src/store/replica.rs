//! What a store that several servers share adds.
//!
//! Each replica holds one lease, on the database's clock, and every turn that it runs is under that
//! lease. Once it runs out, another replica gives those turns a new epoch, which shuts the old
//! attempts out for good.

use std::time::Duration;

use async_trait::async_trait;

use super::StoreError;

#[async_trait]
pub trait Replica: Send + Sync {
    /// How often to renew the lease and to look for turns that were cut off.
    fn beat(&self) -> Duration;

    /// Takes the lease, or extends it.
    async fn renew(&self) -> Result<(), StoreError>;

    /// Counts the times that the lease has had to be taken anew.
    fn term(&self) -> u64;

    /// Gives up the lease, so that others need not wait for it to run out.
    async fn leave(&self) -> Result<(), StoreError>;

    /// Lets another replica resume one of our turns.
    async fn disown(&self, turn: &UnownedTurn) -> Result<(), StoreError>;

    /// Takes a named piece of work, unless another replica with a live lease has it.
    async fn claim(&self, name: &str) -> Result<bool, StoreError>;

    async fn release(&self, name: &str) -> Result<(), StoreError>;

    /// Tells of other replicas' commits, by task and version, until the connection breaks. It may miss some.
    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str, u64) + Sync)) -> StoreError;

    /// The versions of these tasks.
    async fn versions(&self, task_ids: &[String]) -> Result<Vec<(String, u64)>, StoreError>;
}

/// A turn that no other replica is running.
#[derive(Clone, Debug, PartialEq)]
pub struct UnownedTurn {
    pub task_id: String,
    pub epoch: u64,
}

/// What a write needs of its replica's lease.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lease {
    /// Nothing: the writer runs no turns.
    #[default]
    Unneeded,
    Live,
    /// It is live, and has not run out since this term began.
    Unbroken(u64),
}
