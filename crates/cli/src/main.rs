//! The `countersign` binary: arguments, config, wiring and printing.

mod commands;
mod config;
mod failure;
mod logins;
mod print;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::commands::{
    approvals, audit, backup, card, check, demo, doctor, erase, freeze, init, keys, login, mcp,
    monitor, policy, receipt, send, serve, task,
};
use crate::config::ConfigFile;
use crate::failure::Failure;
use crate::print::Format;

/// Lets one agent ask for a risky action without holding the credential for it.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to print results
    #[arg(short, long, global = true, default_value = "text", env = "A2ACLI_OUTPUT")]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Break a local service, ask for its rollback, approve it and watch it recover
    Demo(demo::Args),
    /// Write a working config, policy and tokens
    Init(init::Args),
    /// Run the gate
    Serve(serve::Args),
    /// Watch services, and ask a gate to roll one back when it fails
    Monitor(monitor::Args),
    /// Check the config and all that it names, and change nothing
    Doctor(ConfigFile),
    /// Serve a gate's tools on stdio, for a chat client
    Mcp(mcp::Args),
    /// List, rotate or revoke the gate's signing keys, whether or not it is running
    Keys(keys::Args),
    /// Check a policy, explain its answer to a request, or replay past requests under it
    Policy(policy::Args),
    /// Stop all changes through the gate, or lift that freeze
    Freeze(freeze::Args),
    /// List or verify the gate's audit trail
    Audit(audit::Args),
    /// Copy the gate's SQLite store, whether or not it is running
    Backup(backup::Args),
    /// Erase one caller's requests, plans and results. Receipts and the audit trail stay
    Erase(erase::Args),
    /// See and decide the requests that wait at a gate
    Approvals(approvals::Args),
    /// Sign in to an agent through its identity provider, and keep the token
    Login(login::Args),
    /// Verify the receipt of a task that has ended
    #[command(subcommand)]
    Receipt(receipt::Command),
    /// Send a message to any A2A agent
    Send(send::Args),
    /// Look at, follow or cancel an agent's tasks
    Task(task::Args),
    /// Show, verify or sign an Agent Card
    Card(card::Args),
    /// Test any A2A agent against the specification. This sends it real messages
    Check(check::Args),
    #[command(hide = true)]
    SandboxRelease { image: String },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { command, output } = Cli::parse();
    start_logging(if matches!(command, Command::Serve(_) | Command::Monitor(_)) {
        "info"
    } else {
        "error"
    });
    let result = match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Init(args) => init::run(args, output).await,
        Command::Monitor(args) => monitor::run(args, output).await,
        Command::Doctor(args) => doctor::run(args, output).await,
        Command::Mcp(args) => mcp::run(args).await,
        Command::Keys(args) => keys::run(args, output).await,
        Command::Policy(args) => policy::run(args, output).await,
        Command::Freeze(args) => freeze::run(args, output).await,
        Command::Audit(args) => audit::run(args, output).await,
        Command::Backup(args) => backup::run(args, output).await,
        Command::Erase(args) => erase::run(args, output).await,
        Command::Login(args) => login::run(args, output).await,
        Command::Receipt(args) => receipt::run(args, output).await,
        Command::Approvals(args) => approvals::run(args, output).await,
        Command::Send(args) => send::run(args, output).await,
        Command::Task(args) => task::run(args, output).await,
        Command::Card(args) => card::run(args, output).await,
        Command::Check(args) => check::run(args, output).await,
        Command::SandboxRelease { image } => {
            countersign_sandbox::release::serve(image).await.map_err(Failure::other)
        }
    };
    result.map_or_else(|failure| failure.report(output), |()| ExitCode::SUCCESS)
}

/// Only our own crates log: at their verbose levels, the HTTP and MCP libraries print payloads.
fn start_logging(default: &str) {
    let level =
        std::env::var("COUNTERSIGN_LOG").ok().filter(|it| it.parse::<tracing::Level>().is_ok());
    let filter = EnvFilter::new(format!("off,countersign={}", level.as_deref().unwrap_or(default)));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    log.with_ansi(std::io::stderr().is_terminal()).with_writer(std::io::stderr).init();
}
