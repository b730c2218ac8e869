//! Further agents on one server, each below a path of its own.

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRef;
use countersign_engine::{Agent, Definition};
use countersign_protocol::Binding;
use parking_lot::RwLock;

use crate::binding;
use crate::cards::Cards;
use crate::handle::Handle;
use crate::interfaces::Interfaces;
use crate::service::{Mount, PassCancelOn, Service};

/// An agent that has its own card, its own checks of a message and its own tasks, and shares the
/// rest with its server: callers, limits, keys, the store, and the handler, which finds the agent's
/// name in each task's owner.
#[derive(Clone)]
pub struct MountedAgent(Arc<RwLock<Arc<Service>>>);

impl MountedAgent {
    /// An agent at `path`, which begins with a slash and does not end with one.
    pub fn new(
        handle: &Handle,
        name: String,
        path: String,
        agent: Agent,
        pass_cancel_on: PassCancelOn,
    ) -> Self {
        let mut url = handle.service.interfaces.url.clone();
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        let bindings = vec![Binding::JsonRpc, Binding::Rest];
        let interfaces = Interfaces { url, bindings, has_legacy_rest: true };
        let mount = Mount { name, path, pass_cancel_on };
        Self(Arc::new(RwLock::new(beside(&handle.service, agent.into(), interfaces, Some(mount)))))
    }

    /// Its routes, to merge with the server's.
    pub fn router(&self) -> Router {
        binding::router(&self.0.read(), self.clone())
    }

    /// Serves another card, and other checks, from the next request on.
    pub fn replace(&self, agent: Agent) {
        let mut service = self.0.write();
        *service =
            beside(&service, agent.into(), service.interfaces.clone(), service.mount.clone());
    }
}

fn beside(
    other: &Service,
    agent: Definition,
    interfaces: Interfaces,
    mount: Option<Mount>,
) -> Arc<Service> {
    let schemes = other.admission.authenticator().schemes();
    Arc::new(Service {
        cards: Cards::new(&agent, &interfaces, schemes, other.keys.clone()),
        agent,
        interfaces,
        mount,
        engine: other.engine.clone(),
        admission: other.admission.clone(),
        limits: other.limits.clone(),
        keys: other.keys.clone(),
        outbox: other.outbox.clone(),
        streams: other.streams.clone(),
        pending: other.pending.clone(),
        strict_versions: other.strict_versions,
        combined_card: other.combined_card,
    })
}

impl FromRef<MountedAgent> for Arc<Service> {
    fn from_ref(mounted: &MountedAgent) -> Self {
        mounted.0.read().clone()
    }
}
