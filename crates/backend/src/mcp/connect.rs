//! Starting or reaching an MCP server, and finding out which revision it speaks.
//!
//! The gate first probes with `server/discover`, which only the stateless revision has. An older
//! server should answer that with an error, but some ignore it and some exit. All then get
//! `initialize`.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use countersign_trust::http::{builder, describe};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use super::connection::{Connection, Greeting, capabilities, request};
use super::http::{HttpLink, Lost};
use super::incoming::RpcAnswer;
use super::peer::{Link, Peer, Shared};
use super::process::Process;
use super::settings::Transport;
use super::{stdio, wire};
use crate::http::Endpoint;
use crate::output::parse;

/// Long enough for `npx` or `uvx` to download a server on its first start.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a server on stdio may leave the probe unanswered before it gets `initialize` too.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Connector {
    pub shared: Arc<Shared>,
    pub transport: Transport,
    /// Whether the server has ignored the probe, or exited at it. It is then sent no method that it
    /// has not declared.
    pub is_brittle: AtomicBool,
}

enum Failure {
    Lost(Lost),
    Answered(String),
}

impl Connector {
    /// The error is redacted.
    pub async fn open(&self, token: Option<Arc<str>>) -> Result<Connection, String> {
        match &self.transport {
            Transport::Stdio { command, environment } => {
                let mut probes = !self.is_brittle.load(SeqCst);
                loop {
                    let spawned = Process::spawn(command, environment, &self.shared);
                    let (process, peer) = spawned.map_err(|cause| self.redact(&cause))?;
                    let closes = peer.closed.clone().drop_guard();
                    let greeted = timeout(START_TIMEOUT, self.greet_on_stdio(&peer, probes)).await;
                    match greeted.unwrap_or(Err(Failure::Lost(Lost::TimedOut))) {
                        Ok(greeting) => {
                            closes.disarm();
                            return Ok(Connection::new(peer, greeting, Some(process), None));
                        }
                        Err(Failure::Lost(Lost::Broke(_) | Lost::NotSent(_))) if probes => {
                            probes = false;
                        }
                        Err(failure) => {
                            self.is_brittle.store(false, SeqCst);
                            let cause = self.describe(failure, START_TIMEOUT);
                            return Err(process.explain(cause).await);
                        }
                    }
                }
            }
            Transport::Http(endpoint) => self.open_http(endpoint, token).await,
            Transport::InProcess(connect) => {
                let (stdout, stdin) = tokio::io::split(connect());
                let peer = stdio::attach(stdin, stdout, &self.shared);
                let (closes, limit) = (peer.closed.clone().drop_guard(), self.shared.info.timeout);
                let greeted = timeout(limit, initialize(&peer)).await;
                let greeted = greeted.unwrap_or(Err(Failure::Lost(Lost::TimedOut)));
                let greeting = greeted.map_err(|failure| self.describe(failure, limit))?;
                closes.disarm();
                Ok(Connection::new(peer, greeting, None, None))
            }
        }
    }

    async fn greet_on_stdio(&self, peer: &Arc<Peer>, probes: bool) -> Result<Greeting, Failure> {
        if !probes {
            return initialize(peer).await.inspect(|_| self.is_brittle.store(true, SeqCst));
        }
        let mut probe = pin!(discover(peer));
        match timeout(PROBE_PATIENCE, &mut probe).await {
            Ok(Err(Failure::Answered(_))) => return initialize(peer).await,
            Ok(probed) => return probed,
            Err(_) => {}
        }
        // It may only be slow to start, and then it answers both.
        match initialize(peer).await {
            Err(refusal @ Failure::Answered(_)) => {
                timeout(PROBE_PATIENCE, probe).await.ok().and_then(Result::ok).ok_or(refusal)
            }
            greeted => {
                greeted.inspect(|_| self.is_brittle.store(probe.now_or_never().is_none(), SeqCst))
            }
        }
    }

