//! An agent's current card and endpoints, with refresh and failover.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use countersign_protocol::{AgentCard, Call};
use http::HeaderMap;
use parking_lot::RwLock;

use crate::discovery::{CachedCard, Discovery};
use crate::error::{ClientError, Result};
use crate::options::Options;
use crate::transport::{self, Endpoint, Replies};
use crate::verified_card::CardChange;

/// What a client knows of its agent. All clones of the client share it.
pub(crate) struct RemoteAgent {
    pub discovery: Discovery,
    pub options: Options,
    current: RwLock<Arc<Resolution>>,
    refreshing: tokio::sync::Mutex<()>,
}

/// A card, and the endpoints chosen from it. A refresh replaces both together.
pub(crate) struct Resolution {
    pub cached: CachedCard,
    /// Best first, and never empty.
    endpoints: Vec<Endpoint>,
    /// The index of the endpoint that the last call ended on, which the next call tries first.
    reachable: AtomicUsize,
}

impl RemoteAgent {
    pub fn new(discovery: Discovery, cached: CachedCard, options: Options) -> Result<Self> {
        let resolution = Resolution::new(cached, &discovery, &options)?;
        Ok(Self {
            discovery,
            options,
            current: RwLock::new(Arc::new(resolution)),
            refreshing: Default::default(),
        })
    }

    pub fn current(&self) -> Arc<Resolution> {
        self.current.read().clone()
    }

    /// Checks the card again, unless it is fresh and `force` is not set.
    pub async fn refresh(&self, force: bool) -> Result<Option<CardChange>> {
        let is_due = || force || self.current().cached.fresh_until <= Instant::now();
        if !is_due() {
            return Ok(None);
        }
        let _one_at_a_time = self.refreshing.lock().await;
        if !is_due() {
            return Ok(None);
        }
        let old = self.current();
        let cached = self.discovery.fetch(Some(&old.cached)).await?;
        let change = cached.card.change_from(&old.cached.card);
        if let Some((change, notify)) = change.as_ref().zip(self.options.on_change.as_ref()) {
            notify(change);
        }
        *self.current.write() = Arc::new(Resolution::new(cached, &self.discovery, &self.options)?);
        Ok(change)
    }

    /// Makes a call. It fails over to the next endpoint only if this one was unreachable, and so
    /// received nothing.
    pub async fn call(&self, mut call: Call, headers: &HeaderMap) -> Result<Replies> {
        self.refresh(false).await?;
        if call.tenant_mut().is_empty() {
            call.tenant_mut().clone_from(&self.options.tenant);
        }
        let resolution = self.current();
        let first = resolution.reachable.load(Relaxed);
        let count = resolution.endpoints.len();
        let mut tried = 0;
        loop {
            let index = (first + tried) % count;
            tried += 1;
            match transport::call(&resolution.endpoints[index], &call, headers, &self.options).await
            {
                Err(ClientError::Unreachable(_)) if tried < count => {}
                result => {
                    resolution.reachable.store(index, Relaxed);
                    return result;
                }
            }
        }
    }
}

impl Resolution {
    fn new(cached: CachedCard, discovery: &Discovery, options: &Options) -> Result<Self> {
        require_skills(cached.card.card(), &options.skills)?;
        let endpoints = Endpoint::all(&cached.card, &discovery.http, options)?;
        Ok(Self { cached, endpoints, reachable: AtomicUsize::new(0) })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoints[self.reachable.load(Relaxed)]
    }
}

pub(crate) fn require_skills(card: &AgentCard, ids: &[String]) -> Result<()> {
    let Some(missing) = ids.iter().find(|id| card.skill(id).is_none()) else { return Ok(()) };
    let offered: Vec<_> = card.skills.iter().map(|skill| &skill.id).collect();
    Err(ClientError::UnusableCard(format!(
        "it does not offer the skill {missing:?}; it offers {offered:?}"
    )))
}
