//! What an agent's own code can do to a running server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::Engine;
use countersign_engine::transition::Command;
use countersign_protocol::{Error, Timestamp};
use countersign_trust::{Caller, KeySet};
use http::request::Parts;
use serde_json::Value;
use url::Url;

use crate::error::ServeError;
use crate::service::Service;

/// A running agent, as its own code sees it. Clones are cheap.
#[derive(Clone)]
pub struct Handle {
    pub(crate) service: Arc<Service>,
    url: Arc<str>,
}

impl Handle {
    pub(crate) fn new(service: Arc<Service>, url: Url) -> Self {
        Self { service, url: url.as_str().trim_end_matches('/').into() }
    }

    /// The agent's base URL, with no slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Wakes a task that waits in auth-required. Its next turn gets `signal` as
    /// [`Wake::Signal`](countersign_engine::Wake::Signal). This returns once the signal is on disk.
    ///
    /// If two signals race, or a signal and a cancel, one wins and the other is refused. This does
    /// not check who is asking, so authorize the caller first.
    pub async fn signal(&self, task_id: &str, signal: impl Into<Value>) -> Result<(), Error> {
        let command = Command::Signal { signal: signal.into(), saved: None };
        self.service.engine.apply(task_id, command).await.map(drop)
    }

    /// Checks a request's credential and its caller's rate, as the agent's own routes do.
    pub async fn authenticate(&self, request: &Parts) -> Result<Caller, Error> {
        self.service.admission.admit(request).await
    }

    /// The public keys that the agent serves.
    pub fn public_keys(&self) -> KeySet {
        self.service.keys.ring().public_keys()
    }

    /// Makes new signing keys. The old ones go on signing beside them for `overlap`, then expire.
    pub async fn rotate_keys(&self, overlap: Duration) -> Result<(), ServeError> {
        self.service.keys.change(|ring| ring.rotate(Timestamp::now() + overlap)).await
    }

    /// Revokes a key at once. If it was a current key, a new one takes its place.
    pub async fn revoke_key(&self, key_id: &str) -> Result<(), ServeError> {
        self.service.keys.change(|ring| ring.revoke(key_id, Timestamp::now())).await
    }
}

/// The engine behind a server, for the gate, which keeps records of its own.
pub fn engine_of(handle: &Handle) -> &Arc<Engine> {
    &handle.service.engine
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Handle").field("url", &self.url).finish_non_exhaustive()
    }
}
