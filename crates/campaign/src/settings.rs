//! The campaign's command line.

use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Store {
    /// One gate
    Sqlite,
    /// Three replicas
    Postgres,
}

/// Runs a gate under faults, until both counts are reached. Exits 1 on any violation.
#[derive(clap::Parser)]
pub struct Settings {
    /// The `countersign` binary
    #[arg(long, default_value = "target/release/countersign")]
    pub program: PathBuf,
    #[arg(long, default_value = "postgres")]
    pub store: Store,
    #[arg(long, default_value_t = 100)]
    pub faults: usize,
    #[arg(long, default_value_t = 2000)]
    pub tasks: usize,
    /// How many requests are under way at once
    #[arg(long, default_value_t = 64)]
    pub clients: usize,
    /// Fixes the order and length of the faults, and what each request does
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}
