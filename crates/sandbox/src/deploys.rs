//! Each service's history, and the rollout of each new deploy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use countersign_protocol::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use crate::model::{Deploy, Service, Settings, Source, service_id};
use crate::registry::Registry;
use crate::release::Process;

const MAX_LOG_LINES: usize = 1000;
const IN_PROGRESS: &str = "update_in_progress";

pub struct Deploys {
    program: PathBuf,
    state: Mutex<State>,
    /// While true, new deploys stay queued.
    held: watch::Sender<bool>,
    /// Tells queued deploys that another has ended.
    ended: Notify,
    /// Held while a release starts, so that only one starts at a time.
    starting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    deploys: Vec<Deploy>,
    /// By name.
    services: BTreeMap<String, Service>,
    registry: Registry,
}

/// A deploy as it was queued, and its rollout.
type Queued = (Deploy, JoinHandle<Deploy>);

impl Deploys {
    pub(crate) fn new(program: PathBuf) -> Self {
        Self {
            program,
            state: Mutex::default(),
            held: watch::Sender::new(false),
            ended: Notify::new(),
            starting: Default::default(),
        }
    }

    /// Deploys an image, and waits until the deploy has ended. An image whose name ends in `-stuck`
    /// never becomes ready: its deploy is returned in progress, and stays so until it is canceled.
    pub async fn release(self: &Arc<Self>, service: &str, image: &str) -> Deploy {
        let (queued, rollout) = self.queue(service, image, None);
        rollout.await.unwrap_or(queued)
    }

    /// Saves new variables, and deploys the live release with them, as a settings change on bex
    /// does.
    pub async fn set_variables(
        self: &Arc<Self>,
        service: &str,
        variables: &str,
        trigger: &'static str,
    ) -> Option<Deploy> {
        self.with_service(service, |service| service.saved.variables = variables.into());
        self.queue_source(service, self.live(service)?.source, trigger, None, None).1.await.ok()
    }

    /// Queues a deploy. As on bex, it cancels one that is still queued for the service, and waits
    /// for one that is in progress.
    pub fn queue(
        self: &Arc<Self>,
        service: &str,
        image: &str,
        rollback_of: Option<String>,
    ) -> Queued {
        let trigger = if rollback_of.is_some() { "rollback" } else { "api" };
        self.queue_source(service, Source::Image(image.into()), trigger, rollback_of, None)
    }

    /// Queues a deploy of any source. It runs with the service's saved settings, unless others are
    /// given.
    pub(crate) fn queue_source(
        self: &Arc<Self>,
        service: &str,
        source: Source,
        trigger: &'static str,
        rollback_of: Option<String>,
        settings: Option<Settings>,
    ) -> Queued {
        let mut state = self.state.lock();
        state.advance(service, "queued", "canceled");
        let saved = state.services.entry(service.into()).or_default().saved.clone();
        let index = state.deploys.len();
        state.deploys.push(Deploy {
            id: format!("dep-{}", index + 1),
            service: service.into(),
            status: "queued",
            trigger,
            rollback_of,
            failure_reason: None,
            source,
            digest: None,
            settings: settings.unwrap_or(saved),
            created_at: Timestamp::now(),
        });
        (state.deploys[index].clone(), tokio::spawn(self.clone().roll_out(index)))
    }

    /// Ends a deploy that is queued or in progress. The live one goes on serving.
    pub fn cancel(&self, id: &str) -> Option<Deploy> {
        let mut state = self.state.lock();
        let deploy = state.deploys.iter_mut().find(|deploy| deploy.id == id)?;
        matches!(deploy.status, "queued" | IN_PROGRESS).then(|| deploy.status = "canceled")?;
        self.ended.notify_waiters();
        Some(deploy.clone())
    }

    /// Keeps new deploys queued, or lets them go.
    pub fn hold(&self, held: bool) {
        self.held.send_replace(held);
    }

    /// Makes later deploys of this image fail.
    pub fn delete_image(&self, image: &str) {
        self.state.lock().registry.delete(image);
    }

    /// Makes later deploys of this tag run that image.
    pub fn move_tag(&self, tag: &str, image: &str) {
        self.state.lock().registry.move_tag(tag, image);
    }

    /// Changes a service's display name. Its name and id stay.
    pub fn relabel(&self, service: &str, label: &str) {
        self.with_service(service, |service| service.label = Some(label.into()));
    }

    /// Sets the number of instances that is reported. One process serves, whatever the number.
    pub fn scale(&self, service: &str, replicas: u64) {
        self.with_service(service, |service| service.saved.replicas = replicas);
    }

    /// Every service's deploys, newest first.
    pub fn all(&self) -> Vec<Deploy> {
        self.state.lock().deploys.iter().rev().cloned().collect()
    }

    pub(crate) fn live(&self, service: &str) -> Option<Deploy> {
        self.state.lock().find(service, "live").cloned()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.state.lock().services.keys().cloned().collect()
    }

