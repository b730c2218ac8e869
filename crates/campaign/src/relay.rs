//! A TCP relay whose connections can be cut.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;

pub struct Relay {
    pub port: u16,
    open: Arc<Mutex<CancellationToken>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Relay {
    /// Relays to this loopback port.
    pub async fn to(port: u16) -> Result<Self> {
        let (listener, open) = (
            TcpListener::bind("127.0.0.1:0").await?,
            Arc::new(Mutex::new(CancellationToken::new())),
        );
        let (own_port, shared) = (listener.local_addr()?.port(), open.clone());
        let accepting = tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                tokio::spawn(shared.lock().clone().run_until_cancelled_owned(async move {
                    let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                }));
            }
        });
        Ok(Self { port: own_port, open, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// Cuts every open connection, wherever it is in a request or an answer.
    pub fn cut(&self) {
        std::mem::take(&mut *self.open.lock()).cancel();
    }
}
