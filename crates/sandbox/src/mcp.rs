//! The platform's MCP endpoint: Streamable HTTP with no sessions, behind bearer tokens.
//!
//! It has four methods. An SDK for them would add megabytes to the binary, for the demo alone.

use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use countersign_trust::{Authenticator, Credential, Identity, RequestCredentials};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::Deploys;
use crate::tools::{TOOLS, ToolCall};

pub(crate) fn routes(
    deploys: Arc<Deploys>,
    read_only: &str,
    read_write: [&str; 2],
) -> io::Result<Router> {
    let mut tokens = Authenticator::default();
    let holders = [
        (read_only, Identity::new("read-only")),
        (read_write[0], Identity::new("read-write").with_scopes(["write"])),
        (read_write[1], Identity::new("api-key").with_scopes(["write"])),
    ];
    for (token, identity) in holders {
        tokens.insert(&Credential::Token(token.into()), identity).map_err(io::Error::other)?;
    }
    Ok(Router::new().route("/mcp", post(serve)).with_state((deploys, Arc::new(tokens))))
}

async fn serve(
    State((deploys, tokens)): State<(Arc<Deploys>, Arc<Authenticator>)>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Result<Response, StatusCode> {
    let authorization = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
    let caller = tokens
        .authenticate(RequestCredentials { authorization, ..RequestCredentials::default() })
        .await
        .map_err(|_| StatusCode::UNAUTHORIZED)?;
    let (member, answer) = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return Ok(StatusCode::ACCEPTED.into_response()),
        "initialize" => ("result", greeting()),
        "ping" => ("result", json!({})),
        "tools/list" => ("result", json!({ "tools": TOOLS.map(definition) })),
        "tools/call" => ("result", call(&deploys, &request["params"], caller.has_scope("write"))),
        _ => ("error", json!({ "code": -32601, "message": "there is no such method" })),
    };
    Ok(Json(json!({ "jsonrpc": "2.0", "id": request["id"], member: answer })).into_response())
}

fn greeting() -> Value {
    json!({
        "protocolVersion": "2025-11-25",
        "capabilities": { "tools": {} },
        "serverInfo": { "name": "sandbox", "version": env!("CARGO_PKG_VERSION") },
    })
}

fn definition((name, description, required): (&str, &str, &[&str])) -> Value {
    let properties: Value =
        required.iter().map(|&argument| (argument, json!({ "type": "string" }))).collect();
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    json!({ "name": name, "description": description, "inputSchema": schema })
}

fn call(deploys: &Arc<Deploys>, params: &Value, may_write: bool) -> Value {
    let call = ToolCall { deploys, arguments: params["arguments"].clone() };
    let answer = call.run(params["name"].as_str().unwrap_or_default(), may_write);
    let (Ok(text) | Err(text)) = &answer;
    json!({ "content": [{ "type": "text", "text": text }], "isError": answer.is_err() })
}
