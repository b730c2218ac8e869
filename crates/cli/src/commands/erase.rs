//! `countersign erase`.

use countersign_gate::redact::erasure;

use crate::config::{self, ConfigFile};
use crate::failure::{Failure, Result};
use crate::operator::{self, ask};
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
    let storage = config::load_state(&config.path)?.visit().await?.storage;
    if !yes
        && ask(&format!("Erase the requests, plans and results of {} for good?", line(&caller)))
            .await
            != Some(true)
    {
        return Err(Failure::other("nothing was erased").hint("--yes skips the question"));
    }
    let done = erasure::erase(&storage, &tenant, &caller, &operator::name()).await;
    let done =
        done.map_err(|error| Failure::other(error).hint("run this again to erase the rest"))?;
    format.print(&done, |done| {
        let mut fields = Fields::default();
        fields.field("Tasks erased", done.erased);
        done.open.iter().for_each(|id| _ = fields.field("Still open", id));
        fields
    });
    if done.open.is_empty() {
        Ok(())
    } else {
        Err(Failure::verdict("some tasks have not ended; deny them or wait, and run this again"))
    }
}
