//! Ports, servers and clients on loopback.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::Router;
use axum::serve::ListenerExt;
use countersign_trust::http::builder;
use tokio::net::TcpListener;

use crate::Result;

/// A free port, for a server that must restart on the same one. It is below the ephemeral range, so
/// no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 10_000
            + ((std::process::id() % 100 * 200 + TAKEN.fetch_add(1, SeqCst)) % 20_000) as u16;
        if std::net::TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Serves `routes` in the background, and returns their URL.
pub(crate) async fn serve(routes: Router) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

pub(crate) fn http_client() -> Result<reqwest::Client> {
    Ok(builder().tls_certs_only([]).build()?)
}
