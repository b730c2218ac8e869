//! The card in force, and the endpoints that it offers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use countersign_protocol::{AgentCard, Call};
use http::HeaderMap;
use parking_lot::RwLock;

use crate::builder::Options;
use crate::discovery::{Discovery, Fetched};
use crate::transport::{Endpoint, Replies};
use crate::{CardChange, ClientError, Result};

pub(crate) struct Connection {
    pub discovery: Discovery,
    pub options: Options,
    current: RwLock<Arc<Route>>,
    refreshing: tokio::sync::Mutex<()>,
}

pub(crate) struct Route {
    pub fetched: Fetched,
    /// Best first, and never empty.
    endpoints: Vec<Endpoint>,
    /// The endpoint that last took a connection.
    reachable: AtomicUsize,
}

impl Connection {
    pub fn new(discovery: Discovery, fetched: Fetched, options: Options) -> Result<Self> {
        let route = Route::new(fetched, &discovery, &options)?;
        Ok(Self {
            discovery,
            options,
            current: RwLock::new(Arc::new(route)),
            refreshing: Default::default(),
        })
    }

    pub fn current(&self) -> Arc<Route> {
        self.current.read().clone()
    }

    /// Checks the card again, unless it is fresh and `force` is not set.
    pub async fn refresh(&self, force: bool) -> Result<Option<CardChange>> {
        let is_due = || force || self.current().fetched.fresh_until <= Instant::now();
        if !is_due() {
            return Ok(None);
        }
        let _one_at_a_time = self.refreshing.lock().await;
        if !is_due() {
            return Ok(None);
        }
        let old = self.current();
        let fetched = self.discovery.fetch(Some(&old.fetched)).await?;
        let change = fetched.card.change_from(&old.fetched.card);
        if let Some((change, notify)) = change.as_ref().zip(self.options.on_change.as_ref()) {
            notify(change);
        }
        *self.current.write() = Arc::new(Route::new(fetched, &self.discovery, &self.options)?);
        Ok(change)
    }

    /// Makes a call. It moves to another interface only when nothing was sent to this one.
    pub async fn call(&self, mut call: Call, headers: &HeaderMap) -> Result<Replies> {
        self.refresh(false).await?;
        if call.tenant_mut().is_empty() {
            call.tenant_mut().clone_from(&self.options.tenant);
        }
        let route = self.current();
        let (first, count) = (route.reachable.load(Relaxed), route.endpoints.len());
        let mut tried = 0;
        loop {
            let index = (first + tried) % count;
            tried += 1;
            match route.endpoints[index].call(&call, headers, &self.options).await {
                Err(ClientError::Unreachable(_)) if tried < count => {}
                answered => {
                    route.reachable.store(index, Relaxed);
                    return answered;
                }
            }
        }
    }
}

impl Route {
    fn new(fetched: Fetched, discovery: &Discovery, options: &Options) -> Result<Self> {
        require_skills(fetched.card.card(), &options.skills)?;
        let endpoints = Endpoint::all(&fetched.card, &discovery.http, options)?;
        Ok(Self { fetched, endpoints, reachable: AtomicUsize::new(0) })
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
