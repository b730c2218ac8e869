//! One module for each command, and what several of them share.

pub mod approvals;
pub mod card;
pub mod check;
mod connect;
pub mod demo;
mod follow;
pub mod keys;
mod parts;
mod push_config;
pub mod send;
pub mod serve;
pub mod task;
