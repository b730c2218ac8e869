//! `countersign keys`. It works on the store, so it needs no token, and no server need be running.

use countersign_gate::settings::Span;
use countersign_protocol::Timestamp;
use countersign_trust::KeyStatus;

use crate::config;
use crate::failure::{Failure, Result};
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
    let keys = config::load_store(&args.config.path)?.attach().await?.keys;
    let now = Timestamp::now();
    let changed = match args.command {
        Command::List => Ok(()),
        Command::Rotate { overlap } => keys.change(|ring| ring.rotate(now + overlap.0)).await,
        Command::Revoke { key_id } => keys.change(|ring| ring.revoke(&key_id, now)).await,
    };
    changed.map_err(Failure::other)?;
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
