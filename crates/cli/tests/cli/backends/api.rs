//! A stand-in for an HTTP API. It records each request, and answers as the path's last step says.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::serve;

pub struct Api {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Api {
    pub async fn start() -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let seen = requests.clone();
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
            let request = json!({
                "line": format!("{method} {uri}"),
                "body": serde_json::from_str::<Value>(&body).ok(),
                "type": header("content-type"),
                "key": header("idempotency-key"),
                "authorization": header("authorization"),
            });
            seen.lock().push(request.clone());
            answer(uri.path().rsplit('/').next().unwrap(), request).await
        };
        Self { url: serve(|_| Router::new().fallback(handle)).await, requests }
    }

    /// The requests since this was last called.
    pub fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.requests.lock())
    }

    /// The backend `shop`, with the skill `act`. `more` goes in the skill's table.
    pub fn config(&self, more: &str) -> String {
        format!(
            r#"
            [http.shop]
            url = "{}/v1"
            token = {{ file = "credential" }}
            [http.shop.tools.look]
            request = "GET /things/{{name}}"
            input.name = {{ type = "string" }}
            input.page = {{ type = "integer", default = 1 }}
            [http.shop.tools.act]
            request = "POST /things/{{name}}"
            input.name = {{ type = "string" }}
            input.amount = {{ type = "number", default = 1 }}
            [skills.act]
            backend = "shop"
            tool = "act"
            {more}
            "#,
            self.url
        )
    }
}

async fn answer(step: &str, request: Value) -> Response {
    match (step, step.parse::<StatusCode>()) {
        (_, Ok(status)) => {
            (status, [("location", "/v1/things/elsewhere")], request.to_string()).into_response()
        }
        ("hangs", _) => std::future::pending().await,
        ("breaks", _) => {
            // The pause lets the head and the first part leave.
            let broken = async {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                Err(std::io::Error::other("broken"))
            };
            Body::from_stream(stream::iter([Ok("{")]).chain(stream::once(broken))).into_response()
        }
        ("floods", _) => {
            let endless = stream::repeat_with(|| std::io::Result::Ok(vec![b' '; 1 << 16]));
            Body::from_stream(endless).into_response()
        }
        _ => request.to_string().into_response(),
    }
}
