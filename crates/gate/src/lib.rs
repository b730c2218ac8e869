//! The gate: it turns a request into a plan, has that approved, makes the call and signs a receipt.
//!
//! Start at `request/mod.rs`, which takes one request through its steps. The modules are listed
//! here from the bottom up, and each imports only from those before it.
//!
//! | Module | Its job |
//! |---|---|
//! | `model` | Plain values that everything shares: a plan, a vote, an ending |
//! | `rules` | Policy, seats, quorum, guards and grants. Pure: no async, no store, no clock. |
//! | [`display`] | Showing a request to people, with other parties' text made safe |
//! | [`settings`] | What an operator configures |
//! | `records` | What the gate keeps in the store, a file for each kind of record |
//! | [`evidence`] | The audit trail, receipts, metrics and the report |
//! | [`redact`] | Keeping secrets out of what is shown, and erasing what was stored |
//! | `action` | How a request becomes a plan, and when its call counts as done |
//! | `skill` | An action on a backend, checked when the config is loaded |
//! | `gate` | [`Gate`], which holds all of the above |
//! | `request` | One request's way, a file for each step |
//! | [`agent`] | The gate as an A2A agent: its card, and who is let in |
//! | [`proxy`] | An exposed MCP server as one caller may see and use it |
//! | [`approvals`] | What the console, the API, Slack and supervisors call to show and to vote |
//! | [`admin`] | What an operator does: freeze, restore, `doctor`, policy trials |
//!
//! Internal to Countersign: use the `countersign` binary.

mod action;
pub mod admin;
pub mod agent;
pub mod approvals;
pub mod display;
pub mod evidence;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gate;
mod model;
pub mod proxy;
mod records;
pub mod redact;
mod request;
mod rules;
pub mod settings;
mod skill;

pub use gate::{Gate, Switchboard};
pub use model::{Claims, Plan, REQUEST_TYPE};
pub use rules::policy::{Finding, KnownNames, Policy, PolicyError};
pub use rules::{Hold, is_known, scope_of, wildcard_of};
