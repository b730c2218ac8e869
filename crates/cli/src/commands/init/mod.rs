//! `countersign init`: a working config, policy and tokens, in a folder that has none.

mod platforms;
mod tools;

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use countersign_trust::random_token;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::{self, ConfigFile};
use crate::failure::{Failure, Result};
use crate::files::make_private_folder;
use crate::print::{Fields, Format};

const TOKENS: &str = "tokens";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
    /// Where the gate will listen. The monitor takes the next port
    #[arg(long, global = true, value_name = "ADDRESS", default_value = "127.0.0.1:8440")]
    listen: SocketAddr,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// Status, logs, release, rollback, restart and scale for the Deployments of a Kubernetes cluster
    Kubernetes(platforms::Kubernetes),
    /// Status, logs, release, rollback, restart and scale for services on bex
    Bex(platforms::Bex),
    /// The tools of any MCP server. This starts the server, and calls none of them
    Mcp(tools::Server),
}

/// What one kind of gate adds to what all have.
#[derive(Default)]
struct Draft {
    description: String,
    /// The config's tables after the identities.
    tables: String,
    policy: String,
    /// The identities that get a token, beside `assistant` and `oncall`.
    identities: Vec<&'static str>,
    files: Vec<(&'static str, String)>,
    /// The commands to run before the gate starts, and once it has.
    before: Vec<String>,
    after: Vec<String>,
    example: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Done {
    files: Vec<PathBuf>,
    commands: Vec<String>,
    chat_client: Value,
}

/// Where the files go, as the user named it.
struct Place<'a> {
    config: &'a Path,
    listen: SocketAddr,
}

impl Place<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.config.with_file_name(name)
    }

    fn token(&self, identity: &str) -> PathBuf {
        self.path(TOKENS).join(format!("{identity}.token"))
    }
}

/// A TOML value.
fn toml(value: impl Into<toml::Value>) -> String {
    value.into().to_string()
}

/// One word of a shell command.
fn word(text: impl AsRef<std::ffi::OsStr>) -> String {
    shlex::try_quote(&text.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}

pub async fn run(args: Args, format: Format) -> Result {
    let place = Place { config: &args.config.path, listen: args.listen };
    if !place.listen.ip().is_loopback() {
        return Err(Failure::usage("a new gate listens on this machine alone")
            .hint("to open it to the network, add [tls] or `public_url` afterwards"));
    }
    refuse_existing([place.config])?;
    let folder = config::folder_of(place.config)?;
    fs::create_dir_all(&folder)
        .map_err(|error| Failure::other(format!("cannot make {}: {error}", folder.display())))?;
    let draft = match args.kind {
        Kind::Kubernetes(it) => it.draft(&place)?,
        Kind::Bex(it) => it.draft(&place)?,
        Kind::Mcp(it) => it.draft(&folder).await?,
    };
    let head = format!(
        include_str!("gate.toml"),
        description = toml(&*draft.description),
        listen = place.listen
    );
    let mut files = vec![
        (place.config.into(), head + &draft.tables),
        (place.path("policy.cedar"), draft.policy),
    ];
    files.extend(draft.files.into_iter().map(|(name, text)| (place.path(name), text)));
    files.extend(
        ["assistant", "oncall"]
            .iter()
            .chain(&draft.identities)
            .map(|it| (place.token(it), random_token() + "\n")),
    );
    files.push((place.path(TOKENS).join(".gitignore"), "*\n".into()));
    refuse_existing(files.iter().map(|it| it.0.as_path()))?;
    make_private_folder(&place.path(TOKENS))?;
    // The config goes last, so that a folder which has one has the rest.
    for (path, text) in files.iter().rev() {
        create(path, text, path.starts_with(place.path(TOKENS)))
            .map_err(|error| Failure::other(format!("cannot write {}: {error}", path.display())))?;
    }

    let as_identity =
        |name| format!("A2ACLI_BEARER=$(cat {}) countersign", word(place.token(name)));
    let own = [
        format!("countersign serve -c {} &", word(place.config)),
        format!(
            "{} send -a {} --data {}",
            as_identity("assistant"),
            word(place.listen.to_string()),
            word(draft.example.to_string())
        ),
        format!(
            "{} approvals approve -a {} TASK_ID",
            as_identity("oncall"),
            word(place.listen.to_string())
        ),
    ];
    let program = std::env::current_exe().map_err(Failure::other)?;
    let token = std::path::absolute(place.token("assistant")).map_err(Failure::other)?;
    let bridge = json!({ "command": program.to_string_lossy(), "args": ["mcp", "-a", place.listen, "--token-file", token.to_string_lossy()] });
    let done = Done {
        files: files.into_iter().map(|it| it.0).collect(),
        commands: [draft.before, own.into(), draft.after].concat(),
        chat_client: json!({ "mcpServers": { "countersign": bridge } }),
    };
    format.print(&done, |done| {
        let mut fields = Fields::default();
        fields.block(
            "Wrote",
            &done.files.iter().map(|it| it.display().to_string()).collect::<Vec<_>>().join("\n"),
        );
        fields
            .block("Next", &done.commands.join("\n"))
            .json("For a chat client's MCP settings", &done.chat_client);
        fields.field(
            "The console",
            format!(
                "http://{}/console, with the token in {}",
                place.listen,
                place.token("oncall").display()
            ),
        );
        fields
    });
    Ok(())
}

fn refuse_existing<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result {
    match paths.into_iter().find(|it| it.symlink_metadata().is_ok()) {
        Some(taken) => {
            Err(Failure::other(format!("{} exists, so nothing was written", taken.display()))
                .hint("name a config in a new folder with -c"))
        }
        None => Ok(()),
    }
}

fn create(path: &Path, text: &str, is_secret: bool) -> std::io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if is_secret { 0o600 } else { 0o666 });
    options.write(true).create_new(true).open(path)?.write_all(text.as_bytes())
}
