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

/// What a gate sends to PostgreSQL in the write of a call's intent: a head, as a JSON string.
const INTENT: &[u8] = br#"\"call\":\"started\""#;

pub struct Relay {
    pub port: u16,
    line: Arc<Line>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Line {
    open: Mutex<CancellationToken>,
    is_away: AtomicBool,
    /// Told once the answer to an intent has been lost.
    trap: Mutex<Option<oneshot::Sender<()>>>,
}

impl Relay {
    /// Relays to this loopback port.
    pub async fn to(port: u16) -> Result<Self> {
        let (listener, line) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Line>::default());
        let (own_port, shared) = (listener.local_addr()?.port(), line.clone());
        let accepting = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let open = shared.open.lock().clone();
                if !shared.is_away.load(SeqCst) {
                    tokio::spawn(open.run_until_cancelled_owned(shared.clone().carry(near, port)));
                }
            }
        });
        Ok(Self { port: own_port, line, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// Cuts every open connection, wherever it is in a request or an answer.
    pub fn cut(&self) {
        std::mem::take(&mut *self.line.open.lock()).cancel();
    }

    /// Cuts every connection and takes no new one, until [`come_back`](Self::come_back).
    pub fn go_away(&self) {
        self.line.go_away();
    }

    pub fn come_back(&self) {
        self.line.trap.lock().take();
        self.line.is_away.store(false, SeqCst);
    }

    /// Lets the next intent commit, and goes away in place of its answer. Resolves at that moment.
    pub fn lose_the_answer_to_an_intent(&self) -> oneshot::Receiver<()> {
        let (trap, sprung) = oneshot::channel();
        *self.line.trap.lock() = Some(trap);
        sprung
    }
}

impl Line {
    fn go_away(&self) {
        self.is_away.store(true, SeqCst);
        std::mem::take(&mut *self.open.lock()).cancel();
    }

    async fn carry(self: Arc<Self>, mut near: TcpStream, port: u16) -> std::io::Result<()> {
        let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((mut asking, mut told), (mut answering, mut asked)) = (near.split(), far.split());
        let caught = Mutex::new(None);
        let questions = async {
            let mut bytes = vec![0; 64 << 10];
            while let read @ 1.. = asking.read(&mut bytes).await? {
                let is_intent =
                    |_: &mut _| bytes[..read].windows(INTENT.len()).any(|it| it == INTENT);
                if let Some(trap) = self.trap.lock().take_if(is_intent) {
                    *caught.lock() = Some(trap);
                }
                asked.write_all(&bytes[..read]).await?;
            }
            asked.shutdown().await
        };
        let answers = async {
            let mut bytes = vec![0; 64 << 10];
            while let read @ 1.. = answering.read(&mut bytes).await? {
                if let Some(trap) = caught.lock().take() {
                    self.go_away();
                    let _ = trap.send(());
                    break;
                }
                told.write_all(&bytes[..read]).await?;
            }
            told.shutdown().await
        };
        tokio::try_join!(questions, answers).map(drop)
    }
}
