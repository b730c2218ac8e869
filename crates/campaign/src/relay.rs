//! A TCP relay whose connections can be cut, at any moment or just as an answer is on its way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;

/// The bytes that mark a gate's write of an intent to PostgreSQL. They are part of a task's head,
/// escaped inside a JSON string.
const INTENT: &[u8] = br#"\"call\":\"started\""#;

pub struct Relay {
    pub port: u16,
    state: Arc<RelayState>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct RelayState {
    connections: Mutex<CancellationToken>,
    is_down: AtomicBool,
    /// Set while the answer to the next intent is to be dropped, and notified once it has been.
    on_answer_lost: Mutex<Option<oneshot::Sender<()>>>,
}

impl Relay {
    /// Relays to this loopback port.
    pub async fn to(port: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let own_port = listener.local_addr()?.port();
        let state = Arc::<RelayState>::default();
        let shared = state.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let connections = shared.connections.lock().clone();
                if !shared.is_down.load(SeqCst) {
                    tokio::spawn(
                        connections.run_until_cancelled_owned(shared.clone().forward(client, port)),
                    );
                }
            }
        });
        Ok(Self { port: own_port, state, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// Cuts every open connection, wherever it is in a request or an answer.
    pub fn cut(&self) {
        std::mem::take(&mut *self.state.connections.lock()).cancel();
    }

    /// Cuts every connection and takes no new one, until [`bring_up`](Self::bring_up).
    pub fn take_down(&self) {
        self.state.take_down();
    }

    pub fn bring_up(&self) {
        self.state.on_answer_lost.lock().take();
        self.state.is_down.store(false, SeqCst);
    }

    /// Lets the next intent commit, then drops its answer and acts as
    /// [`take_down`](Self::take_down) does. The receiver resolves at that moment.
    pub fn drop_next_intent_response(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        *self.state.on_answer_lost.lock() = Some(sender);
        receiver
    }
}

impl RelayState {
    fn take_down(&self) {
        self.is_down.store(true, SeqCst);
        std::mem::take(&mut *self.connections.lock()).cancel();
    }

    async fn forward(self: Arc<Self>, mut client: TcpStream, port: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let intent_in_flight = Mutex::new(None);
        let requests = async {
            let mut bytes = vec![0; 64 << 10];
            while let read @ 1.. = from_client.read(&mut bytes).await? {
                let is_intent =
                    |_: &mut _| bytes[..read].windows(INTENT.len()).any(|window| window == INTENT);
                if let Some(sender) = self.on_answer_lost.lock().take_if(is_intent) {
                    *intent_in_flight.lock() = Some(sender);
                }
                to_server.write_all(&bytes[..read]).await?;
            }
            to_server.shutdown().await
        };
        let responses = async {
            let mut bytes = vec![0; 64 << 10];
            while let read @ 1.. = from_server.read(&mut bytes).await? {
                if let Some(sender) = intent_in_flight.lock().take() {
                    self.take_down();
                    let _ = sender.send(());
                    break;
                }
                to_client.write_all(&bytes[..read]).await?;
            }
            to_client.shutdown().await
        };
        tokio::try_join!(requests, responses).map(drop)
    }
}
