//! Runs the simulator, and prints its report.

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs three replicas of the gate in simulated time, under faults. Exits 1 on any violation.
#[derive(Parser)]
struct Args {
    /// The same seed gives the same run
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults to inject
    #[arg(long, default_value_t = 100_000)]
    faults: u64,
    #[arg(short, long, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

fn main() -> ExitCode {
    let Args { seed, faults, output } = Args::parse();
    let report = countersign_simulator::run(seed, faults);
    match output {
        Format::Text => print!("{report}"),
        Format::Json => println!("{:#}", serde_json::json!(report)),
    }
    u8::from(!report.violations.is_empty()).into()
}
