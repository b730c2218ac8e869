//! A webhook that keeps what it is sent.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use super::stub::serve;
use super::wait::eventually;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub status: StatusCode,
}

impl Delivery {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn says(&self, words: &str) -> bool {
        String::from_utf8_lossy(&self.body).to_lowercase().contains(words)
    }
}

#[derive(Clone)]
pub struct Webhook {
    pub url: String,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    status: Arc<Mutex<StatusCode>>,
}

impl Webhook {
    pub async fn start() -> Self {
        let mut webhook = Self {
            url: String::new(),
            deliveries: Arc::default(),
            status: Arc::new(Mutex::new(StatusCode::OK)),
        };
        let this = webhook.clone();
        let take = async move |headers: HeaderMap, body: Bytes| {
            let status = *this.status.lock();
            this.deliveries.lock().push(Delivery { headers, body, status });
            (status, [("location", "/elsewhere")])
        };
        webhook.url = serve(|_| Router::new().fallback(take)).await;
        webhook
    }

    pub fn answer_with(&self, status: StatusCode) {
        *self.status.lock() = status;
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().clone()
    }

    /// Waits until the webhook has accepted a task's completion, and returns all deliveries so far.
    pub async fn until_completed(&self) -> Vec<Delivery> {
        eventually(async || {
            self.deliveries()
                .iter()
                .any(|delivery| delivery.status.is_success() && delivery.says("completed"))
        })
        .await;
        self.deliveries()
    }
}
