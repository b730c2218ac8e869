//! Reaching the gate's MCP endpoint, once its card has been checked.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use countersign_backend::mcp::wire;
use countersign_mcp::PATH;
use countersign_protocol::{Binding, Version};
use countersign_trust::http::{describe, secret_header};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use reqwest::{Client, Response};
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::files::read_secret;
use crate::options::Agent;

/// For how long a checked card stands, unless a request fails first.
const CARD_LIFE: Duration = Duration::from_secs(10);

pub struct Link {
    agent: Agent,
    token_file: Option<PathBuf>,
    path: String,
    /// A client, the endpoint's URL, and when the card that gave it was checked.
    checked: Mutex<Option<(Client, String, Instant)>>,
}

/// Why a message got no answer from the gate.
pub enum Trouble {
    /// Nothing was done with it.
    NotTaken(String),
    /// It may have arrived.
    Broke(String),
}

impl Link {
    /// Checks the arguments, without connecting.
    pub fn new(agent: Agent, token_file: Option<PathBuf>, server: Option<String>) -> Result<Self> {
        let is_name = |name: &String| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        if !server.iter().all(is_name) {
            return Err(Failure::usage("--server takes the NAME of an [mcp.NAME] table"));
        }
        let path = server.map_or(PATH.into(), |name| format!("{PATH}/{name}"));
        let link = Self { agent, token_file, path, checked: Mutex::default() };
        link.agent()?.anonymous().map(|_| link)
    }

    /// The token is read anew each time, so that it cannot go stale.
    fn agent(&self) -> Result<Agent> {
        let token = self.token_file.as_deref().map(|file| read_secret(file, "--token-file"));
        let token = token.transpose().map_err(Failure::usage)?;
        let Some(agent) = self.agent.for_interface(Binding::JsonRpc, Version::V1_0) else {
            return Err(Failure::usage(
                "`mcp` finds the gate through its JSON-RPC 1.0 interface; leave out --transport \
                 and --a2a-version",
            ));
        };
        Ok(agent.for_mcp(token))
    }

    async fn endpoint(&self, agent: &Agent) -> Result<(Client, String)> {
        let known = self.checked.lock().clone();
        if let Some((http, url, _)) = known.filter(|(.., at)| at.elapsed() < CARD_LIFE) {
            return Ok((http, url));
        }
        let base = agent.anonymous()?.connect().await?.interface_url();
        let url = format!("{}{}", base.trim_end_matches('/'), self.path);
        let mut http = agent.tls()?.builder().map_err(Failure::usage)?;
        if let Some(limit) = agent.timeout() {
            http = http.read_timeout(limit);
        }
        let http = http.build().map_err(|error| Failure::other(describe(error)))?;
        *self.checked.lock() = Some((http.clone(), url.clone(), Instant::now()));
        Ok((http, url))
    }

    async fn request(
        &self,
        method: Method,
        mut headers: HeaderMap,
    ) -> Result<reqwest::RequestBuilder> {
        let agent = self.agent()?;
        let (http, url) = self.endpoint(&agent).await?;
        for (name, value) in agent.headers().await? {
            let problem =
                || format!("the header {name:?} has a character that HTTP does not allow");
            headers
                .extend([secret_header(&name, &value).ok_or_else(|| Failure::usage(problem()))?]);
        }
        Ok(http.request(method, url).headers(headers).header(ACCEPT, wire::ACCEPT_BOTH))
    }

    /// Posts a message, or with none, opens the session's stream. A response is returned only if it
    /// holds MCP's own messages.
    pub async fn send(
        &self,
        message: Option<Vec<u8>>,
        headers: HeaderMap,
    ) -> Result<Response, Trouble> {
        let method = if message.is_some() { Method::POST } else { Method::GET };
        let request = self.request(method, headers).await;
        let mut request = request.map_err(|failure| Trouble::NotTaken(failure.to_string()))?;
        if let Some(message) = message {
            request = request.header(CONTENT_TYPE, "application/json").body(message);
        }
        let response = request.send().await.map_err(|error| {
            self.checked.lock().take();
            match error.is_connect() {
                true => Trouble::NotTaken(format!("cannot reach the gate: {}", describe(error))),
                false => Trouble::Broke(describe(error)),
            }
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = response.json().await.unwrap_or_default();
        let said = body["error"]["message"].as_str().map_or(status.to_string(), Into::into);
        Err(match status {
            // An error that names the request is its answer.
            _ if !body["id"].is_null() => return Ok(http::Response::new(body.to_string()).into()),
            StatusCode::UNAUTHORIZED => {
                Trouble::NotTaken(format!("the gate did not let us in, so check the token: {said}"))
            }
            _ if status.is_client_error() => Trouble::NotTaken(said),
            _ => Trouble::Broke(said),
        })
    }
}
