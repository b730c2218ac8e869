//! Receiving push notifications.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_protocol::{Operation, Reply, StreamResponse, Timestamp, header, json, media, v03};
use countersign_trust::{digest, webhook};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use crate::checks::ReplyChecker;
use crate::client::Client;
use crate::error::ClientError;
use crate::remote_agent::RemoteAgent;

/// How far a signature's timestamp may be from our clock.
const TOLERANCE_SECONDS: u64 = 300;
/// Bounds how often forged requests can make us fetch the agent's keys.
const KEY_FETCH_INTERVAL: Duration = Duration::from_secs(5);

/// Checks the notifications that one agent posts to your webhook.
///
/// A notification is accepted only if the agent's published keys signed it, it is about a task that
/// you [`expect`](Self::expect), and it has not been handled before. Clones share the list of
/// handled notifications, which is kept in memory: after a restart, an event may be handled again.
#[derive(Clone)]
pub struct PushReceiver {
    agent: Arc<RemoteAgent>,
    token: Option<String>,
    needs_signature: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// For each expected task, the ids of the deliveries that have been handled.
    handled: HashMap<String, HashSet<String>>,
    /// The ids of the deliveries that are being handled now.
    in_flight: HashSet<String>,
    keys_fetched_at: Option<Instant>,
}

