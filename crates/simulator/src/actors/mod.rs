//! The gate's users. They run outside the replicas, and send again until they have an answer.

mod approver;
mod front;
pub mod operator;
pub mod requester;
mod stream;

pub use self::front::Front;
