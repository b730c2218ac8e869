//! The gate as an MCP server, for chat clients. It keeps no sessions, so any replica can answer.
//!
//! A tool call passes through these modules in order.
//!
//! | Module | What it does |
//! |---|---|
//! | `endpoint` | Authenticates the HTTP request, and passes it on as a `request` |
//! | `handler` | Finds the tool among those that `tools` describes |
//! | `call` | Makes the A2A calls, and waits for the task |
//! | `repeats` | Tells a retry from a new request |
//! | `result` | Turns the task into the tool's result |
//!
//! Internal to Countersign: use the `countersign` binary.

mod call;
mod endpoint;
mod handler;
mod repeats;
mod request;
mod result;
mod tools;

pub use self::endpoint::{PATH, routes};
pub use self::tools::server_config;
