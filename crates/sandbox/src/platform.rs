//! The platform's HTTP server: its MCP endpoint, its token endpoint, and a proxy to each service.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use countersign_trust::http::builder;
use countersign_trust::random_token;
use http::StatusCode;
use http::header::ACCEPT;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::api_key::{self, ApiKey};
use crate::deploys::Deploys;
use crate::mcp;

/// The platform. Dropping it ends its releases.
pub struct Platform {
    pub deploys: Arc<Deploys>,
    pub read_only_token: String,
    pub read_write_token: String,
    /// An API key with read and write access.
    pub api_key: ApiKey,
    url: String,
    http: reqwest::Client,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Platform {
    /// Starts the platform on loopback. `program` must call
    /// [`release::serve`](crate::release::serve) when it is run as `program sandbox-release IMAGE`.
    pub async fn start(program: PathBuf) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let deploys = Arc::new(Deploys::new(program));
        let read_only_token = random_token();
        let read_write_token = random_token();
        let http = builder().build().map_err(io::Error::other)?;
        let api_key = ApiKey::random();
        let app = Router::new()
            .route("/services/{service}", get(proxy_to_service))
            .with_state((deploys.clone(), http.clone()))
            .merge(api_key.clone().routes(read_write_token.clone()))
            .merge(mcp::routes(
                deploys.clone(),
                &read_only_token,
                [&read_write_token, &api_key.bearer()],
            )?);
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future()));
        Ok(Self { deploys, read_only_token, read_write_token, api_key, url, http, _server: server })
    }

    pub fn mcp_url(&self) -> String {
        format!("{}/mcp", self.url)
    }

    /// Where the API key is exchanged for a token.
    pub fn token_url(&self) -> String {
        format!("{}{}", self.url, api_key::TOKEN_PATH)
    }

    /// Calls one of the platform's tools over HTTP with a credential, and returns MCP's result.
    pub async fn call(&self, token: &str, tool: &str, arguments: Value) -> reqwest::Result<Value> {
        let call = json!({
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": { "name": tool, "arguments": arguments },
        });
        let request = self
            .http
            .post(self.mcp_url())
            .bearer_auth(token)
            .header(ACCEPT, "application/json, text/event-stream");
        let response = request.json(&call).send().await?.error_for_status()?;
        Ok(response.json::<Value>().await?["result"].take())
    }

    /// Where a service's live release answers.
    pub fn service_url(&self, service: &str) -> String {
        format!("{}/services/{service}", self.url)
    }
}

impl Drop for Platform {
    fn drop(&mut self) {
        self.deploys.take_processes();
    }
}

async fn proxy_to_service(
    State((deploys, http)): State<(Arc<Deploys>, reqwest::Client)>,
    Path(service): Path<String>,
) -> (StatusCode, String) {
    let forward = async {
        let response = http.get(deploys.live_url(&service)?).send().await.ok()?;
        Some((response.status(), response.text().await.ok()?))
    };
    let Some((status, text)) = forward.await else {
        return (StatusCode::BAD_GATEWAY, "no release is live\n".into());
    };
    deploys.log(&service, &format!("GET / {}", status.as_u16()));
    (status, text)
}