/// Why a notification was not accepted. Respond with [`status`](Self::status), and the agent
/// retries.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The token or signature is missing, wrong or stale.
    #[error("the notification is not authentic: {0}")]
    NotAuthentic(String),
    /// The body is not a notification, or is past the client's limits.
    #[error("the notification is malformed: {0}")]
    Malformed(String),
    /// It is about a task that is not expected, or not yet.
    #[error("the notification is about a task that is not expected")]
    UnexpectedTask,
    /// The same delivery is being handled at this moment.
    #[error("the same notification is still being handled")]
    InHand,
    /// The agent's keys could not be fetched.
    #[error("the agent's keys are not available: {0}")]
    KeysUnavailable(#[source] ClientError),
    /// It carries an artifact that fails the client's checks. Each delivery is checked by itself.
    #[error(transparent)]
    Refused(ClientError),
    /// Your handler failed.
    #[error("the handler failed: {0}")]
    Handler(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl PushError {
    /// The HTTP status to respond with.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NotAuthentic(_) => StatusCode::UNAUTHORIZED,
            Self::Malformed(_) | Self::Refused(_) => StatusCode::BAD_REQUEST,
            Self::UnexpectedTask | Self::InHand => StatusCode::CONFLICT,
            Self::KeysUnavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Handler(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl PushReceiver {
    /// Accepts notifications that are signed with the published keys of this client's agent.
    pub fn new(client: &Client) -> Self {
        let agent = client.connection.agent.clone();
        Self { agent, token: None, needs_signature: true, state: Arc::default() }
    }

    /// Accepts notifications that carry `token`, with no signature. It is for agents that do not
    /// sign, such as those of the official SDKs. Their notifications have no id either, so repeats
    /// are not recognised.
    pub fn unsigned(client: &Client, token: impl Into<String>) -> Self {
        Self { needs_signature: false, ..Self::new(client).token(token) }
    }

    /// Also requires the config's token, in its own header or as a bearer credential.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Starts accepting notifications about a task.
    pub fn expect(&self, task_id: &str) {
        self.state.lock().handled.entry(task_id.into()).or_default();
    }

    /// Stops accepting notifications about a task, and forgets which of them were handled.
    pub fn forget(&self, task_id: &str) {
        self.state.lock().handled.remove(task_id);
    }

    /// Checks a request and gives its event to `handle`, unless it has been handled before. Respond
    /// with 200 on success. A delivery counts as handled only once `handle` has succeeded.
    pub async fn receive<F>(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        handle: impl FnOnce(StreamResponse) -> F,
    ) -> Result<(), PushError>
    where
        F: Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>>,
    {
        self.check_token(headers)?;
        let event = self.read(headers, body)?;
        if self.needs_signature {
            self.check_signature(headers, body).await?;
        }
        let task_id = event.task_id().to_owned();
        let id = header_text(headers, webhook::ID);
        {
            let mut state = self.state.lock();
            let handled = state.handled.get(&task_id).ok_or(PushError::UnexpectedTask)?;
            match id {
                Some(id) if handled.contains(id) => return Ok(()),
                Some(id) if !state.in_flight.insert(id.into()) => return Err(PushError::InHand),
                _ => {}
            }
        }
        let _in_flight = id.map(|id| InFlightGuard { state: &self.state, id });
        ReplyChecker::new(&self.agent.options).event(&event).await.map_err(PushError::Refused)?;
        handle(event).await.map_err(PushError::Handler)?;
        if let Some(handled) = self.state.lock().handled.get_mut(&task_id) {
            handled.extend(id.map(String::from));
        }
        Ok(())
    }

    fn check_token(&self, headers: &HeaderMap) -> Result<(), PushError> {
        let bearer = header_text(headers, AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .map(|(_, token)| token);
        let mut offered = header::NOTIFICATION_TOKENS
            .into_iter()
            .filter_map(|name| header_text(headers, name))
            .chain(bearer);
        match &self.token {
            Some(token)
                if !offered
                    .any(|offer| !offer.is_empty() && digest::secrets_match(offer, token)) =>
            {
                Err(PushError::NotAuthentic("its token is missing or wrong".into()))
            }
            _ => Ok(()),
        }
    }

    fn read(&self, headers: &HeaderMap, body: &[u8]) -> Result<StreamResponse, PushError> {
        let limits = &self.agent.options.limits;
        if !header_text(headers, CONTENT_TYPE.as_str()).is_some_and(media::is_json) {
            return Err(PushError::Malformed("its Content-Type is not JSON".into()));
        }
        let fits = if body.len() <= limits.max_bytes {
            Ok(body)
        } else {
            Err(json::too_large("it", limits.max_bytes))
        };
        let reply = fits.and_then(|body| json::parse::<Value>(body, limits.max_depth)).and_then(
            |document| match document.get("kind") {
                Some(_) => v03::read_reply(Operation::Subscribe, document),
                None => Operation::Subscribe.reply_from_value(&document),
            },
        );
        match reply {
            Ok(Reply::Event(event)) => Ok(event),
            other => Err(PushError::Malformed(
                other.err().map(|error| error.to_string()).unwrap_or_default(),
            )),
        }
    }

    async fn check_signature(&self, headers: &HeaderMap, body: &[u8]) -> Result<(), PushError> {
        let seconds =
            header_text(headers, webhook::TIMESTAMP).and_then(|value| value.parse::<i64>().ok());
        let (Some(id), Some(seconds), Some(signatures)) =
            (header_text(headers, webhook::ID), seconds, header_text(headers, webhook::SIGNATURE))
        else {
            return Err(PushError::NotAuthentic("it is not signed".into()));
        };
        let now = Timestamp::now();
        if seconds.abs_diff(now.as_millis() / 1000) > TOLERANCE_SECONDS {
            return Err(PushError::NotAuthentic(
                "its time is more than five minutes from ours".into(),
            ));
        }
        let verifies = || {
            let current = self.agent.current();
            webhook::verify(&current.cached.keys, signatures, id, seconds, body, now)
        };
        // If the signature does not verify, its key may be new, so force a refresh. If it does, its
        // key may have been revoked since, so refresh the keys if they are stale.
        let is_known = verifies();
        if is_known || self.state.lock().may_fetch_keys() {
            self.agent.refresh(!is_known).await.map_err(PushError::KeysUnavailable)?;
        }
        if verifies() {
            Ok(())
        } else {
            Err(PushError::NotAuthentic("none of the agent's keys signed it".into()))
        }
    }
}

impl State {
    /// Whether a forced fetch of the keys is allowed now. If so, this starts the next interval.
    fn may_fetch_keys(&mut self) -> bool {
        self.keys_fetched_at.take_if(|at| at.elapsed() >= KEY_FETCH_INTERVAL);
        let may = self.keys_fetched_at.is_none();
        self.keys_fetched_at.get_or_insert_with(Instant::now);
        may
    }
}

/// Clears a delivery's in-flight mark when dropped, so that it can be retried however its handler
/// ends.
struct InFlightGuard<'a> {
    state: &'a Mutex<State>,
    id: &'a str,
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.state.lock().in_flight.remove(self.id);
    }
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl fmt::Debug for PushReceiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("PushReceiver").finish_non_exhaustive()
    }
}
