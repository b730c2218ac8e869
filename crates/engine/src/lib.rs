//! The task lifecycle as pure transitions, the runner that commits them, and the `Store` trait.
//!
//! | Layer, from the top | Holds |
//! |---|---|
//! | `gate_api` | What the gate uses beyond the public library |
//! | `runner` | The [`Engine`], which runs handlers and commits their changes |
//! | `agent`, `turn`, `intent_log` | What a handler's author sees |
//! | `transition` | The rules for changing a task, with no I/O |
//! | `store` | The traits that a database implements |
//! | `head`, `log` | What is stored of a task |
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.

mod agent;
mod check_time;
mod commit_hook;
mod crashes;
mod defaults;
pub mod gate_api;
mod head;
mod intent_log;
mod log;
mod outcome;
pub mod reason;
mod retry;
mod runner;
pub mod store;
pub mod trace;
pub mod transition;
mod turn;
mod turn_queue;

pub use agent::{Agent, Definition, Restriction};
pub use check_time::CheckTime;
pub use commit_hook::{CommitHook, Observation};
pub use head::{Effect, Head, Owner, Wake};
pub use log::{ERASED, Entry, HIDDEN, Received};
pub use outcome::Outcome;
pub use runner::{Accepted, CLAIM_RETRY, Cursor, Engine, Job, Submission};
pub use turn::{HandlerError, Turn, TurnError};
pub use turn_queue::HandOver;
