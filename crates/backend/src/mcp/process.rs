//! An MCP server's process, which must not outlive the gate.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::screen::{MAX_MESSAGE_BYTES, screen};
use crate::watchdog::Watchdog;

/// The only variables that a server inherits. The rest of the gate's environment is withheld, since
/// it holds callers' tokens.
const INHERITED: &str = "PATH HOME USER LOGNAME LANG TZ TMPDIR SSL_CERT_FILE SSL_CERT_DIR \
    NODE_EXTRA_CA_CERTS HTTPS_PROXY https_proxy NO_PROXY no_proxy SYSTEMROOT PATHEXT USERPROFILE \
    APPDATA LOCALAPPDATA TEMP";
/// How long a server gets to exit once its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// Dropping it kills the server, and all that the server has started.
pub(super) struct Process {
    child: Child,
    watchdog: Watchdog,
}

pub(super) struct Pipes {
    pub stdin: ChildStdin,
    /// Its messages, screened.
    pub stdout: DuplexStream,
    pub stderr: ChildStderr,
}

impl Process {
    pub fn spawn(
        command: &[String],
        env: &BTreeMap<String, SecretString>,
        folder: &Path,
    ) -> Result<(Self, Pipes), String> {
        let (program, arguments) = command.split_first().ok_or("the command is empty")?;
        let is_path = Path::new(program).components().count() > 1;
        let mut server = Command::new(if is_path { folder.join(program) } else { program.into() });
        server.args(arguments).current_dir(folder).env_clear();
        server.envs(
            INHERITED.split_whitespace().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        server.envs(env.iter().map(|(name, value)| (name, value.expose_secret())));
        server
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let watchdog = Watchdog::over(&mut server)
            .map_err(|error| format!("cannot start a watchdog for {program:?}: {error}"))?;
        let mut child =
            server.spawn().map_err(|error| format!("cannot start {program:?}: {error}"))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(format!("{program:?} has no pipes"));
        };
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        tokio::spawn(screen_lines(stdout, ours));
        Ok((Self { child, watchdog }, Pipes { stdin, stdout: theirs, stderr }))
    }

    /// Call this once the server's input is closed, which is how MCP asks it to exit.
    pub async fn end(mut self) {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            self.watchdog.terminate();
            let _ = timeout(GRACE, self.child.wait()).await;
        }
    }
}

/// Screens each line of a server's output. A line past the size limit is passed on unchanged: rmcp
/// discards it unparsed, and fails its call.
async fn screen_lines(stdout: ChildStdout, mut screened: DuplexStream) -> std::io::Result<()> {
    let mut stdout = BufReader::new(stdout);
    let mut is_mid_line = false;
    loop {
        let mut line = Vec::new();
        let limit = MAX_MESSAGE_BYTES as u64 + 1;
        if (&mut stdout).take(limit).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let was_mid_line = std::mem::replace(&mut is_mid_line, !line.ends_with(b"\n"));
        if was_mid_line || is_mid_line {
            screened.write_all(&line).await?;
        } else if let Some(message) = String::from_utf8(line).ok().and_then(screen) {
            screened.write_all(message.trim_end().as_bytes()).await?;
            screened.write_all(b"\n").await?;
        }
    }
}
