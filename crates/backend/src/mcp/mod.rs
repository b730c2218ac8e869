//! An MCP server as a [`Backend`](crate::Backend), over stdio or Streamable HTTP.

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
