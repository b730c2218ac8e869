//! The `countersign` binary: arguments, config, wiring and printing.
//!
//! | Modules | What they have |
//! |---|---|
//! | `commands` | One module for each command. `commands::serve` wires the gate together. |
//! | `options` | Options that several commands take |
//! | `config` | The gate's and the monitor's config files |
//! | `gate_api` | The client that `approvals` and `grants` use |
//! | `print`, `failure` | Results and errors, as text or JSON |
//! | `probes`, `signals`, `telemetry` | Health routes, signal handlers, logs and traces |
//! | `files`, `logins`, `operator` | The user's files, saved sign-ins, and name and answers |

mod commands;
mod config;
mod failure;
mod files;
mod gate_api;
mod logins;
mod operator;
mod options;
mod print;
mod probes;
mod signals;
mod telemetry;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use countersign_backend::watchdog;
use countersign_sandbox::release;

use crate::commands::{
    approvals, audit, backup, card, check, demo, doctor, erase, freeze, grants, init, keys, login,
    mcp, monitor, policy, receipt, report, schema, send, serve, store, task,
};
use crate::failure::Failure;
use crate::options::ConfigFile;
use crate::print::{Format, Output};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Lets one agent ask for a risky action without holding the credential for it.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to print results
    #[arg(short, long, global = true, default_value = "text", env = "A2ACLI_OUTPUT")]
    output: Output,
    /// How to write the log, on stderr
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        env = "COUNTERSIGN_LOG_FORMAT"
    )]
    log_format: Format,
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
    /// Check or test a policy, explain its answer to a request, or replay past requests under it
    Policy(policy::Args),
    /// Stop all changes through the gate or some of them, or lift such a freeze
    Freeze(freeze::Args),
    /// List or verify the gate's audit trail
    Audit(audit::Args),
    /// Show how each skill has done, and which approvals might be left to policy
    Report(report::Args),
    /// Copy the gate's SQLite store, whether or not it is running
    Backup(backup::Args),
    /// Move the gate's store from SQLite to PostgreSQL
    Store(store::Args),
    /// Erase one caller's requests, plans and results. Receipts and the audit trail stay
    Erase(erase::Args),
    /// See and decide the requests that wait at a gate
    Approvals(approvals::Args),
    /// List or revoke the grants that approvers have given
    Grants(grants::Args),
    /// Sign in to an agent through its identity provider, and keep the token
    Login(login::Args),
    /// Fetch or verify the receipt of a task that has ended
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
    /// Print the JSON Schema of a config file
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    SandboxRelease { image: String },
    #[command(hide = true, name = watchdog::COMMAND)]
    Watchdog { milliseconds: Option<u64> },
}

/// The async runtime starts only in `run`, because the trace exporter has an HTTP client that must
/// be made and dropped outside it.
fn main() -> ExitCode {
    let Cli { command, output, log_format } = Cli::parse();
    let (service, level) = match command {
        Command::Serve(_) => ("countersign", "info"),
        Command::Monitor(_) => ("countersign-monitor", "info"),
        Command::Watchdog { milliseconds } => {
            watchdog::run(milliseconds.map(Duration::from_millis));
            return ExitCode::SUCCESS;
        }
        _ => ("countersign-cli", "error"),
    };
    let result =
        telemetry::start(service, level, log_format).and_then(|_telemetry| run(command, output));
    result.map_or_else(
        |failure| failure.report(output.format().unwrap_or(Format::Text)),
        |()| ExitCode::SUCCESS,
    )
}

#[tokio::main]
async fn run(command: Command, asked: Output) -> failure::Result {
    let output = match (asked.format(), &command) {
        (Some(format), _) => format,
        (None, Command::Audit(args)) if args.is_list() => Format::Text,
        (None, _) => {
            return Err(
                Failure::usage("only `audit list` writes that").hint("use -o text or -o json")
            );
        }
    };
    match command {
        Command::Report(args) => report::run(args, output).await,
        Command::Schema(args) => schema::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
            String::from_utf8(script).map(print::out).map_err(Failure::other)
        }
        Command::Demo(args) => demo::run(args).await,
        Command::Serve(args) => serve::run(args, output).await,
        Command::Init(args) => init::run(args, output).await,
        Command::Monitor(args) => monitor::run(args, output).await,
        Command::Doctor(args) => doctor::run(args, output).await,
        Command::Mcp(args) => mcp::run(args).await,
        Command::Keys(args) => keys::run(args, output).await,
        Command::Policy(args) => policy::run(args, output).await,
        Command::Freeze(args) => freeze::run(args, output).await,
        Command::Audit(args) => audit::run(args, asked).await,
        Command::Backup(args) => backup::run(args, output).await,
        Command::Store(args) => store::run(args, output).await,
        Command::Erase(args) => erase::run(args, output).await,
        Command::Login(args) => login::run(args, output).await,
        Command::Receipt(args) => receipt::run(args, output).await,
        Command::Approvals(args) => approvals::run(args, output).await,
        Command::Grants(args) => grants::run(args, output).await,
        Command::Send(args) => send::run(args, output).await,
        Command::Task(args) => task::run(args, output).await,
        Command::Card(args) => card::run(args, output).await,
        Command::Check(args) => check::run(args, output).await,
        Command::Watchdog { .. } => Ok(()),
        Command::SandboxRelease { image } => release::serve(image).await.map_err(Failure::other),
    }
}