    /// The name of the service that has this id or this name.
    pub(crate) fn name_of(&self, id_or_name: &str) -> Option<String> {
        self.names().into_iter().find(|name| name == id_or_name || service_id(name) == id_or_name)
    }

    pub(crate) fn describe(&self, name: &str) -> Value {
        let state = self.state.lock();
        let phase = match (state.find(name, IN_PROGRESS), state.find(name, "live")) {
            (Some(_), _) => "Deploying",
            (_, Some(_)) => "Running",
            _ => "Pending",
        };
        state.services.get(name).map(|service| service.to_json(name, phase)).unwrap_or_default()
    }

    pub(crate) fn with_service<T>(
        &self,
        name: &str,
        visit: impl FnOnce(&mut Service) -> T,
    ) -> Option<T> {
        self.state.lock().services.get_mut(name).map(visit)
    }

    /// Ends every release, and waits until the processes are gone.
    pub async fn stop(&self) {
        self.hold(true);
        let _guard = self.starting.lock().await;
        for process in self.take_processes() {
            process.stop().await;
        }
    }

    /// Adds a line to a service's log.
    pub fn log(&self, service: &str, message: &str) {
        self.log_at(service, message, Timestamp::now());
    }

    pub fn log_at(&self, service: &str, message: &str, at: Timestamp) {
        self.with_service(service, |Service { log, .. }| {
            log.insert(log.partition_point(|(earlier, _)| *earlier <= at), (at, message.into()));
            log.drain(..log.len().saturating_sub(MAX_LOG_LINES));
        });
    }

    pub(crate) fn take_processes(&self) -> Vec<Process> {
        self.state.lock().services.values_mut().filter_map(|service| service.live.take()).collect()
    }

    pub(crate) fn live_url(&self, service: &str) -> Option<String> {
        self.with_service(service, |service| Some(service.live.as_ref()?.url.clone()))?
    }

    async fn roll_out(self: Arc<Self>, index: usize) -> Deploy {
        let (deploy, _guard) = loop {
            let _ = self.held.subscribe().wait_for(|held| !held).await;
            let guard = self.starting.lock().await;
            let another_ended = self.ended.notified();
            if let Some(deploy) = self.state.lock().begin(index) {
                break (deploy, guard);
            }
            drop(guard);
            another_ended.await;
        };
        if deploy.status != IN_PROGRESS || deploy.image().ends_with("-stuck") {
            return deploy;
        }
        let pulled = self.state.lock().registry.pull(&deploy.image());
        let started = match pulled {
            Some((image, digest)) => {
                let answer = format!("{image} {}", deploy.settings.variables);
                let process = Process::start(&self.program, answer.trim_end()).await;
                process.map(|process| (process, digest)).map_err(|error| error.to_string())
            }
            None => Err("the image no longer exists".into()),
        };
        let (ended, replaced) = self.state.lock().finish(index, started);
        self.ended.notify_waiters();
        self.log(&ended.service, &format!("{} is {}", ended.image(), ended.status));
        if let Some(replaced) = replaced {
            replaced.stop().await;
        }
        ended
    }
}

impl State {
    fn find(&self, service: &str, status: &str) -> Option<&Deploy> {
        self.deploys.iter().find(|deploy| deploy.service == service && deploy.status == status)
    }

    fn advance(&mut self, service: &str, from: &str, to: &'static str) {
        self.deploys
            .iter_mut()
            .filter(|deploy| deploy.service == service && deploy.status == from)
            .for_each(|deploy| deploy.status = to);
    }

    /// Starts a deploy that is still queued. `None` while it must wait for another.
    fn begin(&mut self, index: usize) -> Option<Deploy> {
        if self.deploys[index].status == "queued" {
            if self.find(&self.deploys[index].service, IN_PROGRESS).is_some() {
                return None;
            }
            self.deploys[index].status = IN_PROGRESS;
        }
        Some(self.deploys[index].clone())
    }

    /// Ends a rollout. Returns the deploy and the process to stop: the one that it replaced, or its
    /// own if it was canceled meanwhile.
    fn finish(
        &mut self,
        index: usize,
        started: Result<(Process, String), String>,
    ) -> (Deploy, Option<Process>) {
        let service = self.deploys[index].service.clone();
        let unwanted = match started {
            _ if self.deploys[index].status != IN_PROGRESS => {
                started.ok().map(|(process, _)| process)
            }
            Ok((process, digest)) => {
                self.advance(&service, "live", "deactivated");
                self.deploys[index].status = "live";
                self.deploys[index].digest = Some(digest);
                self.services.entry(service).or_default().live.replace(process)
            }
            Err(reason) => {
                self.deploys[index].status = "update_failed";
                self.deploys[index].failure_reason = Some(reason);
                None
            }
        };
        (self.deploys[index].clone(), unwanted)
    }
}
