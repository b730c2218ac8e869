//! The binary, run as users run it. Effects are counted outside the gate, at the MCP server.
//!
//! The MCP servers here are stand-ins, except under `real`, which `real-parts/run` installs for.
#![cfg(unix)]

mod access;
mod approvals;
mod audit;
mod backends;
mod batches;
mod bex;
mod cards;
mod chat;
mod check;
mod choices;
mod commands;
mod commits;
mod config;
mod console;
mod crashes;
mod data;
mod demo;
mod denials;
mod deploy_fixtures;
mod deploys;
mod diffs;
mod doctor;
mod exports;
mod exposed;
mod fixtures;
mod frameworks;
mod freezes;
mod fronted;
mod grants;
mod guards;
mod history;
mod identity;
mod import;
mod inbox;
mod init;
mod keys;
mod monitor;
mod notify;
mod odd_servers;
mod operating;
mod pipelines;
mod policy;
mod policy_cases;
mod quorum;
mod real;
mod receipts;
mod recipes;
mod repeats;
mod requests;
mod secrets;
mod sizes;
mod slow_commits;
mod stalls;
mod supervisors;
mod support;
mod surface;
// Only there does a client take its roots from `SSL_CERT_FILE`.
#[cfg(target_os = "linux")]
mod tls;
mod tool_failures;
mod workloads;
