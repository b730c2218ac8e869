//! A TCP proxy that injects a fault into the first request that contains a marker.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

use super::TIMEOUT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The server gets the request, and the connection closes instead of returning the response.
    DropsConnection,
    /// The server gets the request, and the response never comes.
    WithholdsResponse,
    /// The server gets the request only after [`FaultyProxy::release`].
    DelaysRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Waiting,
    Caught,
    Released,
    Answered,
}

#[derive(Clone)]
pub struct FaultyProxy {
    pub port: u16,
    marker: &'static str,
    fault: Fault,
    is_used: Arc<AtomicBool>,
    stage: watch::Sender<Stage>,
}

impl FaultyProxy {
    /// Starts a proxy to this loopback port.
    pub async fn start(port: u16, marker: &'static str, fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            marker,
            fault,
            is_used: Arc::default(),
            stage: watch::Sender::new(Stage::Waiting),
        };
        let shared = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().relay(client, port));
            }
        });
        proxy
    }

    pub async fn wait_for_request(&self) {
        self.wait_for_stage(Stage::Caught).await;
    }

    /// Lets a delayed request arrive, and waits until the server has answered it.
    pub async fn release(&self) {
        self.stage.send_replace(Stage::Released);
        self.wait_for_stage(Stage::Answered).await;
    }

    async fn wait_for_stage(&self, stage: Stage) {
        let mut stages = self.stage.subscribe();
        let reached = timeout(TIMEOUT, stages.wait_for(|now| *now >= stage)).await;
        assert!(reached.is_ok(), "the request was never {stage:?}");
    }

    async fn relay(self, mut client: TcpStream, port: u16) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let caught = loop {
            tokio::select! {
                read = client.read(&mut request) => {
                    let bytes = &request[..read?];
                    let has_marker = String::from_utf8_lossy(bytes).contains(self.marker);
                    match bytes {
                        [] => return Ok(()),
                        _ if has_marker && !self.is_used.swap(true, SeqCst) => break bytes,
                        _ => server.write_all(bytes).await?,
                    }
                }
                read = server.read(&mut answer) => match read? {
                    0 => return Ok(()),
                    length => client.write_all(&answer[..length]).await?,
                },
            }
        };
        if self.fault == Fault::DelaysRequest {
            self.stage.send_replace(Stage::Caught);
            self.wait_for_stage(Stage::Released).await;
        }
        server.write_all(caught).await?;
        assert!(server.read(&mut answer).await? > 0, "the server answers");
        self.stage.send_replace(Stage::Answered);
        if self.fault == Fault::WithholdsResponse {
            pending::<()>().await;
        }
        Ok(())
    }
}
