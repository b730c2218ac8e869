//! The gate as an MCP server: its skills at `/mcp`, and each exposed server at `/mcp/NAME`.
//!
//! Each module imports only from those above it.
//!
//! | Module | What it does |
//! |---|---|
//! | `session` | A session's id, and the little that is stored of it |
//! | `request` | Reads a JSON-RPC message of any revision |
//! | `reply` | Answers as JSON, or as a stream once there is something to say first |
//! | `lines` | Takes a running call's progress, logs and questions to its caller |
//! | `repeats` | Tells a retry from a new request |
//! | `context` | One request, with all that serving it needs |
//! | `opening` | Opens a task for a call, or finds the one that the call repeats |
//! | `tasks` | The MCP Tasks extension |
//! | `skills` | The methods of `/mcp` |
//! | `exposed` | The methods of `/mcp/NAME` |
//! | `endpoint` | The routes, and the checks of origin and credential |
//!
//! Tasks, repeats and sessions are in the store, so any replica can answer. Only what passes during
//! a call, in `lines`, is in one process.
//!
//! Internal to Countersign: use the `countersign` binary.

mod context;
mod endpoint;
mod exposed;
mod lines;
mod opening;
mod repeats;
mod reply;
mod request;
mod session;
mod skills;
mod tasks;

pub use self::endpoint::{PATH, routes};
pub use self::reply::{greeting_without_gate, in_revision, tool_error};
pub use self::session::new_session_id;
