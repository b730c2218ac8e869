//! An MCP server as a [`Backend`](crate::Backend), over stdio or Streamable HTTP.
//!
//! `client` implements the trait on a `session`, which `connect` opens over `process` or `http`.
//! Both transports pass each message through `screen` before rmcp parses it, and `result` turns a
//! tool's answer into an [`Output`](crate::Output).

mod client;
mod connect;
mod http;
mod process;
mod result;
mod screen;
mod session;
mod settings;

pub use self::client::Mcp;
pub use self::settings::{Server, Transport};
