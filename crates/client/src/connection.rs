//! Making a call: adding headers and a token to the request, and checking the replies.

use std::sync::Arc;

use countersign_protocol::{
    Call, Error, ErrorKind, GetTaskRequest, Reply, SendMessageRequest, SendMessageResponse, Task,
    TraceContext, header,
};
use countersign_trust::{TokenError, TokenSource};
use futures_util::{StreamExt, stream};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::checks::ReplyChecker;
use crate::error::{ClientError, Result, wrong_result};
use crate::remote_agent::RemoteAgent;
use crate::transport::Replies;

/// An agent, and the headers to send it with every call. A client and each of its streams hold a
/// clone.
#[derive(Clone)]
pub(crate) struct Connection {
    pub agent: Arc<RemoteAgent>,
    pub headers: HeaderMap,
}

impl Connection {
    pub fn new(agent: RemoteAgent, headers: HeaderMap) -> Self {
        Self { agent: Arc::new(agent), headers }
    }

    pub fn with_trace(&self, trace: Option<&TraceContext>) -> Self {
        let mut connection = self.clone();
        for (name, value) in trace.into_iter().flat_map(TraceContext::headers) {
            if let Ok(value) = HeaderValue::from_str(value) {
                connection.headers.insert(HeaderName::from_static(name), value);
            }
        }
        connection
    }

    pub async fn send(&self, request: SendMessageRequest) -> Result<SendMessageResponse> {
        match self.unary(Call::Send(Box::new(request))).await? {
            Reply::Sent(response) => Ok(response),
            _ => Err(wrong_result()),
        }
    }

    pub async fn get_task(&self, request: GetTaskRequest) -> Result<Task> {
        match self.unary(Call::GetTask(request)).await? {
            Reply::Task(task) => Ok(task),
            _ => Err(wrong_result()),
        }
    }

    /// Makes a call that has one reply.
    pub async fn unary(&self, call: Call) -> Result<Reply> {
        let empty = || ClientError::Interrupted("the agent's answer was empty".into());
        let (_, reply) = self.replies(call, None).await?.next().await.ok_or_else(empty)??;
        Ok(reply)
    }

    /// Makes a call. Each reply is checked against the limits and the artifact policy as it is
    /// read.
    pub async fn replies(&self, call: Call, last_event_id: Option<&str>) -> Result<Replies> {
        let mut headers = self.headers.clone();
        if let Some(id) = last_event_id.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert(header::LAST_EVENT_ID, id);
        }
        let tokens = self.agent.options.tokens.as_deref();
        if let Some(tokens) = tokens {
            headers.insert(AUTHORIZATION, bearer(tokens).await?);
        }
        let replies = self.agent.call(call, &headers).await;
        if let (Some(tokens), Err(error)) = (tokens, &replies)
            && error.kind() == Some(ErrorKind::Unauthenticated)
        {
            tokens.invalidate().await;
        }
        let checked = stream::try_unfold(
            (replies?, ReplyChecker::new(&self.agent.options)),
            async |(mut replies, mut checker)| {
                let Some(reply) = replies.next().await.transpose()? else { return Ok(None) };
                checker.reply(&reply.1).await?;
                Ok(Some((reply, (replies, checker))))
            },
        );
        Ok(checked.boxed())
    }
}

async fn bearer(tokens: &TokenSource) -> Result<HeaderValue> {
    let token = tokens.token().await.map_err(|error| match error {
        TokenError::Unreachable(_) => ClientError::Unreachable(error.to_string()),
        TokenError::Refused(_) => Error::new(ErrorKind::Unauthenticated, error.to_string()).into(),
    })?;
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| ClientError::Setup("the issued token cannot be sent in a header".into()))?;
    value.set_sensitive(true);
    Ok(value)
}
