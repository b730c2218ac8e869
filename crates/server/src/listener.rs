//! Accepting connections. `axum::serve` would wait for slow headers for ever.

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

use crate::Handle;
use crate::door::Peer;
use crate::socket::Gathering;
use crate::tls::Tls;

/// How long answers that are ready get to reach their callers when the server stops.
const LAST_WORDS: Duration = Duration::from_secs(1);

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
    closing: CancellationToken,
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
        let (shared, header_timeout) = (connections.clone(), handle.service.limits.header_timeout);
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(header_timeout).writev(true);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(header_timeout)
            .keep_alive_timeout(header_timeout);
        let site = Arc::new(Site { http, router, header_timeout, closing: shared.closing.clone() });
        let accepting = tokio::spawn(async move {
            loop {
                let (socket, from) = Listener::accept(&mut listener).await;
                let _ = socket.set_nodelay(true);
                let (site, address) = (site.clone(), from.ip());
                // Boxed, so that each kind has only the room that it needs, and has it once.
                let serve = match &tls {
                    Some(tls) => site.serve_tls(tls.acceptor(), socket, address).boxed(),
                    None => site.serve(socket, Peer { address, certificate: None }).boxed(),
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

    /// Refuses new messages with a retryable error, gives running turns up to `patience` to end, and
    /// then stops. A turn that has not ended, or was about to begin a [`once`](countersign_engine::Turn::once),
    /// resumes on another replica or at the next start.
    pub async fn shutdown(mut self, patience: Duration) {
        let engine = &self.handle.service.engine;
        let _ = timeout(patience, engine.drain()).await;
        self.accepting.abort();
        let _ = (&mut self.accepting).await;
        self.connections.closing.cancel();
        self.connections.open.close();
        let _ = timeout(LAST_WORDS, self.connections.open.wait()).await;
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

/// What all connections share.
struct Site {
    http: auto::Builder<TokioExecutor>,
    router: Router,
    header_timeout: Duration,
    closing: CancellationToken,
}

impl Site {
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
            pin!(self.http.serve_connection(TokioIo::new(Gathering(socket)), service));
        // hyper's own timeout starts only once it knows that the connection is HTTP/1.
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
