//! The `[programs.NAME]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use countersign_gate::admin::rehearsal::DeclaredInputs;
use countersign_gate::settings::program::{self, CommandLine, Word};
use countersign_gate::settings::{BackendSettings, ConfigError, Exposure, Span};
use countersign_trust::digest;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::backend_keys::{self, DEFAULT_TIMEOUT, Resolved};
use super::secret::{SecretReader, Setting};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgramsTable {
    /// The folder that the programs run in. By default, the config's.
    cwd: Option<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, Setting>,
    #[serde(default)]
    tools: BTreeMap<String, ProgramToolTable>,
    /// How long one call may take.
    timeout: Option<Span>,
    /// Whether all its tools are served at `/mcp/NAME`.
    #[serde(default)]
    expose: bool,
    /// The tools that change nothing. `*` stands for any text.
    #[serde(default)]
    read_only: Vec<String>,
    /// The tools that no caller gets.
    #[serde(default)]
    hide: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProgramToolTable {
    description: Option<String>,
    /// The program, and then each word that it is given. No shell reads them.
    command: Vec<CommandWord>,
    /// Each argument's JSON Schema. Those that the command does not name go to stdin, as JSON.
    #[serde(default)]
    input: Map<String, Value>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "invalid type, expected each word as a string, as { argument = \"NAME\" } or as \
        { argument = \"NAME\", allow_dash = true }, and a secret in `env`"
)]
enum CommandWord {
    Text(String),
    Argument {
        argument: String,
        /// Whether its value may start with `-`, and so be taken for an option.
        #[serde(default)]
        allow_dash: bool,
    },
}

impl From<CommandWord> for Word {
    fn from(word: CommandWord) -> Self {
        match word {
            CommandWord::Text(text) => Self::Text(text),
            CommandWord::Argument { argument, allow_dash } => {
                Self::Argument { argument, allow_dash }
            }
        }
    }
}

impl ProgramsTable {
    pub fn exposure(&self, name: &str) -> Result<Option<Exposure>, ConfigError> {
        backend_keys::exposure(self.expose, [&self.read_only, &self.hide], &["programs", name])
    }

    pub fn inputs(&self) -> DeclaredInputs {
        self.tools.iter().map(|(name, tool)| (name.clone(), tool.input.clone())).collect()
    }

    pub fn resolve(&self, name: &str, secrets: &mut SecretReader) -> Result<Resolved, ConfigError> {
        let table = ["programs", name];
        let tools = backend_keys::declare_all(&self.tools, &table, |tool| {
            let command: Vec<Word> = tool.command.iter().cloned().map(Into::into).collect();
            CommandLine::declare(tool.description.clone(), &command, &tool.input)
        })?;
        let settings = program::Settings {
            environment: backend_keys::environment(&self.env, &self.cwd, &table, secrets)?,
            tools,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0),
            fingerprint: digest::of(&(table, &self.env, &self.cwd)),
        };
        let exposure = self.exposure(name)?;
        Ok((BackendSettings::Programs(settings), exposure))
    }
}
