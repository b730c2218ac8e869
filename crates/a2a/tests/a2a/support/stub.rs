//! A stand-in for someone else's agent, which answers as a test scripts it.

use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Serves the routes that `make` builds for the URL, and returns that URL.
pub async fn serve(make: impl FnOnce(&str) -> Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, make(&url)).into_future());
    url
}

pub struct Stub {
    pub url: String,
    /// Each JSON-RPC method, or REST path, that was called.
    pub calls: Arc<Mutex<Vec<String>>>,
}

impl Stub {
    pub fn card(url: &str, binding: &str) -> Value {
        json!({
            "name": "stub",
            "description": "d",
            "version": "1",
            "capabilities": { "streaming": true },
            "supportedInterfaces": [
                { "url": url, "protocolBinding": binding, "protocolVersion": "1.0" },
            ],
        })
    }

    /// Starts an agent that responds with `answer`, which is given the JSON-RPC method or REST
    /// path, and the JSON-RPC id.
    pub async fn start(
        binding: &'static str,
        answer: impl Fn(&str, &Value) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        let calls = Arc::<Mutex<Vec<String>>>::default();
        let log = calls.clone();
        let url = serve(|url| {
            let card = Self::card(url, binding);
            Router::new().fallback(async move |request: Request| {
                let path = request.uri().path().to_owned();
                if path.contains(".well-known") {
                    return axum::Json(card).into_response();
                }
                let body: Value = serde_json::from_slice(
                    &to_bytes(request.into_body(), usize::MAX).await.unwrap(),
                )
                .unwrap_or_default();
                let called = body["method"].as_str().unwrap_or(&path);
                log.lock().push(called.into());
                answer(called, &body["id"])
            })
        });
        Self { url: url.await, calls }
    }
}
