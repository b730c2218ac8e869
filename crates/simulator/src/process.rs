//! One process of the gate, started, reloaded and stopped as `countersign serve` does it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use countersign_engine::HandlerError;
use countersign_engine::gate_api::Tasks;
use countersign_gate::Gate;
use countersign_gate::admin::serving;
use countersign_gate::approvals::outbox::Followers;
use countersign_gate::approvals::{Approvals, supervisor_follower};
use countersign_gate::settings::Settings;
use countersign_server::{Handle, Keys, Server, ServiceAccess, engine_of, with_courier, with_keys};
use tokio::time::timeout;

use crate::config::{Rules, SUPERVISOR, token};
use crate::followers::{Receiver, Supervisor};
use crate::store::MemoryStore;
use crate::tools;
use crate::trace::About;
use crate::wire::Wire;

pub struct Process {
    pub wire: Wire,
    pub handle: Handle,
    pub router: Router,
    pub approvals: Approvals,
    /// Its machine's.
    pub runtime: tokio::runtime::Handle,
}

/// Reads the config file, and notes that this process has its rules from now on.
fn read_config(wire: &Wire) -> (Rules, Settings) {
    let (world, process) = (&wire.world, wire.process);
    let rules = *world.rules.lock();
    world.note(About::Everything, format_args!("process {process} reads {rules:?}"));
    world.history.lock().rules.entry(process).or_default().push((world.now(), rules));
    (rules, rules.settings(world.setup, tools::transport(wire.clone())))
}

impl Process {
    pub async fn start(wire: Wire) -> Result<Self, HandlerError> {
        let (rules, settings) = read_config(&wire);
        let storage = MemoryStore::open(wire.clone());
        let keys = Arc::new(Keys::load(storage.clone()).await?);
        let gate = Gate::prepare(settings, storage.clone(), keys.clone()).await?;
        serving::prepare(&gate, "").await?;
        let mut server = with_keys(Server::new(gate.agent(), storage.into_storage()), keys);
        for (_, member) in rules.credentials() {
            server = server.bearer(token(member.name()), member);
        }
        let server = with_courier(server, Arc::new(Receiver(wire.clone())));
        let (handle, router) = server.public_url("https://gate.example").start().await?;
        let approvals = Approvals::new(gate, Tasks::new(engine_of(&handle).clone()));
        let mut followers = Followers::new();
        followers.insert(supervisor_follower(SUPERVISOR), Arc::new(Supervisor(wire.clone())));
        serving::start(&approvals, followers);
        Ok(Self { wire, handle, router, approvals, runtime: tokio::runtime::Handle::current() })
    }

    pub async fn reload(&self) {
        let ((rules, settings), gate) = (read_config(&self.wire), self.approvals.gate());
        let replaced = ServiceAccess(&self.handle).replace_credentials(&rules.credentials());
        replaced.expect("each member has a token of its own");
        gate.reload(settings);
        serving::after_reload(gate, Some("")).await;
    }

    pub async fn stop(&self, patience: Duration) {
        let engine = engine_of(&self.handle);
        let _ = timeout(patience, engine.drain()).await;
        engine.halt();
        engine.leave().await;
    }
}
