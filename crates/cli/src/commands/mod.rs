//! One module for each command, and what several of them share.

pub mod approvals;
mod connect;
pub mod demo;
mod follow;
mod parts;
pub mod send;
pub mod serve;
pub mod task;
