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

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Backend {
    pub url: Mutex<String>,
    is_ready: AtomicBool,
}

struct Balancer {
    backends: Vec<Arc<Backend>>,
    turn: AtomicUsize,
    http: reqwest::Client,
}

/// Returns its URL.
pub(crate) async fn start(backends: Vec<Arc<Backend>>) -> Result<String> {
    let http = crate::http()?;
    for backend in &backends {
        tokio::spawn(probe(backend.clone(), http.clone()));
    }
    crate::serve(Router::new().fallback(forward).with_state(Arc::new(Balancer {
        backends,
        turn: AtomicUsize::new(0),
        http,
    })))
    .await
}

async fn probe(backend: Arc<Backend>, http: reqwest::Client) {
    loop {
        let request = http.get(format!("{}/readyz", backend.url.lock())).timeout(PROBE_TIMEOUT);
        backend
            .is_ready
            .store(request.send().await.is_ok_and(|it| it.status().is_success()), SeqCst);
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}

async fn forward(
    State(balancer): State<Arc<Balancer>>,
    head: Parts,
    body: Bytes,
) -> std::result::Result<Response, StatusCode> {
    let ready: Vec<_> = balancer.backends.iter().filter(|it| it.is_ready.load(SeqCst)).collect();
    let backend = ready
        .get(balancer.turn.fetch_add(1, SeqCst) % ready.len().max(1))
        .ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    let request = balancer
        .http
        .request(head.method, format!("{}{}", backend.url.lock(), head.uri))
        .headers(head.headers)
        .body(body);
    Ok(http::Response::from(request.send().await.map_err(|_| StatusCode::BAD_GATEWAY)?)
        .map(Body::new))
}