    async fn open_http(
        &self,
        endpoint: &Endpoint,
        token: Option<Arc<str>>,
    ) -> Result<Connection, String> {
        let (url, headers) = (&endpoint.url, endpoint.headers_with(token.as_deref()));
        let link = HttpLink::new(builder().build().map_err(describe)?, url.clone(), headers);
        let peer = Peer::new(self.shared.clone(), Link::Http(link));
        let Link::Http(link) = &peer.link else { unreachable!("it was made with this link") };
        let time_limit = self.shared.info.timeout;
        link.set_version(wire::STATELESS);
        if let Ok(Ok(greeting)) = timeout(time_limit / 2, discover(&peer)).await {
            return Ok(Connection::new(peer, greeting, None, token));
        }
        link.reset();
        let failure = match timeout(time_limit, initialize(&peer)).await {
            Ok(Ok(greeting)) => return Ok(Connection::new(peer, greeting, None, token)),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::Lost(Lost::TimedOut),
        };
        Err(match failure {
            Failure::Lost(Lost::Redirected { adds_slash: true }) => format!(
                "it redirects to the same path with a slash at its end, and the gate follows no \
                 redirect; use {}",
                shown(url, &format!("{}/", url.path())).unwrap_or("that URL".into())
            ),
            Failure::Lost(Lost::Refused(_) | Lost::Broke(_))
                if timeout(PROBE_PATIENCE, link.is_old_transport()).await == Ok(true) =>
            {
                let folder =
                    url.path().trim_end_matches('/').rsplit_once('/').unwrap_or_default().0;
                format!(
                    "it speaks only the old HTTP+SSE transport at this URL; use the server's \
                     Streamable HTTP URL, which is usually {}",
                    shown(url, &format!("{folder}/mcp")).unwrap_or("at /mcp".into())
                )
            }
            failure => self.describe(failure, time_limit),
        })
    }

    fn describe(&self, failure: Failure, time_limit: Duration) -> String {
        self.redact(&match failure {
            Failure::Lost(lost) => lost.describe(time_limit),
            Failure::Answered(cause) => cause,
        })
    }

    pub fn redact(&self, cause: &str) -> String {
        self.shared.info.redactor.redact(cause)
    }
}

/// The URL with another path, unless any of it could be a key. Some servers have one in their path
/// or their query.
fn shown(url: &Url, path: &str) -> Option<String> {
    let is_word = |step: &str| {
        step.len() <= 3 || step.len() <= 12 && step.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let is_harmless = url.query().is_none() && path.split('/').all(is_word);
    is_harmless.then(|| format!("{}{path}", url.origin().ascii_serialization()))
}

fn result_of(answer: Result<RpcAnswer, Lost>) -> Result<Value, Failure> {
    let result = match answer.map_err(Failure::Lost)? {
        RpcAnswer::Result(result) => parse(&result).filter(Value::is_object),
        RpcAnswer::Error(error) => return Err(Failure::Answered(error.message)),
        RpcAnswer::Unreadable => None,
    };
    result.ok_or_else(|| Failure::Answered("its greeting cannot be read".into()))
}

async fn discover(peer: &Arc<Peer>) -> Result<Greeting, Failure> {
    let mut result = result_of(request(peer, true, "server/discover", json!({})).await)?;
    let versions = result["supportedVersions"].as_array();
    if !versions.is_some_and(|versions| versions.contains(&wire::STATELESS.into())) {
        return Err(Failure::Answered("it has no revision of MCP that the gate speaks".into()));
    }
    let server_info = result["_meta"][wire::SERVER_INFO].clone();
    Ok(Greeting::new(true, server_info, &mut result))
}

async fn initialize(peer: &Arc<Peer>) -> Result<Greeting, Failure> {
    let params = json!({
        "protocolVersion": wire::LAST_WITH_HANDSHAKE,
        "capabilities": capabilities(peer.shared.relay.unwrap_or_default()),
        "clientInfo": wire::implementation(),
    });
    let mut result = result_of(request(peer, false, "initialize", params).await)?;
    if let Link::Http(link) = &peer.link {
        link.set_version(result["protocolVersion"].as_str().unwrap_or(wire::LAST_WITH_HANDSHAKE));
    }
    peer.tell(wire::notification("notifications/initialized", &json!({}))).await;
    Ok(Greeting::new(false, result["serverInfo"].take(), &mut result))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_only_if_no_part_of_it_could_be_a_key() {
        for (url, expected) in [
            ("https://ann:pw@tools.example/v1/mcp", Some("https://tools.example/v1/mcp")),
            ("https://tools.example/mcp?key=1", None),
            ("https://tools.example/s/aB3dE9xQ/mcp", None),
        ] {
            let url: Url = url.parse().unwrap();
            assert_eq!(shown(&url, url.path()).as_deref(), expected);
        }
    }
}
