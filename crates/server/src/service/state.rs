//! What all requests share.

use std::sync::Arc;

use countersign_engine::{Definition, Engine, Head, Observation};
use countersign_protocol::{Error, Limits, Version};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::admission::Admission;
use crate::cards::Cards;
use crate::interfaces::Interfaces;
use crate::keys::Keys;
use crate::push::Outbox;

/// A running agent. Each group of operations adds its methods in its own file.
pub(crate) struct Service {
    pub engine: Arc<Engine>,
    pub agent: Definition,
    pub admission: Arc<Admission>,
    pub limits: Limits,
    pub keys: Arc<Keys>,
    pub cards: Cards,
    pub outbox: Arc<Outbox>,
    /// One permit for each stream that may be open.
    pub streams: Arc<Semaphore>,
    /// One permit for each message that may be waiting for the engine to accept it.
    pub pending: Arc<Semaphore>,
    pub strict_versions: bool,
    pub combined_card: bool,
    pub interfaces: Interfaces,
    /// Unset for the server's own agent.
    pub mount: Option<Mount>,
}

/// Passes a cancel on to whatever is doing a task's work, once the engine can no longer stop it.
pub type PassCancelOn = Arc<dyn Fn(Head) -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// What a [`MountedAgent`](crate::MountedAgent) has that the server's own agent has not.
#[derive(Clone)]
pub(crate) struct Mount {
    pub name: String,
    /// What its routes begin with.
    pub path: String,
    pub pass_cancel_on: PassCancelOn,
}

impl Service {
    /// What the agent's routes begin with. Empty for the server's own agent.
    pub fn path(&self) -> &str {
        self.mount.as_ref().map_or("", |mount| &mount.path)
    }

    pub fn count_request(&self, binding: &'static str, version: Version) {
        self.engine.observe(Observation::Request { binding, version: version.name() });
    }

    pub fn count_error(&self, error: &Error) {
        self.engine.observe(Observation::Error(error.kind()));
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.mount.is_none() {
            self.engine.halt();
        }
    }
}
