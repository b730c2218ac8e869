//! A small platform on this machine. It runs releases as processes, and speaks the MCP tools that
//! bex documents for deploys.
//!
//! Internal to Countersign: it stands behind `countersign demo` and the tests.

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
