//! A small local deploy platform. It runs releases as processes, and serves the MCP tools that bex
//! documents for deploys.
//!
//! Internal to Countersign: `countersign demo` and the tests use it.

mod api_key;
mod deploys;
mod mcp;
mod model;
mod platform;
mod registry;
pub mod release;
mod tools;

pub use self::api_key::ApiKey;
pub use self::deploys::Deploys;
pub use self::model::{Deploy, service_id};
pub use self::platform::Platform;
