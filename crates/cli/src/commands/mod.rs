//! One module for each command, and what several of them share.

pub mod approvals;
pub mod audit;
pub mod backup;
pub mod card;
pub mod check;
mod checks;
mod connect;
pub mod demo;
pub mod doctor;
pub mod erase;
mod follow;
pub mod freeze;
pub mod init;
pub mod keys;
pub mod login;
pub mod mcp;
pub mod monitor;
mod parts;
pub mod policy;
mod push_config;
pub mod receipt;
mod reload;
pub mod report;
pub mod schema;
pub mod send;
pub mod serve;
pub mod task;
