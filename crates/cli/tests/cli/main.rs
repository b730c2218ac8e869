//! The binary, run as users run it. Effects are counted outside the gate, at the MCP server.
//!
//! The MCP servers here are stand-ins, except under `real`, which `real-parts/run` installs for.
#![cfg(unix)]

mod approvals;
mod bex;
mod cards;
mod check;
mod commands;
mod config;
mod crashes;
mod demo;
mod keys;
mod real;
mod requests;
mod support;
mod tool_failures;
