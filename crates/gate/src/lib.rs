//! The gate: request → plan → policy → approval → call.
//!
//! Internal to Countersign: use the `countersign` binary.

mod act;
mod action;
pub mod approval;
mod card;
mod case;
mod ending;
mod flow;
mod gate;
mod mcp;
mod plan;
mod policy;
mod request;
mod secrets;
pub mod settings;
mod target;

pub use card::REQUEST_TYPE;
pub use gate::Gate;
pub use plan::Plan;
pub use policy::{Names, Policy, PolicyError};
pub use request::Claims;
