//! What `init` writes for one kind of gate, and where.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::failure::{Failure, Result};

/// The folder of the token files, beside the config.
pub const TOKENS: &str = "tokens";
/// The folder of the secrets that an import has moved out of a client's file.
pub const SECRETS: &str = "secrets";

/// The parts of a new setup that depend on the kind of gate.
#[derive(Default)]
pub struct Scaffold {
    pub description: String,
    /// The config's tables after the identities.
    pub tables: String,
    pub policy: String,
    /// The first cases for `policy test`. See [`policy_case`].
    pub cases: String,
    /// The identities that get a token, beside `assistant` and `oncall`.
    pub identities: Vec<&'static str>,
    pub files: Vec<(&'static str, String)>,
    /// The name and the text of each file in [`SECRETS`].
    pub secrets: Vec<(String, String)>,
    /// A chat client's new server list, and where it goes.
    pub client_file: Option<(PathBuf, String)>,
    /// The commands to run before the gate starts.
    pub before: Vec<String>,
    /// The commands to run once it has started.
    pub after: Vec<String>,
    /// A first request to try. Null if there is none.
    pub example: Value,
    /// The name of the agent that the gate fronts, if that is all it does.
    pub agent: Option<String>,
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

    /// A chat client's settings for the stdio relay, to the gate's own tools or an exposed server.
    pub fn relay(&self, server: Option<&str>) -> Result<Value> {
        let program = std::env::current_exe().map_err(Failure::other)?;
        let token = std::path::absolute(self.token("assistant")).map_err(Failure::other)?;
        let (address, token) = (self.listen.to_string(), token.to_string_lossy());
        let mut args = vec!["mcp", "-a", &address, "--token-file", &token];
        args.extend(server.into_iter().flat_map(|name| ["--server", name]));
        Ok(json!({ "command": program.to_string_lossy(), "args": args }))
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

/// A case for `policy test`, in which `assistant` asks. `rest` has its other lines.
pub fn policy_case(name: &str, skill: &str, rest: &str) -> String {
    format!(
        "\n[[case]]\nname = {}\nas = \"assistant\"\nskill = {}\n{rest}\n",
        toml(name),
        toml(skill)
    )
}

/// Writes a value as TOML.
pub fn toml(value: impl Into<toml::Value>) -> String {
    value.into().to_string()
}

/// Quotes a text as one word of a shell command.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    shlex::try_quote(&text.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}
