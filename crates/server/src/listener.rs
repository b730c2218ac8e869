//! Accepting connections. This replaces `axum::serve`, which has no timeout for slow headers.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use countersign_trust::tls::ClientCertificate;
use futures_util::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use crate::admission::Peer;
use crate::handle::Handle;
use crate::socket::NonVectored;
use crate::tls::Tls;

/// How long finished responses have to reach their callers when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// A server that is listening. Dropping it stops the server at once, as a crash would; the next
/// start resumes its tasks.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct Running {
    handle: Handle,
    address: SocketAddr,
    accepting: JoinHandle<()>,
    connections: Connections,
    _kill: DropGuard,
}

#[derive(Clone, Debug, Default)]
struct Connections {
    open: TaskTracker,
    /// Asks each connection to close once its requests have finished.
    closing: CancellationToken,
    /// Drops each connection at once.
    killed: CancellationToken,
}

impl Running {
    pub(crate) fn start(
        mut listener: TcpListener,
        address: SocketAddr,
        tls: Option<Arc<Tls>>,
        handle: Handle,
        router: Router,
    ) -> Self {
        let connections = Connections::default();
        let shared = connections.clone();
        let header_timeout = handle.service.limits.header_timeout;
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(header_timeout).writev(true);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(header_timeout)
            .keep_alive_timeout(header_timeout);
        let closing = shared.closing.clone();
        let server = Arc::new(HttpServer { http, router, header_timeout, closing });
        let accepting = tokio::spawn(async move {
            loop {
                let (socket, from) = Listener::accept(&mut listener).await;
                let _ = socket.set_nodelay(true);
                let server = server.clone();
                let address = from.ip();
                // Boxing sizes each future for its own kind of connection, TLS or plain, and keeps
                // the wrappers around it from holding further copies.
                let serve = match &tls {
                    Some(tls) => server.serve_tls(tls.acceptor(), socket, address).boxed(),
                    None => server.serve(socket, Peer { address, certificate: None }).boxed(),
                };
                shared.open.spawn(shared.killed.clone().run_until_cancelled_owned(serve));
            }
        });
        tracing::info!(%address, url = handle.url(), "listening");
        Self {
            handle,
            address,
            accepting,
            _kill: connections.killed.clone().drop_guard(),
            connections,
        }
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The agent's base URL.
    pub fn url(&self) -> &str {
        self.handle.url()
    }

    /// The handle for signals and keys.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Refuses new messages with a retryable error, gives running turns up to `patience` to end,
    /// and then stops. A turn that has not ended, or was about to begin a
    /// [`once`](countersign_engine::Turn::once), resumes on another replica or at the next start.
    pub async fn shutdown(mut self, patience: Duration) {
        let engine = &self.handle.service.engine;
        let _ = timeout(patience, engine.drain()).await;
        self.accepting.abort();
        let _ = (&mut self.accepting).await;
        self.connections.closing.cancel();
        self.connections.open.close();
        let _ = timeout(SHUTDOWN_GRACE, self.connections.open.wait()).await;
        self.connections.killed.cancel();
        self.connections.open.wait().await;
        engine.halt();
        engine.leave().await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.accepting.abort();
        self.handle.service.engine.halt();
    }
}

/// The router and HTTP settings that all connections share.
struct HttpServer {
    http: auto::Builder<TokioExecutor>,
    router: Router,
    header_timeout: Duration,
    closing: CancellationToken,
}

impl HttpServer {
    async fn serve_tls(self: Arc<Self>, tls: TlsAcceptor, socket: TcpStream, address: IpAddr) {
        if let Ok(Ok(secured)) = timeout(self.header_timeout, tls.accept(socket)).await {
            let certificate = ClientCertificate::of(secured.get_ref().1).map(Arc::new);
            self.serve(secured, Peer { address, certificate }).await;
        }
    }

    async fn serve(
        self: Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) {
        let is_silent = AtomicBool::new(true);
        let service =
            hyper::service::service_fn(|mut request: http::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(peer.clone());
                is_silent.store(false, Relaxed);
                self.router.clone().oneshot(request)
            });
        let mut connection =
            pin!(self.http.serve_connection(TokioIo::new(NonVectored(socket)), service));
        // Close a connection that sends no request in time. hyper's own header timeout starts only
        // once it knows that the connection is HTTP/1.
        let silent = sleep(self.header_timeout).map(|()| is_silent.load(Relaxed));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            true = silent => return,
            () = self.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
