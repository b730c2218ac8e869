//! A webhook that records what it takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::routing::post;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Clone, Default)]
pub struct Receiver {
    pub url: String,
    pub taken: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    pub is_down: Arc<AtomicBool>,
}

impl Receiver {
    pub async fn start() -> Self {
        let receiver = Self::default();
        let it = receiver.clone();
        let take = async move |headers: HeaderMap, body: String| {
            if it.is_down.load(Ordering::SeqCst) {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            it.taken.lock().push((headers, body));
            StatusCode::OK
        };
        Self { url: super::serve(|_| Router::new().fallback(post(take))).await, ..receiver }
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.taken.lock().iter().map(|(_, body)| serde_json::from_str(body).unwrap()).collect()
    }

    /// Waits for an event of this type, and returns every event so far.
    pub async fn until(&self, kind: &str) -> Vec<Value> {
        super::eventually(kind, async || self.bodies().iter().any(|it| it["type"] == kind)).await;
        self.bodies()
    }
}
