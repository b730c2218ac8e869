//! A TCP relay that mishandles one request: the first that has a marker in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// It arrives, and the connection breaks in place of its answer.
    CutsTheAnswer,
    /// It arrives, and no answer ever comes.
    KeepsTheAnswer,
    /// It arrives only once it is released.
    DelaysTheRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Set,
    Sprung,
    Released,
    Answered,
}

#[derive(Clone)]
pub struct Trap {
    pub port: u16,
    marker: &'static str,
    mishap: Mishap,
    is_used: Arc<AtomicBool>,
    stage: watch::Sender<Stage>,
}

impl Trap {
    /// Relays to this loopback port.
    pub async fn before(port: u16, marker: &'static str, mishap: Mishap) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let trap = Self {
            port: listener.local_addr().unwrap().port(),
            marker,
            mishap,
            is_used: Arc::default(),
            stage: watch::Sender::new(Stage::Set),
        };
        let shared = trap.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(shared.clone().relay(near, port));
            }
        });
        trap
    }

    pub async fn sprung(&self) {
        self.reach(Stage::Sprung).await;
    }

    /// Lets a delayed request arrive, and waits until the server has answered it.
    pub async fn release(&self) {
        self.stage.send_replace(Stage::Released);
        self.reach(Stage::Answered).await;
    }

    async fn reach(&self, stage: Stage) {
        let mut stages = self.stage.subscribe();
        let reached = timeout(super::PATIENCE, stages.wait_for(|now| *now >= stage)).await;
        assert!(reached.is_ok(), "the trap was never {stage:?}");
    }

    async fn relay(self, mut near: TcpStream, port: u16) -> std::io::Result<()> {
        let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
        let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let caught = loop {
            tokio::select! {
                read = near.read(&mut request) => {
                    let bytes = &request[..read?];
                    let has_marker = String::from_utf8_lossy(bytes).contains(self.marker);
                    match bytes {
                        [] => return Ok(()),
                        _ if has_marker && !self.is_used.swap(true, SeqCst) => break bytes,
                        _ => far.write_all(bytes).await?,
                    }
                }
                read = far.read(&mut answer) => match read? {
                    0 => return Ok(()),
                    length => near.write_all(&answer[..length]).await?,
                },
            }
        };
        if self.mishap == Mishap::DelaysTheRequest {
            self.stage.send_replace(Stage::Sprung);
            self.reach(Stage::Released).await;
        }
        far.write_all(caught).await?;
        assert!(far.read(&mut answer).await? > 0, "the server answers");
        self.stage.send_replace(Stage::Answered);
        if self.mishap == Mishap::KeepsTheAnswer {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}
