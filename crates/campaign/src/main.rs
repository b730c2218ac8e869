//! Runs one campaign, and prints its report as JSON.

#[cfg(unix)]
#[tokio::main]
async fn main() -> countersign_campaign::Result<std::process::ExitCode> {
    let report = countersign_campaign::run(clap::Parser::parse()).await?;
    println!("{:#}", serde_json::json!(report));
    Ok(u8::from(!report.violations.is_empty()).into())
}

#[cfg(not(unix))]
fn main() -> Result<(), &'static str> {
    Err("the campaign needs Unix signals")
}
