//! `--config`.

use std::path::PathBuf;

/// The option that names the config file.
#[derive(clap::Args)]
pub struct ConfigFile {
    /// The gate's config file
    #[arg(
        short = 'c',
        long = "config",
        id = "config",
        global = true,
        value_name = "FILE",
        default_value = "countersign.toml"
    )]
    pub path: PathBuf,
}
