//! Asking ClamAV's daemon.

use std::time::Duration;

use clamav_client::tokio::{Tcp, scan_buffer};

use super::Refused;

const TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK: Option<usize> = Some(64 << 10);

#[derive(Clone, Debug)]
pub(super) struct Clamd(pub String);

impl Clamd {
    /// Only the one answer that means clean lets content through.
    pub async fn scan(&self, bytes: &[u8]) -> Result<(), Refused> {
        let answer = tokio::time::timeout(TIMEOUT, self.ask(bytes))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let answer = answer
            .map_or_else(|error| error.to_string(), |it| String::from_utf8_lossy(&it).into_owned());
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

    async fn ask(&self, bytes: &[u8]) -> std::io::Result<Vec<u8>> {
        #[cfg(unix)]
        if self.0.contains('/') {
            return scan_buffer(
                bytes,
                clamav_client::tokio::Socket { socket_path: &self.0 },
                CHUNK,
            )
            .await;
        }
        scan_buffer(bytes, Tcp { host_address: &self.0 }, CHUNK).await
    }
}
