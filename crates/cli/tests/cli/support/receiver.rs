//! A webhook receiver that records the requests that it accepts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::routing::post;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use super::{eventually, serve};

#[derive(Clone, Default)]
pub struct Receiver {
    pub url: String,
    pub requests: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    pub is_down: Arc<AtomicBool>,
}

impl Receiver {
    pub async fn start() -> Self {
        let receiver = Self::default();
        let shared = receiver.clone();
        let record = async move |headers: HeaderMap, body: String| {
            if shared.is_down.load(Ordering::SeqCst) {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            shared.requests.lock().push((headers, body));
            StatusCode::OK
        };
        Self { url: serve(|_| Router::new().fallback(post(record))).await, ..receiver }
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests.lock().iter().map(|(_, body)| serde_json::from_str(body).unwrap()).collect()
    }

    /// Waits for an event of this type, and returns every event so far.
    pub async fn until(&self, kind: &str) -> Vec<Value> {
        eventually(kind, async || self.bodies().iter().any(|event| event["type"] == kind)).await;
        self.bodies()
    }
}
