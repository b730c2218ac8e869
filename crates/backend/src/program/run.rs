//! Running one program to its end, in bounded time and memory.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::output::MAX_TEXT_BYTES;
use crate::watchdog::{GRACE, Orphan, Watchdog};

/// The least of the end of stderr that is kept. It is far more than is shown, so that a secret in
/// what is shown is whole, and can be redacted.
const STDERR_BYTES: usize = 64 << 10;
/// How long output is read after the program has exited. A process that it has left running can
/// hold the pipes open for ever.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Exited {
    pub status: ExitStatus,
    /// `None` if it is past the limit.
    pub stdout: Option<Vec<u8>>,
    pub end_of_stderr: Vec<u8>,
}

pub(super) enum Unfinished {
    NotStarted(io::Error),
    /// Its whole group has been killed.
    TimedOut,
    /// It started, and the system would not say how it ended.
    Lost(io::Error),
}

pub(super) async fn run(
    mut command: Command,
    input: Option<&[u8]>,
    time_limit: Duration,
    orphan: Orphan,
) -> Result<Exited, Unfinished> {
    let input = input.map(as_file).transpose().map_err(Unfinished::NotStarted)?;
    command.stdin(input.map_or_else(Stdio::null, Stdio::from));
    let (mut child, mut watchdog) =
        Watchdog::spawn(command, orphan).map_err(Unfinished::NotStarted)?;
    let (mut stdout, mut end_of_stderr) = (Some(Vec::new()), Vec::new());
    let status = {
        let streams = futures_util::future::join(
            read(child.stdout.take(), |chunk| keep_whole(&mut stdout, chunk)),
            read(child.stderr.take(), |chunk| keep_end(&mut end_of_stderr, chunk)),
        );
        let mut streams = pin!(streams.fuse());
        let mut exit = async || loop {
            tokio::select! {
                status = child.wait() => return status,
                _ = &mut streams => {}
            }
        };
        let Ok(status) = timeout(time_limit, exit()).await else {
            watchdog.terminate();
            let _ = timeout(GRACE, exit()).await;
            return Err(Unfinished::TimedOut);
        };
        if !streams.is_terminated() {
            let _ = timeout(LINGER, streams).await;
        }
        status.map_err(Unfinished::Lost)?
    };
    watchdog.dismiss();
    Ok(Exited { status, stdout, end_of_stderr })
}

/// A file with no name that holds all of the input. Through a pipe, a program that outlived the
/// gate could get only the start of it.
fn as_file(input: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("stdin", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind().map(|()| file)
}

/// Reads to the end even what is not kept, since a program that blocked on a full pipe would be
/// stopped halfway through its change.
async fn read(pipe: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(&[u8])) {
    let (Some(mut pipe), mut chunk) = (pipe, vec![0; 64 << 10]) else { return };
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        take(&chunk[..length]);
    }
}

fn keep_whole(kept: &mut Option<Vec<u8>>, chunk: &[u8]) {
    match kept {
        Some(bytes) if bytes.len() + chunk.len() <= MAX_TEXT_BYTES => bytes.extend(chunk),
        _ => *kept = None,
    }
}

fn keep_end(kept: &mut Vec<u8>, chunk: &[u8]) {
    kept.extend(chunk);
    if kept.len() > 2 * STDERR_BYTES {
        kept.drain(..kept.len() - STDERR_BYTES);
    }
}
