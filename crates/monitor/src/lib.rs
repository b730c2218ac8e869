//! The on-call agent: it watches services, and asks a gate to roll one back. It holds no
//! credential that can change anything.
//!
//! Internal to Countersign: use the `countersign` binary.

mod agent;
mod alerts;
mod incident;
mod probe;
mod pursuit;
mod request;
mod retry;
mod routes;
mod service;
pub mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_engine::store::{OpenStore, StoreError};
use countersign_server::{Handle, engine_of};

pub use self::agent::HEALTH_SCOPE;
pub use self::probe::{Probe, Sample, Verdict};
pub use self::request::{ROLLBACK, rollback_request};
pub use self::routes::ALERTS_SCOPE;
use self::service::Service;
pub use self::service::{Event, Happening};
use self::settings::Settings;

pub struct Monitor {
    name: String,
    description: String,
    services: BTreeMap<String, Arc<Service>>,
}

impl Monitor {
    /// Picks up each service's incident where the last process left it. `report` hears of each step.
    pub async fn load(
        settings: Settings,
        storage: &OpenStore,
        report: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, StoreError> {
        let (report, gate, mut services) =
            (Arc::new(report), Arc::new(settings.gate), BTreeMap::new());
        for (name, watched) in settings.services {
            let service = Service::load(
                name.clone(),
                watched,
                gate.clone(),
                storage.store.clone(),
                report.clone(),
            );
            services.insert(name, Arc::new(service.await?));
        }
        Ok(Arc::new(Self { name: settings.name, description: settings.description, services }))
    }

    /// Watches until the server stops.
    pub fn start(&self, handle: &Handle) {
        for service in self.services.values() {
            engine_of(handle).spawn(service.clone().keep_measuring());
            engine_of(handle)
                .spawn(pursuit::run(service.clone(), routes::push_url(handle, &service.name)));
        }
    }
}
