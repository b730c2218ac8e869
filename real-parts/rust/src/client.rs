use std::sync::Arc;

use a2a::*;
use a2a_client::A2AClientFactory;
use a2a_client::agent_card::AgentCardResolver;
use a2a_client::auth::AuthInterceptor;
use futures::TryStreamExt;
use serde_json::{Value, from_value, json};

fn request(text: &str, task_id: Option<&str>, configuration: Value) -> SendMessageRequest {
    let mut message = Message::new(Role::User, vec![Part::text(text)]);
    message.task_id = task_id.map(Into::into);
    from_value(json!({ "message": message, "configuration": configuration })).expect("a request")
}

pub async fn run(
    url: &str,
    binding: &str,
    webhook: &str,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut card = AgentCardResolver::new(None).resolve(url).await?;
    card.supported_interfaces.retain(|interface| interface.protocol_binding == binding);
    let factory =
        A2AClientFactory::builder().register(Arc::new(a2a_grpc::GrpcTransportFactory::new()));
    let client = factory
        .with_interceptor(Arc::new(AuthInterceptor::bearer("secret")))
        .build()
        .create_from_card(&card)
        .await?;
    let send = async |request| match client.send_message(&request).await {
        Ok(SendMessageResponse::Task(task)) => task,
        other => panic!("expected a task, and got {other:?}"),
    };

    let done = send(request("hello", None, json!({}))).await;
    assert_eq!(
        (done.status.state, done.artifacts.unwrap_or_default()[0].parts[0].as_text()),
        (TaskState::Completed, Some("hello"))
    );

    let events: Vec<_> = client
        .send_streaming_message(&request("hello", None, json!({})))
        .await?
        .try_collect()
        .await?;
    assert!(matches!(
        &events[..],
        [
            StreamResponse::Task(_),
            ..,
            StreamResponse::ArtifactUpdate(_),
            StreamResponse::StatusUpdate(last),
        ] if last.status.state == TaskState::Completed
    ));

    let asked = send(request("ask", None, json!({}))).await;
    assert_eq!(asked.status.state, TaskState::InputRequired);
    client
        .create_push_config(&from_value(
            json!({ "taskId": asked.id, "url": webhook, "token": "t" }),
        )?)
        .await?;
    assert_eq!(
        send(request("this", Some(&asked.id), json!({}))).await.status.state,
        TaskState::Completed
    );

    let hanging = send(request("hang", None, json!({ "returnImmediately": true }))).await;
    assert_eq!(
        client.cancel_task(&from_value(json!({ "id": hanging.id }))?).await?.status.state,
        TaskState::Canceled
    );
    Ok(())
}
