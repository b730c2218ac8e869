//! Leases and claims, for a store that several servers share.
//!
//! Each replica holds one lease, on the database's clock, and every turn that it runs is under that
//! lease. Once it runs out, another replica gives those turns a new epoch, which fences off the old
//! attempts for good.

use std::time::Duration;

use async_trait::async_trait;

use super::StoreError;

/// One server, as a member of the group that shares a store.
#[async_trait]
pub trait Replica: Send + Sync {
    /// The heartbeat interval: how often to renew the lease, and to look for turns to resume.
    fn heartbeat_interval(&self) -> Duration;

    /// Takes the lease, or extends it.
    async fn renew(&self) -> Result<(), StoreError>;

    /// The lease's term. It rises each time that the lease is taken anew after running out.
    fn term(&self) -> u64;

    /// Gives up the lease, so that others need not wait for it to run out.
    async fn leave(&self) -> Result<(), StoreError>;

    /// Lets another replica resume one of our turns.
    async fn disown(&self, turn: &UnownedTurn) -> Result<(), StoreError>;

    /// Claims a job by its name. False if another replica with a live lease holds the claim.
    async fn claim(&self, name: &str) -> Result<bool, StoreError>;

    /// Gives up this replica's claim on a job.
    async fn release(&self, name: &str) -> Result<(), StoreError>;

    /// Calls `heard` with the task and version of other replicas' commits, until the connection
    /// breaks. It may miss some.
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

/// The condition that a write puts on its replica's lease.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lease {
    /// No condition, for a writer that runs no turns.
    #[default]
    Unneeded,
    /// The lease has not run out.
    Live,
    /// The lease is live and still in this term, so it has not run out since the term began.
    Unbroken(u64),
}
