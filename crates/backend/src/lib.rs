//! What the gate can call, behind one trait: [`Backend`]. It knows nothing of policy or tasks.
//!
//! There are four kinds: an [`mcp`] server, which lists its own tools; a [`program`] or an [`http`]
//! API, whose tools are [`declared`] in the config; and an A2A [`agent`], which takes messages.
//!
//! Internal to Countersign: use the `countersign` binary.

pub mod agent;
mod backend;
mod context;
pub mod declared;
mod error;
pub mod http;
mod launch;
pub mod mcp;
mod normal_form;
mod output;
mod pointer;
pub mod program;
mod redactor;
mod tool;
pub mod watchdog;

pub use backend::{Approval, Backend, Call, Freshness, Info, Session};
pub use context::{CallContext, Listener, TimeLimit, Wants};
pub use error::{CallError, RpcError, ToolError};
pub use launch::Environment;
pub use output::{Output, PickError};
pub use redactor::Redactor;
pub use tool::{ChangingTools, ReadTool, Tool, ToolList};
