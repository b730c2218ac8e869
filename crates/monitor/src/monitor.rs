//! The monitor as a whole: its services, and the background tasks that watch them.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_engine::store::{OpenStore, StoreError};
use countersign_server::{Handle, engine_of};

use crate::event::Event;
use crate::service::Service;
use crate::settings::Settings;
use crate::tracker::{self, push_url};

pub struct Monitor {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) services: BTreeMap<String, Arc<Service>>,
}

impl Monitor {
    /// Resumes each service's incident from the store. `report` is called for each step of an
    /// incident.
    pub async fn load(
        settings: Settings,
        storage: &OpenStore,
        report: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, StoreError> {
        let report = Arc::new(report);
        let gate = Arc::new(settings.gate);
        let mut services = BTreeMap::new();
        for (name, service_settings) in settings.services {
            let service = Service::load(
                name.clone(),
                service_settings,
                gate.clone(),
                storage.store.clone(),
                report.clone(),
            );
            services.insert(name, Arc::new(service.await?));
        }
        Ok(Arc::new(Self { name: settings.name, description: settings.description, services }))
    }

    /// Starts watching the services in the background, until the server stops.
    pub fn start(&self, handle: &Handle) {
        for service in self.services.values() {
            engine_of(handle).spawn(service.clone().keep_measuring());
            engine_of(handle).spawn(tracker::run(service.clone(), push_url(handle, &service.name)));
        }
    }
}
