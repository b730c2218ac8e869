//! An MCP server's process, which must not outlive the gate.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::http::Lost;
use super::incoming::{END_BYTES, Incoming, MAX_MESSAGE_BYTES};
use super::peer::{Link, Peer, Shared};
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
        let (lines, queue) = mpsc::unbounded_channel();
        let (last_words_sender, last_words) = watch::channel(String::new());
        let peer = Peer::new(shared.clone(), Link::Stdio(lines));
        let until_closed = peer.closed.clone();
        tokio::spawn(until_closed.run_until_cancelled_owned(write_lines(
            queue,
            stdin,
            peer.clone(),
        )));
        tokio::spawn(read_lines(stdout, peer.clone()));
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

/// Writes whole lines, even if the request that queued one has been given up meanwhile.
async fn write_lines(
    mut queue: mpsc::UnboundedReceiver<(Option<u64>, String)>,
    mut stdin: ChildStdin,
    peer: Arc<Peer>,
) {
    while let Some((id, mut line)) = queue.recv().await {
        line.push('\n');
        if let (Err(error), Some(id)) = (stdin.write_all(line.as_bytes()).await, id) {
            peer.settle(id, Err(Lost::NotSent(format!("it takes no more input: {error}"))));
        }
    }
}

/// Reads a server's messages until it exits. Of a line past the size limit, only the ends are kept.
async fn read_lines(stdout: ChildStdout, peer: Arc<Peer>) -> std::io::Result<()> {
    let _closes = peer.closed.clone().drop_guard();
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    let mut read_more = async |line: &mut Vec<u8>| {
        let read = (&mut stdout).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', line).await?;
        std::io::Result::Ok(read == MAX_MESSAGE_BYTES && !line.ends_with(b"\n"))
    };
    loop {
        let (mut line, mut is_cut) = (Vec::new(), false);
        while read_more(&mut line).await? {
            line.drain(END_BYTES..line.len() - END_BYTES);
            is_cut = true;
        }
        // A line that the server's exit has cut short may be the start of anything.
        if !line.ends_with(b"\n") && !line.ends_with(b"}") {
            return Ok(());
        }
        let message = if is_cut { Incoming::salvage(&line) } else { Incoming::read(&line) };
        if let Some(message) = message {
            peer.receive(message, None);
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
