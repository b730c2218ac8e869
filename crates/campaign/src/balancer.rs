//! A plain load balancer. Each request goes to the next replica that is ready, and none is retried.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use http::request::Parts;
use parking_lot::Mutex;

use crate::Result;
use crate::net::{http_client, serve};

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Backend {
    pub url: Mutex<String>,
    is_ready: AtomicBool,
}

struct Balancer {
    backends: Vec<Arc<Backend>>,
    next: AtomicUsize,
    http: reqwest::Client,
}

/// Starts the balancer, and returns its URL.
pub(crate) async fn start(backends: Vec<Arc<Backend>>) -> Result<String> {
    let http = http_client()?;
    for backend in &backends {
        tokio::spawn(probe(backend.clone(), http.clone()));
    }
    let balancer = Balancer { backends, next: AtomicUsize::new(0), http };
    serve(Router::new().fallback(forward).with_state(Arc::new(balancer))).await
}

async fn probe(backend: Arc<Backend>, http: reqwest::Client) {
    loop {
        let request = http.get(format!("{}/readyz", backend.url.lock())).timeout(PROBE_TIMEOUT);
        let is_ready = request.send().await.is_ok_and(|response| response.status().is_success());
        backend.is_ready.store(is_ready, SeqCst);
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}

async fn forward(
    State(balancer): State<Arc<Balancer>>,
    head: Parts,
    body: Bytes,
) -> std::result::Result<Response, StatusCode> {
    let ready: Vec<_> =
        balancer.backends.iter().filter(|backend| backend.is_ready.load(SeqCst)).collect();
    let backend = ready
        .get(balancer.next.fetch_add(1, SeqCst) % ready.len().max(1))
        .ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    let request = balancer
        .http
        .request(head.method, format!("{}{}", backend.url.lock(), head.uri))
        .headers(head.headers)
        .body(body);
    let response = request.send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    Ok(http::Response::from(response).map(Body::new))
}
