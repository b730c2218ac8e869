//! A server that can be crashed and started again on the same store.

use std::net::SocketAddr;
use std::sync::Arc;

use countersign_a2a::{
    Agent, Binding, Client, ClientBuilder, Handle, Running, Server, Sqlite, Trust, Version,
};
use countersign_trust::loopback_webhooks;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::agent::{Probe, agent};
use super::wait::eventually;

pub type Interface = (Binding, Version);

pub const INTERFACES: [Interface; 4] = [
    (Binding::JsonRpc, Version::V1_0),
    (Binding::Rest, Version::V1_0),
    (Binding::Grpc, Version::V1_0),
    (Binding::JsonRpc, Version::V0_3),
];

type Setup = Box<dyn Fn(Agent, Sqlite) -> Server + Send + Sync>;

/// A server behind a TCP relay. The relay's address stays the same across restarts, and a test can
/// cut its connections.
pub struct Fixture {
    pub url: String,
    pub probe: Arc<Probe>,
    pub folder: TempDir,
    running: Option<Running>,
    setup: Setup,
    relay: Arc<Mutex<Relay>>,
}

#[derive(Default)]
struct Relay {
    target: Option<SocketAddr>,
    connections: JoinSet<()>,
}

impl Fixture {
    pub async fn new() -> Self {
        Self::with(Server::new).await
    }

    pub async fn with_webhooks() -> Self {
        Self::with(|agent, store| Server::new(agent, store).webhooks(loopback_webhooks())).await
    }

    pub async fn with(setup: impl Fn(Agent, Sqlite) -> Server + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Arc::<Mutex<Relay>>::default();
        tokio::spawn(forward(listener, relay.clone()));
        let mut fixture = Self {
            url,
            probe: Probe::new(),
            folder: TempDir::new().unwrap(),
            running: None,
            setup: Box::new(setup),
            relay,
        };
        fixture.restart().await;
        fixture
    }

    pub async fn reconfigure(
        &mut self,
        setup: impl Fn(Agent, Sqlite) -> Server + Send + Sync + 'static,
    ) {
        self.setup = Box::new(setup);
        self.restart().await;
    }

    pub fn cut_connections(&self) {
        self.relay.lock().connections.abort_all();
    }

    /// Stops the server at once, dropping every running turn. The binary's tests do the same with a
    /// real `kill -9`.
    pub fn crash(&mut self) {
        self.relay.lock().target = None;
        self.cut_connections();
        self.running = None;
    }

    pub async fn restart(&mut self) {
        self.crash();
        let mut store = None;
        eventually(async || {
            store = Sqlite::open(self.folder.path().join("tasks.db")).ok();
            store.is_some()
        })
        .await;
        let server = (self.setup)(agent(&self.probe), store.unwrap()).public_url(&self.url);
        let running = self.running.insert(server.bind("127.0.0.1:0").await.unwrap());
        self.relay.lock().target = Some(running.address());
    }

    pub fn handle(&self) -> &Handle {
        self.running.as_ref().unwrap().handle()
    }

    /// The server's own address, which bypasses the relay.
    pub fn address(&self) -> SocketAddr {
        self.running.as_ref().unwrap().address()
    }

    pub fn builder(&self, (binding, version): Interface) -> ClientBuilder {
        Client::builder(&self.url)
            .binding(binding)
            .trust(Trust::default().require_signed().versions([version]))
    }

    pub async fn client(&self, interface: Interface) -> Client {
        self.builder(interface).connect().await.unwrap()
    }

    pub async fn any_client(&self) -> Client {
        self.client(INTERFACES[0]).await
    }
}

async fn forward(listener: TcpListener, relay: Arc<Mutex<Relay>>) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let mut relay = relay.lock();
        let Some(target) = relay.target else { continue };
        relay.connections.spawn(async move {
            let Ok(mut server) = TcpStream::connect(target).await else { return };
            let _ = (caller.set_nodelay(true), server.set_nodelay(true));
            let _ = tokio::io::copy_bidirectional(&mut caller, &mut server).await;
        });
    }
}
