//! An exposed MCP server as one caller may see and use it. The `mcp` crate speaks the protocol, and
//! everything that it passes on from such a server comes through here.
//!
//! `server` has the tools and the reads, `documents` the resources and prompts, and `answer` finds
//! a tool's own answer in a task.

mod answer;
mod documents;
mod server;

pub use self::answer::{Answer, has_begun};
pub use self::documents::Document;
pub use self::server::{ExposedServer, PermittedRead};
