//! `countersign erase`.

use countersign_gate::redact::erasure;

use crate::config;
use crate::failure::{Failure, Result};
use crate::operator::{self, ask};
use crate::options::ConfigFile;
use crate::print::{Fields, Format, line};

#[derive(clap::Args)]
pub struct Args {
    /// An identity's name, or a provider's caller as ISSUER#SUBJECT
    caller: String,
    /// The caller's tenant
    #[arg(long, default_value = "", hide_default_value = true)]
    tenant: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(Args { caller, tenant, yes, config }: Args, format: Format) -> Result {
    let storage = config::load_store(&config.path)?.attach().await?.storage;
    if !yes
        && ask(&format!("Erase the requests, plans and results of {} for good?", line(&caller)))
            .await
            != Some(true)
    {
        return Err(Failure::other("nothing was erased").hint("--yes skips the question"));
    }
    let outcome = erasure::erase(&storage, &tenant, &caller, &operator::name()).await;
    let outcome =
        outcome.map_err(|error| Failure::other(error).hint("run this again to erase the rest"))?;
    format.print(&outcome, |outcome| {
        let mut fields = Fields::default();
        fields.field("Tasks erased", outcome.erased);
        for id in &outcome.open {
            fields.field("Still open", id);
        }
        fields
    });
    if outcome.open.is_empty() {
        Ok(())
    } else {
        Err(Failure::after_result(
            "some tasks have not ended; deny them or wait, and run this again",
        ))
    }
}
