//! What the gate can call, behind one trait: [`Backend`]. It knows nothing of policy or tasks.
//!
//! Internal to Countersign: use the `countersign` binary.

mod backend;
mod error;
pub mod mcp;
mod output;
mod pointer;
mod tool;
pub mod watchdog;

pub use backend::{Approval, Backend, Call, Info, Listing, Redactor, Session};
pub use error::CallError;
pub use output::{Output, PickError};
pub use tool::{ChangingTools, ReadTool, Tool};
