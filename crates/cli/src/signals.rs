//! The signals that stop a server, or have it reload.

use futures_util::Stream;

use crate::failure::{Failure, Result};

/// Resolves on Ctrl-C or SIGTERM. It listens from this call on, not from the first poll.
#[cfg(unix)]
pub fn stop() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::other)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::other)?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C.
#[cfg(not(unix))]
pub fn stop() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

/// Yields on each SIGHUP. It listens from this call on, so that a signal during startup does not
/// end the process.
#[cfg(unix)]
pub fn hangups() -> Result<impl Stream<Item = ()> + Unpin> {
    let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())
        .map_err(Failure::other)?;
    Ok(futures_util::stream::poll_fn(move |context| hangups.poll_recv(context)))
}

#[cfg(not(unix))]
pub fn hangups() -> Result<impl Stream<Item = ()> + Unpin> {
    Ok(futures_util::stream::pending())
}
