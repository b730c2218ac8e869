//! The config files: reading them, checking them and resolving their secrets.
//!
//! A type that ends in `Table` is a TOML table as it is written. It resolves to the settings that
//! another crate takes, or to a `ConfigError` that names the key at fault.
//!
//! | Modules | What they have |
//! |---|---|
//! | `gate`, `monitor` | The two files, each as a whole. Start here. |
//! | `agent`, `identities`, `limits` | Tables of both files |
//! | `mcp`, `programs`, `http_api`, `backend_keys` | The gate's backends, and the keys they share |
//! | `artifacts`, `notify`, `oidc`, `policy`, `push`, `store`, `supervisors` | Its other tables |
//! | `offline` | What the gate's file says with no secret read |
//! | `listener` | The server settings that both files resolve to |
//! | `outbound`, `peer` | Keys that describe another server, or another agent |
//! | `secret` | Secrets, read from variables and files |
//! | `source` | A file's text, and errors that point into it |

mod agent;
mod artifacts;
mod backend_keys;
mod fronted;
mod gate;
mod http_api;
mod identities;
mod limits;
mod listener;
mod mcp;
pub mod monitor;
mod notify;
mod offline;
mod oidc;
mod outbound;
mod peer;
mod policy;
mod programs;
mod push;
mod secret;
mod source;
mod store;
mod supervisors;
#[cfg(test)]
mod tests;

pub use self::artifacts::ArtifactsTable;
pub use self::fronted::load_agent;
pub use self::gate::{Sources, load, load_store, schema, sqlite_file};
pub use self::listener::Listener;
pub use self::mcp::load_server;
pub use self::notify::{Notify, SLACK};
pub use self::offline::{Callers, Offline};
pub use self::source::{Source, folder_of};
pub use self::store::{StoreAndKeys, StoreSettings};
