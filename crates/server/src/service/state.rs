//! What all requests share.

use std::sync::Arc;

use countersign_engine::{Definition, Engine, Observation};
use countersign_protocol::{Error, Limits, Version};
use tokio::sync::Semaphore;

use crate::admission::Admission;
use crate::cards::Cards;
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
    pub pending: Semaphore,
    pub strict_versions: bool,
    pub combined_card: bool,
}

impl Service {
    pub fn count_request(&self, binding: &'static str, version: Version) {
        self.engine.observe(Observation::Request { binding, version: version.name() });
    }

    pub fn count_error(&self, error: &Error) {
        self.engine.observe(Observation::Error(error.kind()));
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.engine.halt();
    }
}
