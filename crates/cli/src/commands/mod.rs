//! One module for each command, named after it. `reload` is what `serve` and `monitor` do on
//! SIGHUP.

pub mod approvals;
pub mod audit;
pub mod backup;
pub mod card;
pub mod check;
pub mod demo;
pub mod doctor;
pub mod erase;
pub mod freeze;
pub mod grants;
pub mod init;
pub mod keys;
pub mod login;
pub mod mcp;
pub mod monitor;
pub mod policy;
pub mod receipt;
mod reload;
pub mod report;
pub mod schema;
pub mod send;
pub mod serve;
pub mod store;
pub mod task;
