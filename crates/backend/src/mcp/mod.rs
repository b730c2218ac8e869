//! An MCP server as a [`Backend`](crate::Backend), over stdio or Streamable HTTP.
//!
//! This speaks JSON-RPC itself. A gateway must keep the members that it does not know, tell which
//! call's stream a message came on, and leave a large answer unparsed; an SDK does none of those.
//!
//! | Module | Its job |
//! |---|---|
//! | [`wire`] | MCP's names, frames and headers, for both sides of the gate |
//! | `incoming` | Reads one message from a server, within limits |
//! | `routing` | Decides which call a message belongs to |
//! | `peer` | Sends a request, and hands each incoming message to its call |
//! | `stdio`, `http` | The two transports |
//! | `process` | The process of a server on stdio |
//! | `connect` | Starts or reaches a server, and finds its revision |
//! | `connection` | A call on a server that has been greeted |
//! | `watch` | Hears of changed lists and resources |
//! | `listing` | Lists the tools, and remembers them |
//! | `client` | [`Mcp`], which connects when needed |
//! | `documents` | A server's resources and prompts as a backend of their own |

mod client;
mod connect;
mod connection;
mod documents;
mod http;
mod incoming;
mod listing;
mod peer;
mod process;
mod routing;
mod settings;
mod stdio;
mod watch;
pub mod wire;

pub use self::client::{Mcp, Query};
pub use self::connection::Greeting;
pub use self::documents::Documents;
pub use self::http::{Cut, events};
pub use self::incoming::fuzz;
pub use self::peer::Change;
pub use self::settings::{Server, Transport};
pub use self::watch::Subscription;
