//! The gate: request → plan → policy → approval → call → receipt.
//!
//! Internal to Countersign: use the `countersign` binary.

mod act;
mod action;
pub mod approval;
mod artifacts;
pub mod audit;
mod card;
mod case;
mod ending;
pub mod erasure;
pub mod examine;
mod flow;
pub mod freeze;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gate;
mod guard;
mod intent;
mod masking;
mod mcp;
mod measures;
mod metrics;
mod mistake;
mod note;
pub mod offers;
pub mod outbox;
mod oversight;
mod payload;
mod plan;
mod planning;
mod policy;
pub mod receipt;
mod refusals;
pub mod report;
mod request;
pub mod restore;
mod result;
mod secrets;
pub mod settings;
mod skill;
mod span;
mod stop;
mod supervisor;
mod target;
pub mod trial;
pub mod upkeep;
pub mod visible;
pub mod watchdog;

pub use card::REQUEST_TYPE;
pub use gate::Gate;
pub use guard::Hold;
pub use plan::Plan;
pub use policy::{Finding, Names, Policy, PolicyError};
pub use request::Claims;
pub use skill::scope_of;
