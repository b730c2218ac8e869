//! `countersign keys`. It works on the store, so it needs no token, and no server need be running.

use countersign_gate::admin::changes::{KeyChange, change_keys};
use countersign_gate::settings::Span;
use countersign_protocol::Timestamp;
use countersign_trust::KeyStatus;

use crate::config::{self, StoreAndKeys};
use crate::failure::{Failure, Result};
use crate::operator;
use crate::options::ConfigFile;
use crate::print::{Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the keys, newest first
    List,
    /// Make new keys. The old ones sign beside them for a while, and then expire
    Rotate {
        /// How long those who pin the old keys have to change over
        #[arg(long, value_name = "DURATION", default_value = "24h")]
        overlap: Span,
    },
    /// Withdraw a key at once. If it was current, a new one takes its place
    Revoke {
        #[arg(allow_hyphen_values = true)]
        key_id: String,
    },
}

pub async fn run(args: Args, format: Format) -> Result {
    let StoreAndKeys { storage, keys } = config::load_store(&args.config.path)?.attach().await?;
    let change = match args.command {
        Command::List => None,
        Command::Rotate { overlap } => Some(KeyChange::Rotate(Timestamp::now() + overlap.0)),
        Command::Revoke { key_id } => Some(KeyChange::Revoke(key_id)),
    };
    if let Some(change) = change {
        change_keys(&storage, &keys, change, &operator::name()).await.map_err(Failure::other)?;
    }
    let now = Timestamp::now();
    format.print(&keys.ring().statuses(now), |statuses| describe(statuses));
    Ok(())
}

fn describe(statuses: &[KeyStatus]) -> Fields {
    let mut fields = Fields::default();
    for KeyStatus { id, signs, state, until } in statuses {
        let until = until.map(|at| format!(" ({at})")).unwrap_or_default();
        fields.field("Key", format!("{id} for {signs}, {state}{until}"));
    }
    fields
}
