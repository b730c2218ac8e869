//! One connection, and the calls that are made on it. Every answer is parsed and checked.

use a2a_pb::protojson as pb;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::{Value, json};

use crate::error::Result;
use crate::server::Server;

#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    JsonRpc,
    /// JSON-RPC at `/rpc`.
    Rpc,
    Rest,
    Grpc,
}

#[derive(Clone)]
pub struct Target {
    pub address: String,
    pub binding: Binding,
    pub token: Option<String>,
}

impl From<&Server> for Target {
    fn from(server: &Server) -> Self {
        Self { address: server.address.clone(), binding: Binding::JsonRpc, token: None }
    }
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub struct Connection {
    sender: Sender,
    target: Target,
    /// Sent with every request.
    pub headers: hyper::HeaderMap,
}

/// The server said to try again later.
#[derive(Debug)]
pub struct Shed;

impl std::fmt::Display for Shed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the server shed a request")
    }
}

impl std::error::Error for Shed {}

fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub fn message(part: Value) -> Value {
    json!({ "message": { "messageId": random_id(), "role": "ROLE_USER", "parts": [part] } })
}

pub fn rpc_body(method: &str, params: Value) -> Vec<u8> {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string().into()
}

impl Connection {
    pub async fn open(target: &Target) -> Result<Self> {
        let socket = tokio::net::TcpStream::connect(&target.address).await?;
        socket.set_nodelay(true)?;
        let sender = if target.binding == Binding::Grpc {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        };
        Ok(Self { sender, target: target.clone(), headers: Default::default() })
    }

    pub async fn post(&mut self, path: &str, body: Vec<u8>) -> Result<Response<Incoming>> {
        self.send("POST", path, body).await
    }

    pub async fn get(&mut self, path: &str) -> Result<String> {
        let body = self.send("GET", path, Vec::new()).await?.into_body().collect().await?;
        Ok(String::from_utf8(body.to_bytes().into())?)
    }

    async fn send(
        &mut self,
        method: &str,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        let Target { address, token, .. } = &self.target;
        let mut request = Request::builder().method(method).header("a2a-version", "1.0");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                let request = request
                    .uri(path)
                    .header("host", address)
                    .header("content-type", "application/json");
                sender.send_request(request.body(body.into())?).await?
            }
            Sender::Http2(sender) => {
                let request = request
                    .uri(format!("http://{address}{path}"))
                    .header("content-type", "application/grpc");
                sender.send_request(request.body(body.into())?).await?
            }
        })
    }

    pub async fn bytes(&mut self, path: &str, body: Vec<u8>) -> Result<Bytes> {
        Ok(self.post(path, body).await?.into_body().collect().await?.to_bytes())
    }

    pub async fn rpc(&mut self, method: &str, params: Value) -> Result<Value> {
        let path = if self.target.binding == Binding::Rpc { "/rpc" } else { "/" };
        let mut answer: Value =
            serde_json::from_slice(&self.bytes(path, rpc_body(method, params)).await?)?;
        match &answer["error"] {
            Value::Null => Ok(answer["result"].take()),
            error if error["data"][0]["reason"] == "UNAVAILABLE" => Err(Shed.into()),
            error => Err(format!("{method} failed: {error}").into()),
        }
    }

    /// Sends a blocking message with a random id and text, and returns its task's id.
    pub async fn echo(&mut self) -> Result<String> {
        let text = format!("hello {:016x}", fastrand::u64(..));
        let params = || message(json!({ "text": text }));
        let sent = match self.target.binding {
            Binding::JsonRpc | Binding::Rpc => self.rpc("SendMessage", params()).await?,
            Binding::Rest => serde_json::from_slice(
                &self.bytes("/rest/message:send", params().to_string().into()).await?,
            )?,
            Binding::Grpc => return self.grpc_echo(text).await,
        };
        let task = &sent["task"];
        let is_right = task["status"]["state"] == "TASK_STATE_COMPLETED"
            && task["artifacts"][0]["parts"][0]["text"] == text;
        Ok(task["id"]
            .as_str()
            .filter(|_| is_right)
            .ok_or_else(|| format!("a wrong answer: {sent}"))?
            .into())
    }

    async fn grpc_echo(&mut self, text: String) -> Result<String> {
        let parts =
            vec![pb::Part { content: Some(pb::part::Content::Text(text)), ..Default::default() }];
        let message = Some(pb::Message {
            message_id: random_id(),
            role: pb::Role::User.into(),
            parts: parts.clone(),
            ..Default::default()
        });
        let request = pb::SendMessageRequest { message, ..Default::default() }.encode_to_vec();
        let framed = [&[0][..], &(request.len() as u32).to_be_bytes(), &request].concat();
        let answer = self.bytes("/lf.a2a.v1.A2AService/SendMessage", framed).await?;
        let answer = answer.get(5..).ok_or("gRPC gave no message")?;
        let is_right = |task: &pb::Task| {
            task.status.as_ref().is_some_and(|status| status.state() == pb::TaskState::Completed)
                && task.artifacts.first().is_some_and(|artifact| artifact.parts == parts)
        };
        match pb::SendMessageResponse::decode(answer)?.payload {
            Some(pb::send_message_response::Payload::Task(task)) if is_right(&task) => Ok(task.id),
            other => Err(format!("a wrong answer: {other:?}").into()),
        }
    }
}
