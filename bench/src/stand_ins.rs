//! Stand-ins, in this process, for the servers that ours depend on.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::error::Result;

async fn serve(routes: impl FnOnce(&str) -> Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, routes(&address)).into_future());
    Ok(address)
}

/// An identity provider's URL, and one of its tokens.
pub async fn provider() -> Result<(String, String)> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let [x, y] =
        [1..33, 33..65].map(|half| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key_raw()[half]));
    let address = serve(|address| {
        let discovery_and_keys = json!({
            "issuer": format!("http://{address}"),
            "jwks_uri": format!("http://{address}/keys"),
            "keys": [{ "kty": "EC", "crv": "P-256", "x": x, "y": y }],
        });
        Router::new().fallback(get(async || Json(discovery_and_keys)))
    });
    let issuer = format!("http://{}", address.await?);
    let claims = json!({
        "iss": issuer,
        "aud": "bench",
        "sub": "caller",
        "exp": jsonwebtoken::get_current_timestamp() + 3600,
    });
    let key = EncodingKey::from_ec_der(&key.serialize_der());
    Ok((issuer, jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key)?))
}

/// How many calls the servers of [`tools`] have had.
pub static CALLS: AtomicUsize = AtomicUsize::new(0);

/// The address of an MCP server whose one tool, `act`, does nothing.
pub async fn tools() -> Result<String> {
    let answer = async |Json(request): Json<Value>| {
        CALLS.fetch_add(usize::from(request["method"] == "tools/call"), Ordering::Relaxed);
        let (member, answer) = match request["method"].as_str().unwrap_or_default() {
            _ if request["id"].is_null() => return Err(hyper::StatusCode::ACCEPTED),
            "initialize" => (
                "result",
                json!({
                    "protocolVersion": "2025-06-18",
                    "capabilities": { "tools": {} },
                    "serverInfo": { "name": "idle", "version": "1" },
                }),
            ),
            "tools/list" => (
                "result",
                json!({ "tools": [{ "name": "act", "inputSchema": { "type": "object" } }] }),
            ),
            "tools/call" => ("result", json!({ "content": [{ "type": "text", "text": "done" }] })),
            _ => ("error", json!({ "code": -32601, "message": "there is no such method" })),
        };
        Ok(Json(json!({ "jsonrpc": "2.0", "id": request["id"], member: answer })))
    };
    serve(|_| Router::new().route("/", post(answer))).await
}
