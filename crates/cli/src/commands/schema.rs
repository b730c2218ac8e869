//! `countersign schema`.

use crate::failure::Result;
use crate::{config, print};

#[derive(clap::Args)]
pub struct Args {
    /// The monitor's, and not the gate's
    #[arg(long)]
    monitor: bool,
}

pub fn run(args: Args) -> Result {
    print::out(format_args!(
        "{:#}",
        if args.monitor { config::monitor::schema() } else { config::schema() }.as_value()
    ));
    Ok(())
}
