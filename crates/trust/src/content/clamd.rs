//! A client of `clamd`, ClamAV's daemon.

use std::time::Duration;

use clamav_client::tokio::{Tcp, scan_buffer};

use super::refused::Refused;

const TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: Option<usize> = Some(64 << 10);

#[derive(Clone, Debug)]
pub(super) struct Clamd(pub String);

impl Clamd {
    /// Scans the bytes, and fails closed: any reply but `stream: OK` refuses them.
    pub async fn scan(&self, bytes: &[u8]) -> Result<(), Refused> {
        let answer = tokio::time::timeout(TIMEOUT, self.send(bytes))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()));
        let answer = match answer {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => error.to_string(),
        };
        match answer.trim_end_matches(['\0', '\n']) {
            "stream: OK" => Ok(()),
            found if found.ends_with(" FOUND") => {
                tracing::warn!(?found, "clamd found malware");
                Err(Refused("holds malware".into()))
            }
            cause => {
                tracing::error!(?cause, "clamd did not scan");
                Err(Refused("could not be scanned for malware".into()))
            }
        }
    }

    async fn send(&self, bytes: &[u8]) -> std::io::Result<Vec<u8>> {
        #[cfg(unix)]
        if self.0.contains('/') {
            let socket = clamav_client::tokio::Socket { socket_path: &self.0 };
            return scan_buffer(bytes, socket, CHUNK_BYTES).await;
        }
        scan_buffer(bytes, Tcp { host_address: &self.0 }, CHUNK_BYTES).await
    }
}
