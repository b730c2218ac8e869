//! What `init` writes for one kind of gate, and where.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::failure::{Failure, Result};

/// The folder of the token files, beside the config.
pub const TOKENS: &str = "tokens";

/// The parts of a new setup that depend on the kind of gate.
#[derive(Default)]
pub struct Scaffold {
    pub description: String,
    /// The config's tables after the identities.
    pub tables: String,
    pub policy: String,
    /// The identities that get a token, beside `assistant` and `oncall`.
    pub identities: Vec<&'static str>,
    pub files: Vec<(&'static str, String)>,
    /// The commands to run before the gate starts.
    pub before: Vec<String>,
    /// The commands to run once it has started.
    pub after: Vec<String>,
    /// A first request to try.
    pub example: Value,
}

/// Where the files go, as the user named it.
pub struct Destination<'a> {
    pub config: &'a Path,
    pub listen: SocketAddr,
}

impl Destination<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.config.with_file_name(name)
    }

    pub fn token(&self, identity: &str) -> PathBuf {
        self.path(TOKENS).join(format!("{identity}.token"))
    }
}

pub fn refuse_existing<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result {
    match paths.into_iter().find(|path| path.symlink_metadata().is_ok()) {
        Some(taken) => {
            Err(Failure::other(format!("{} exists, so nothing was written", taken.display()))
                .hint("name a config in a new folder with -c"))
        }
        None => Ok(()),
    }
}

/// Writes a value as TOML.
pub fn toml(value: impl Into<toml::Value>) -> String {
    value.into().to_string()
}

/// Quotes a text as one word of a shell command.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    shlex::try_quote(&text.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}
