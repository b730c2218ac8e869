//! Each service's history, and the rollout of each new deploy.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use countersign_protocol::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::release::Process;

const MAX_LOG_LINES: usize = 1000;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deploy {
    pub id: String,
    pub service_id: String,
    pub status: &'static str,
    pub trigger: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<String>,
    pub image: Image,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub commit: Value,
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Image {
    #[serde(rename = "ref")]
    pub name: String,
}

pub(crate) enum Source<'a> {
    Image(&'a str),
    /// It builds an image that is named after it.
    Commit(&'a str),
}

pub struct Deploys {
    program: PathBuf,
    state: Mutex<State>,
    /// While true, new deploys stay queued.
    held: watch::Sender<bool>,
    /// One deploy rolls out at a time.
    rolling: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    deploys: Vec<Deploy>,
    live: HashMap<String, Process>,
    deleted_images: Vec<String>,
    /// By service, oldest first.
    logs: HashMap<String, VecDeque<Value>>,
}

impl Deploys {
    pub(crate) fn new(program: PathBuf) -> Self {
        Self {
            program,
            state: Mutex::default(),
            held: watch::Sender::new(false),
            rolling: Default::default(),
        }
    }

    /// Deploys an image, and waits until the deploy has ended.
    pub async fn release(self: &Arc<Self>, service: &str, image: &str) -> Deploy {
        let (queued, rollout) = self.queue(service, image, None);
        rollout.await.unwrap_or(queued)
    }

    /// Queues a deploy. As on bex, it cancels one that is still queued for the service.
    pub fn queue(
        self: &Arc<Self>,
        service: &str,
        image: &str,
        rollback_of: Option<String>,
    ) -> (Deploy, JoinHandle<Deploy>) {
        self.queue_from(service, Source::Image(image), rollback_of)
    }

    pub(crate) fn queue_from(
        self: &Arc<Self>,
        service: &str,
        source: Source,
        rollback_of: Option<String>,
    ) -> (Deploy, JoinHandle<Deploy>) {
        let (name, commit) = match source {
            Source::Image(name) => (name.into(), Value::Null),
            Source::Commit(id) => (format!("{service}:{id}"), json!({ "id": id })),
        };
        let mut state = self.state.lock();
        state.advance(service, "queued", "canceled");
        let index = state.deploys.len();
        state.deploys.push(Deploy {
            id: format!("dep-{}", index + 1),
            service_id: service.into(),
            status: "queued",
            trigger: if rollback_of.is_some() { "rollback" } else { "api" },
            rollback_of,
            image: Image { name },
            commit,
            created_at: Timestamp::now(),
            failure_reason: None,
        });
        (state.deploys[index].clone(), tokio::spawn(self.clone().roll_out(index)))
    }

    /// Keeps new deploys queued, or lets them go.
    pub fn hold(&self, held: bool) {
        self.held.send_replace(held);
    }

    /// Makes later deploys of this image fail.
    pub fn delete_image(&self, image: &str) {
        self.state.lock().deleted_images.push(image.into());
    }

    /// Every service's deploys, newest first.
    pub fn all(&self) -> Vec<Deploy> {
        self.state.lock().deploys.iter().rev().cloned().collect()
    }

    /// Ends every release, and waits until the processes are gone.
    pub async fn stop(&self) {
        self.hold(true);
        let _no_rollout = self.rolling.lock().await;
        for process in self.take_processes() {
            process.stop().await;
        }
    }

    /// Adds a line to a service's log.
    pub fn log(&self, service: &str, message: &str) {
        let mut state = self.state.lock();
        let log = state.logs.entry(service.into()).or_default();
        log.push_back(json!({ "timestamp": Timestamp::now(), "message": message, "labels": { "instance": format!("{service}-1") } }));
        log.drain(..log.len().saturating_sub(MAX_LOG_LINES));
    }

    pub(crate) fn logs(&self, service: &str, limit: usize) -> Vec<Value> {
        let state = self.state.lock();
        state
            .logs
            .get(service)
            .map(|log| log.iter().skip(log.len().saturating_sub(limit)).cloned().collect())
            .unwrap_or_default()
    }

    pub(crate) fn take_processes(&self) -> Vec<Process> {
        std::mem::take(&mut self.state.lock().live).into_values().collect()
    }

    pub(crate) fn live_url(&self, service: &str) -> Option<String> {
        self.state.lock().live.get(service).map(|process| process.url.clone())
    }

    async fn roll_out(self: Arc<Self>, index: usize) -> Deploy {
        let _ = self.held.subscribe().wait_for(|held| !held).await;
        let _one_at_a_time = self.rolling.lock().await;
        let (deploy, exists) = {
            let mut state = self.state.lock();
            if state.deploys[index].status != "queued" {
                return state.deploys[index].clone();
            }
            state.deploys[index].status = "update_in_progress";
            (
                state.deploys[index].clone(),
                !state.deleted_images.contains(&state.deploys[index].image.name),
            )
        };
        let started = match exists {
            true => Process::start(&self.program, &deploy.image.name)
                .await
                .map_err(|error| error.to_string()),
            false => Err("the image no longer exists".into()),
        };
        let (ended, replaced) = self.state.lock().finish(index, started);
        self.log(&ended.service_id, &format!("{} is {}", ended.image.name, ended.status));
        if let Some(replaced) = replaced {
            replaced.stop().await;
        }
        ended
    }
}

impl State {
    fn advance(&mut self, service: &str, from: &str, to: &'static str) {
        self.deploys
            .iter_mut()
            .filter(|it| it.service_id == service && it.status == from)
            .for_each(|it| it.status = to);
    }

    /// Returns the deploy, and the process that it replaced.
    fn finish(
        &mut self,
        index: usize,
        started: Result<Process, String>,
    ) -> (Deploy, Option<Process>) {
        let service = self.deploys[index].service_id.clone();
        let replaced = match started {
            Ok(process) => {
                self.advance(&service, "live", "deactivated");
                self.deploys[index].status = "live";
                self.live.insert(service, process)
            }
            Err(reason) => {
                (self.deploys[index].status, self.deploys[index].failure_reason) =
                    ("update_failed", Some(reason));
                None
            }
        };
        (self.deploys[index].clone(), replaced)
    }
}
