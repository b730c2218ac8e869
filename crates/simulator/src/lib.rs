//! Three replicas of the real gate on one thread, in simulated time, under faults that a seed
//! chooses. Only the store, the transports, the clock and the ids are replaced.
//!
//! | Module, from the top | Its job |
//! |---|---|
//! | `run` | Plays episodes until there have been enough faults, and reports |
//! | `episode` | A minute of faults on an empty store, and then calm until all has ended |
//! | `actors` | Requesters, approvers and an operator |
//! | `check` | What must hold, judged from what was stored, sent and seen |
//! | `fleet`, `process` | Crashing, freezing and restarting replicas; and starting a gate in one |
//! | `tools`, `followers` | The MCP server; the supervisor and the webhooks' receiver |
//! | `store`, `tables` | The store's traits, and the database behind them |
//! | `wire` | One wait for something outside a process, at which any fault can fall |
//! | `world` | What all of these share: the dice, the database, the trace and the history |
//! | `config` | The gate's settings, and what they mean, said a second time for the checker |
//! | `machine` | A runtime with its own clock |
//!
//! Nothing here may depend on the order of a hash map, on an unbiased `select!`, or on the bytes of
//! a key or a signature. The same holds for the gate. A test compares two runs of one seed.

mod actors;
mod check;
mod config;
mod dice;
mod episode;
mod fleet;
mod followers;
mod history;
mod machine;
mod paths;
mod process;
mod run;
mod store;
mod tables;
mod tools;
mod trace;
mod wire;
mod world;

pub use self::run::{LONG_RUN, Report, run};
pub use self::store::MemoryStore;
