//! Starting or reaching an MCP server.

use std::ops::Deref;
use std::time::Duration;

use countersign_trust::http::root_cause;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::RunningService;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, Peer, RoleClient};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::http::ScreeningClient;
use super::process::{Pipes, Process};
use super::settings::{Server, Transport};
use crate::Info;

/// Long enough for `npx` or `uvx` to download a server on its first start.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_LOG_LINE: u64 = 16 << 10;

pub(super) struct Connection {
    peer: Peer<RoleClient>,
    service: Mutex<RunningService<RoleClient, ClientConfig>>,
    /// Unset for a server on HTTP.
    process: Mutex<Option<Process>>,
}

impl Connection {
    pub async fn close(&self) {
        let _ = self.service.lock().await.close_with_timeout(Duration::from_secs(5)).await;
        if let Some(process) = self.process.lock().await.take() {
            process.end().await;
        }
    }
}

impl Deref for Connection {
    type Target = Peer<RoleClient>;

    fn deref(&self) -> &Self::Target {
        &self.peer
    }
}

pub(super) async fn open(
    info: &Info,
    server: &Server,
    token: Option<&str>,
) -> Result<Connection, String> {
    match &server.transport {
        Transport::Stdio { command, env, folder } => {
            let (process, Pipes { stdin, stdout, stderr }) = Process::spawn(command, env, folder)?;
            let (last_line_sender, mut last_line) = watch::channel(String::new());
            tokio::spawn(log_stderr(stderr, info.clone(), last_line_sender));
            let failure = match handshake((stdout, stdin), START_TIMEOUT).await {
                Ok(connection) => {
                    return Ok(Connection { process: Some(process).into(), ..connection });
                }
                Err(failure) => failure,
            };
            // A server that exits usually says why first, so wait briefly for its stderr to close.
            let _ = timeout(Duration::from_secs(1), last_line.wait_for(|_| false)).await;
            let last = last_line.borrow();
            Err(if last.is_empty() {
                failure
            } else {
                format!("{failure}; its last words were {:?}", *last)
            })
        }
        Transport::Http { url, headers, .. } => {
            let client =
                countersign_trust::http::builder().default_headers(headers.clone()).build();
            // Sending a request again on a new session could make a call twice.
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                .reinit_on_expired_session(false)
                .max_concurrent_requests(1024);
            if let Some(token) = token {
                config = config.auth_header(token);
            }
            let transport = StreamableHttpClientTransport::with_client(
                ScreeningClient(client.map_err(countersign_trust::http::describe)?),
                config,
            );
            handshake(transport, server.timeout).await
        }
    }
}

/// Logs a server's stderr, and keeps its last line in the channel to explain a failed start.
async fn log_stderr(stderr: ChildStderr, info: Info, last_line_sender: watch::Sender<String>) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    // The last line that names an error is kept too, since Node.js prints a stack and its own
    // version after the cause of a crash.
    let mut last_error = String::new();
    while (&mut stderr)
        .take(MAX_LOG_LINE)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        let text = info.redactor.redact(String::from_utf8_lossy(&line).trim());
        if !info.handles_secrets {
            tracing::debug!(server = info.name, ?text, "the MCP server wrote to stderr");
        }
        if text.contains("Error") && !text.starts_with("at ") {
            last_error = format!("{text} … ");
            last_line_sender.send_replace(text);
        } else if !text.is_empty() {
            last_line_sender.send_replace(format!("{last_error}{text}"));
        }
        line.clear();
    }
}

async fn handshake<E, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    time_limit: Duration,
) -> Result<Connection, String>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let client = ClientConfig::new(
        Default::default(),
        Implementation::new("countersign", env!("CARGO_PKG_VERSION")),
    );
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let started = timeout(time_limit, client.serve_with_lifecycle(transport, lifecycle)).await;
    let service = started
        .map_err(|_| format!("it did not answer within {time_limit:?}"))?
        .map_err(|error| root_cause(&error))?;
    // A cached tool list would make a dead server look alive.
    service.set_response_cache_config(ClientCacheConfig::disabled()).await;
    Ok(Connection {
        peer: service.peer().clone(),
        service: Mutex::new(service),
        process: None.into(),
    })
}
