//! The stdio transport: a message on each line, in each direction.

use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::http::Lost;
use super::incoming::{END_BYTES, Incoming, MAX_MESSAGE_BYTES};
use super::peer::{Link, Peer, Shared};

/// The peer whose input and output these are.
pub(super) fn attach(
    stdin: impl AsyncWrite + Unpin + Send + 'static,
    stdout: impl AsyncRead + Unpin + Send + 'static,
    shared: &Arc<Shared>,
) -> Arc<Peer> {
    let (lines, queue) = mpsc::unbounded_channel();
    let peer = Peer::new(shared.clone(), Link::Stdio(lines));
    let writing = write_lines(queue, stdin, peer.clone());
    tokio::spawn(peer.closed.clone().run_until_cancelled_owned(writing));
    tokio::spawn(read_lines(stdout, peer.clone()));
    peer
}

/// Writes whole lines, even if the request that queued one has been given up meanwhile.
async fn write_lines(
    mut queue: mpsc::UnboundedReceiver<(Option<u64>, String)>,
    mut stdin: impl AsyncWrite + Unpin,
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
async fn read_lines(stdout: impl AsyncRead + Unpin, peer: Arc<Peer>) -> std::io::Result<()> {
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
