//! The way to an agent: its address and credential, its latest card, and a client made from those.

use std::sync::Arc;

use countersign_client::{Client, ClientError, with_headers};
use countersign_protocol::{AgentCard, ErrorKind, GetTaskRequest, Task, Terms, declares};
use countersign_trust::http::{builder, describe};
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::card;
use crate::Info;
use crate::http::Endpoint;

/// The ending of a task whose agent no longer knows it.
pub(super) const LOST: &str = "The agent has lost its task, most likely in a restart";

pub(super) struct Link {
    pub info: Info,
    endpoint: Endpoint,
    /// For its card. Made on demand, since making it reads the system's certificates.
    http: OnceCell<reqwest::Client>,
    /// Its latest card, and the client that was made from that.
    known: Mutex<Option<(Arc<AgentCard>, Client)>>,
}

impl Link {
    pub fn new(info: Info, endpoint: Endpoint) -> Self {
        Self { info, endpoint, http: OnceCell::new(), known: Mutex::default() }
    }

    pub fn addresses(&self, card: Option<&AgentCard>) -> Vec<String> {
        let known = self.known.lock();
        card::addresses(known.as_ref().map(|(card, _)| &**card).or(card), &self.endpoint.url)
    }

    /// No connection is used twice. A server may close an idle one just as a message is sent on it,
    /// and nobody could then say whether that message arrived.
    async fn headers(&self) -> Result<HeaderMap, String> {
        let token = self.endpoint.token(&self.info).await?;
        let mut headers = self.endpoint.headers_with(token.as_deref());
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(headers)
    }

    /// Fetches its card, and returns that with a client that has a token which is valid now.
    pub async fn connect(&self) -> Result<(Arc<AgentCard>, Client), String> {
        let (url, headers) = (&self.endpoint.url, self.headers().await?);
        let http = self.http.get_or_try_init(async || builder().build()).await.map_err(describe)?;
        let card = card::fetch(http, url, &headers).await;
        if card.is_err() {
            self.endpoint.forget_token().await;
        }
        let (card, known) = (card?, self.known.lock().clone());
        let (card, client) = match known.filter(|(known, _)| **known == card) {
            Some(unchanged) => unchanged,
            None => {
                let client = card::client(&card, url).await?;
                self.known.lock().insert((card.into(), client)).clone()
            }
        };
        Ok((card, with_headers(&client, headers)))
    }

    /// A client from the latest card, with a token that is valid now.
    pub async fn client(&self) -> Result<Client, ClientError> {
        let known = self.known.lock().clone();
        let client = match known {
            Some((_, client)) => self.headers().await.map(|headers| with_headers(&client, headers)),
            None => self.connect().await.map(|(_, client)| client),
        };
        client.map_err(ClientError::Unreachable)
    }

    /// One of its tasks, with next to no history.
    pub async fn task(&self, task_id: &str) -> Result<Task, ClientError> {
        let mut request = GetTaskRequest::from(task_id);
        // The 0.3 SDK for Python takes 0 for all.
        request.history_length = Some(1);
        self.client().await?.get_task(request).await
    }

    /// If so, only its own code ends a wait for authorization, and never a message.
    pub fn is_on_our_library(&self) -> bool {
        self.known.lock().as_ref().is_some_and(|(card, _)| declares(card, Terms::URI))
    }

    /// Logs an error of the agent's. Its text can be an exception's, so no caller gets it.
    pub async fn note(&self, error: &ClientError) {
        if error.kind() == Some(ErrorKind::Unauthenticated) {
            self.endpoint.forget_token().await;
        }
        let cause = self.info.loggable(&error.to_string());
        tracing::warn!(agent = self.info.name, ?cause, "a call to the agent failed");
    }
}
