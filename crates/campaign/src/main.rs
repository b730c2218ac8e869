//! Runs one campaign, and prints its report as JSON.

#[cfg(unix)]
use {
    clap::Parser,
    countersign_campaign::{Result, Settings, run},
    std::process::ExitCode,
};

#[cfg(unix)]
#[tokio::main]
async fn main() -> Result<ExitCode> {
    let report = run(Settings::parse()).await?;
    println!("{:#}", serde_json::json!(report));
    Ok(u8::from(!report.violations.is_empty()).into())
}

#[cfg(not(unix))]
fn main() -> Result<(), &'static str> {
    Err("the campaign needs Unix signals")
}
