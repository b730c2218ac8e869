//! An MCP server's process, which must not outlive the gate.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr};
use tokio::sync::watch;
use tokio::time::timeout;

use super::peer::{Peer, Shared};
use super::stdio;
use crate::watchdog::{GRACE, Orphan, Watchdog};
use crate::{Environment, Info};

const MAX_LOG_LINE: u64 = 16 << 10;

/// Dropping it kills the server, and all that the server has started.
pub(super) struct Process {
    child: Child,
    watchdog: Watchdog,
    /// The last that it wrote to stderr.
    last_words: watch::Receiver<String>,
}

impl Process {
    pub fn spawn(
        command: &[String],
        environment: &Environment,
        shared: &Arc<Shared>,
    ) -> Result<(Self, Arc<Peer>), String> {
        let (program, arguments) = command.split_first().ok_or("the command is empty")?;
        let mut server = environment.command(program, arguments);
        server.stdin(Stdio::piped());
        let (mut child, watchdog) = Watchdog::spawn(server, Orphan::Dies)
            .map_err(|error| format!("cannot start {program:?}: {error}"))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(format!("{program:?} has no pipes"));
        };
        let (last_words_sender, last_words) = watch::channel(String::new());
        let peer = stdio::attach(stdin, stdout, shared);
        tokio::spawn(log_stderr(stderr, shared.info.clone(), last_words_sender));
        Ok((Self { child, watchdog, last_words }, peer))
    }

    /// Adds to the cause of a failed start what the server said of it.
    pub async fn explain(mut self, failure: String) -> String {
        // A server that exits usually says why first, so wait briefly for its stderr to close.
        let _ = timeout(Duration::from_secs(1), self.last_words.wait_for(|_| false)).await;
        match self.last_words.borrow().as_str() {
            "" => failure,
            last => format!("{failure}; its last words were {last:?}"),
        }
    }

    /// Call this once the server's input is closed, which is how MCP asks it to exit.
    pub async fn end(mut self) {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            self.watchdog.terminate();
            let _ = timeout(GRACE, self.child.wait()).await;
        }
    }
}

/// Logs a server's stderr, and keeps its last line in the channel to explain a failed start.
async fn log_stderr(stderr: ChildStderr, info: Info, last_line_sender: watch::Sender<String>) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    // The last line that names an error is kept too, since Node.js prints a stack and its own
    // version after the cause of a crash.
    let mut last_error = String::new();
    while (&mut stderr)
        .take(MAX_LOG_LINE)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        let text = info.redactor.redact(String::from_utf8_lossy(&line).trim());
        if !info.handles_secrets {
            tracing::debug!(server = info.name, ?text, "the MCP server wrote to stderr");
        }
        if text.contains("Error") && !text.starts_with("at ") {
            last_error = format!("{text} … ");
            last_line_sender.send_replace(text);
        } else if !text.is_empty() {
            last_line_sender.send_replace(format!("{last_error}{text}"));
        }
        line.clear();
    }
}
