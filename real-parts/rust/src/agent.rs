use std::sync::Arc;

use a2a::*;
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use tokio::net::TcpListener;

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

struct Peer;

fn status((task_id, context_id): (String, String), state: TaskState) -> StreamResponse {
    let status = TaskStatus { state, message: None, timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}

fn play(ids: (String, String), message: Option<Message>) -> Events {
    let text = message.as_ref().and_then(Message::text).unwrap_or_default().to_owned();
    let artifact = json!({ "artifactId": "echo", "parts": [{ "text": text }] });
    let echo =
        json!({ "artifactUpdate": { "taskId": ids.0, "contextId": ids.1, "artifact": artifact } });
    let mut events = vec![status(ids.clone(), TaskState::Working)];
    match &*text {
        "hang" => return stream::iter(events).map(Ok).chain(stream::pending()).boxed(),
        "ask" => events.push(status(ids, TaskState::InputRequired)),
        _ => events.extend([
            serde_json::from_value(echo).expect("an event"),
            status(ids, TaskState::Completed),
        ]),
    }
    stream::iter(events).map(Ok).boxed()
}

macro_rules! handler {
    ($server:ident) => {{
        use $server::*;
        let config = HttpPushSenderConfig { validate_urls: false, ..Default::default() };
        let handler = DefaultRequestHandler::new(Peer, InMemoryTaskStore::new());
        Arc::new(handler.with_push_notifications(
            InMemoryPushConfigStore::new(),
            HttpPushSender::new(Some(config)),
        ))
    }};
    (impl $server:ident) => {
        impl $server::AgentExecutor for Peer {
            fn execute(&self, context: $server::ExecutorContext) -> Events {
                play(context.task_info(), context.message)
            }

            fn cancel(&self, context: $server::ExecutorContext) -> Events {
                stream::iter([Ok(status(context.task_info(), TaskState::Canceled))]).boxed()
            }
        }
    };
}

handler!(impl a2a_server);
handler!(impl a2a_grpc_server);

pub async fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let grpc = tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let url = format!("http://{}", listener.local_addr()?);
    let interfaces = [
        ("JSONRPC", format!("{url}/rpc")),
        ("HTTP+JSON", format!("{url}/rest")),
        ("GRPC", grpc.local_addr()?.to_string()),
    ];
    let interfaces = interfaces.map(|(binding, url)| {
        json!({
            "url": url,
            "protocolBinding": binding,
            "protocolVersion": "1.0",
        })
    });
    let card = serde_json::from_value(json!({
        "name": "peer", "description": "A peer", "version": "1", "skills": [],
        "capabilities": { "streaming": true, "pushNotifications": true },
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "supportedInterfaces": interfaces,
    }))?;
    let service = a2a_grpc_pb::proto::a2a_service_server::A2aServiceServer::new(
        a2a_grpc::GrpcHandler::new(handler!(a2a_grpc_server)),
    );
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, grpc));

    let handler = handler!(a2a_server);
    let app =
        a2a_server::agent_card::agent_card_router(Arc::new(a2a_server::StaticAgentCard::new(card)))
            .nest("/rpc", a2a_server::jsonrpc::jsonrpc_router(handler.clone()))
            .nest("/rest", a2a_server::rest::rest_router(handler));
    println!("{url}");
    Ok(axum::serve(listener, app).await?)
}
