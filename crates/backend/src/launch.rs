//! How the gate starts another program, whether that is a tool or an MCP server.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

/// The only variables that a program inherits. The rest of the gate's environment is withheld,
/// since it holds callers' tokens.
const INHERITED: &str = "PATH HOME USER LOGNAME LANG TZ TMPDIR SSL_CERT_FILE SSL_CERT_DIR \
    NODE_EXTRA_CA_CERTS HTTPS_PROXY https_proxy NO_PROXY no_proxy SYSTEMROOT PATHEXT USERPROFILE \
    APPDATA LOCALAPPDATA TEMP";
/// As much of a script as Linux reads for its interpreter.
const FIRST_LINE_BYTES: u64 = 256;

/// What a program is given, beside its command line.
pub struct Environment {
    pub variables: BTreeMap<String, SecretString>,
    /// It runs there, and a relative path to it starts there.
    pub folder: PathBuf,
}

impl Environment {
    pub(crate) fn command(&self, program: &str, arguments: &[String]) -> Command {
        let is_path = Path::new(program).components().count() > 1;
        let path = if is_path { self.folder.join(program) } else { program.into() };
        let inherited =
            INHERITED.split_whitespace().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(path);
        command.args(arguments).current_dir(&self.folder).env_clear().envs(inherited);
        command.envs(self.variables.iter().map(|(name, value)| (name, value.expose_secret())));
        command
    }

    /// Says why [`command`](Self::command) could not start this program, if its file shows why.
    pub(crate) fn check(&self, program: &str) -> Result<(), String> {
        let own = self.variables.get("PATH").map(|path| OsString::from(path.expose_secret()));
        let found =
            which::which_in(program, own.or_else(|| std::env::var_os("PATH")), &self.folder);
        let absent =
            |_| format!("there is no executable file for {program:?}; it may need `chmod +x`");
        let file = found.map_err(absent)?;
        let mut start = Vec::new();
        let _ =
            File::open(file).and_then(|file| file.take(FIRST_LINE_BYTES).read_to_end(&mut start));
        // The system reports these as a missing file, or as a file of the wrong format.
        match start.split(|byte| *byte == b'\n').next().unwrap_or_default() {
            [0xef, 0xbb, 0xbf, b'#', b'!', ..] => {
                Err(format!("{program:?} has a byte-order mark before its `#!`; save it with none"))
            }
            [b'#', b'!', .., b'\r'] => {
                Err(format!("{program:?} has CRLF line endings; save it with LF"))
            }
            _ => Ok(()),
        }
    }
}
