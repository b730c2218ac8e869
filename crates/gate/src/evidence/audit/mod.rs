//! The audit trail.
//!
//! Each task's records form a chain of their own, so no task waits for another. A record is
//! authenticated with the master key as it is written. About once a second, the new records of all
//! tasks are put under a signed checkpoint, and the checkpoints form one chain.

mod checkpoint;
mod listing;
mod recent;
mod record;
mod task_chain;
mod verify;

pub use self::checkpoint::{CheckpointId, checkpoint};
pub use self::listing::{Listing, Selection};
pub use self::recent::Progress;
pub(crate) use self::recent::Recent;
pub use self::record::{AuditRecord, Kind};
pub(crate) use self::task_chain::{TaskChain, records_of_task, trail_of_task};
pub use self::verify::{Verification, verify};
