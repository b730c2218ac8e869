//! What the gate can call, behind one trait: [`Backend`]. It knows nothing of policy or tasks.
//!
//! Internal to Countersign: use the `countersign` binary.

mod backend;
mod context;
mod error;
pub mod mcp;
mod normal_form;
mod output;
mod pointer;
mod tool;
pub mod watchdog;

pub use backend::{Approval, Backend, Call, Freshness, Info, Redactor, Session};
pub use context::{CallContext, Listener, Wants};
pub use error::{CallError, RpcError, ToolError};
pub use output::{Output, PickError};
pub use tool::{ChangingTools, ReadTool, Tool, ToolList};
