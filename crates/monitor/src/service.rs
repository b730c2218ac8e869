//! One watched service. Each change to its stored state is on disk before anything acts on it.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::{Client, ClientError, PushReceiver};
use countersign_engine::store::{RecordWrite, Store, StoreError};
use countersign_protocol::{Message, TaskState, TaskStatus, Timestamp, is_up_to_caller};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::{MissedTickBehavior, interval};

use crate::event::{Event, EventKind, EventSink};
use crate::incident::{Ending, Incident, Samples, StoredState, UpdateSource};
use crate::probe::Health;
use crate::request;
use crate::retry::MAX_RETRIES;
use crate::settings::{Gate, ServiceSettings};

/// How often timeouts and retries are checked for a service with no probe.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct ServiceState {
    pub stored: StoredState,
    pub samples: Samples,
}

pub(crate) struct Service {
    pub name: String,
    pub settings: ServiceSettings,
    pub gate: Arc<Gate>,
    pub state: watch::Sender<ServiceState>,
    connection: OnceCell<(Client, PushReceiver)>,
    write_lock: Mutex<()>,
    store: Arc<dyn Store>,
    report: EventSink,
}

fn key(name: &str) -> String {
    format!("monitor/service/1/{name}")
}

impl Service {
    pub async fn load(
        name: String,
        settings: ServiceSettings,
        gate: Arc<Gate>,
        store: Arc<dyn Store>,
        report: EventSink,
    ) -> Result<Self, StoreError> {
        let found = store.record(&key(&name)).await?;
        let (_, mut stored): (_, StoredState) =
            found.map(|found| found.read()).transpose()?.unwrap_or_default();
        // Forget failures from a probe or alert that is no longer configured, since nothing could
        // clear them.
        stored.probe_fails &= settings.probe.is_some();
        if settings.alert.is_none() {
            stored.alerts = Default::default();
        }
        let state = watch::Sender::new(ServiceState { stored, samples: Samples::default() });
        Ok(Self {
            name,
            settings,
            gate,
            state,
            connection: OnceCell::new(),
            write_lock: Mutex::default(),
            store,
            report,
        })
    }

    /// The connection to the gate, which is made on first use. It fails unless the gate's verified
    /// card offers the skill.
    pub async fn connect(&self) -> Result<&(Client, PushReceiver), ClientError> {
        let open = async || {
            let client =
                self.gate.client.clone().require_skill(&self.settings.skill).connect().await?;
            let receiver = PushReceiver::new(&client);
            Ok((client, receiver))
        };
        self.connection.get_or_try_init(open).await
    }

    /// The receiver of the gate's push notifications. `None` until the first connection.
    pub fn receiver(&self) -> Option<&PushReceiver> {
        self.connection.get().map(|(_, receiver)| receiver)
    }

    pub async fn keep_measuring(self: Arc<Self>) {
        let ServiceSettings { probe, lasting, .. } = &self.settings;
        let mut ticks =
            interval(if probe.is_some() { self.settings.interval } else { IDLE_INTERVAL });
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let sample = match probe {
                Some(probe) => Some(probe.sample().await),
                None => None,
            };
            let measured = self.update(|ServiceState { stored, samples }| {
                let Some(sample) = sample else { return };
                if sample.verdict == Health::Unknown && samples.verdict() != Some(Health::Unknown) {
                    tracing::warn!(
                        service = self.name,
                        cause = ?sample.problem,
                        "there is no data, which counts as neither failing nor healthy"
                    );
                }
                samples.push(sample);
                stored.apply_samples(samples, *lasting);
            });
            if let Err(error) = measured.await {
                tracing::error!(%error, "the store failed");
            }
        }
    }

    pub async fn update(&self, change: impl FnOnce(&mut ServiceState)) -> Result<(), StoreError> {
        let _guard = self.write_lock.lock().await;
        let mut state = self.state.borrow().clone();
        let before = state.stored.clone();
        change(&mut state);
        let ServiceState { stored, samples } = &mut state;
        let changed = stored.incident.clone();
        let probe = match self.settings.probe {
            Some(_) => samples.verdict().unwrap_or(Health::Unknown),
            None => Health::Healthy,
        };
        stored.advance(probe, self.settings.recover_within, Timestamp::now(), |stored| {
            self.request(stored, samples)
        });
        if *stored != before {
            self.store.write_records(&[RecordWrite::put(key(&self.name), stored)], &[]).await?;
            self.report_changes(before.incident.as_ref(), changed.as_ref());
            self.report_changes(changed.as_ref(), stored.incident.as_ref());
        }
        self.state.send_replace(state);
        Ok(())
    }

    /// Stores the status of the task that `request` opened. Does nothing if that request has
    /// already ended, or is no longer the incident's.
    pub async fn record_status(
        &self,
        request: &Message,
        task_id: Option<&str>,
        status: &TaskStatus,
        source: UpdateSource,
    ) -> Result<(), StoreError> {
        let updated = self.update(|state| {
            let is_awaited = |incident: &&mut Incident| {
                incident.request == *request && incident.ending.is_none()
            };
            let Some(incident) = state.stored.incident.as_mut().filter(is_awaited) else { return };
            incident.task_id = task_id.map(Into::into);
            // `input-required` is an ending too, since the monitor cannot correct its request.
            if is_up_to_caller(status.state) {
                let reason = status.reason().map(Into::into);
                let ran = status
                    .message
                    .as_ref()
                    .and_then(|message| message.metadata.get("ran")?.as_str());
                incident.ending = Some(Ending {
                    at: Timestamp::now(),
                    state: status.state,
                    reason,
                    ran: ran.map(Into::into),
                    text: status.text(),
                    source,
                });
            }
        });
        updated.await
    }

    pub fn evidence(&self, stored: &StoredState, samples: &Samples) -> Value {
        let mut evidence = json!({});
        if let Some(probe) = &self.settings.probe {
            evidence["check"] = probe.describe();
            evidence["samples"] = json!(samples.latest);
        }
        if self.settings.alert.is_some() {
            evidence["alerts"] = stored.alerts.evidence().into();
        }
        evidence
    }

    fn request(&self, stored: &StoredState, samples: &Samples) -> Message {
        let alerts = stored.alerts.evidence();
        let names: Vec<_> =
            alerts.iter().filter_map(|alert| alert["labels"]["alertname"].as_str()).collect();
        let reason = if stored.probe_fails {
            format!("{} has failed its check for {:?}", self.name, self.settings.lasting)
        } else {
            format!("An alert is firing for {}: {}", self.name, names.join(", "))
        };
        request::request(
            &self.settings.skill,
            &self.settings.input,
            &reason,
            self.evidence(stored, samples),
        )
    }

    /// Reports how one state of an incident differs from the state before.
    fn report_changes(&self, before: Option<&Incident>, after: Option<&Incident>) {
        let Some(after) = after else { return };
        let before = before.filter(|before| before.request == after.request);
        let report = |event, detail: String| {
            (self.report)(&Event {
                at: Timestamp::now(),
                service: self.name.clone(),
                event,
                task_id: after.task_id.clone(),
                detail,
            })
        };
        let Some(before) = before else {
            if after.retries > 0 {
                let detail = format!("it still fails: retry {} of {MAX_RETRIES}", after.retries);
                return report(EventKind::Retrying, detail);
            }
            let request = after.request.json().unwrap_or_default();
            return report(
                EventKind::Failing,
                request["reason"].as_str().unwrap_or_default().into(),
            );
        };
        if before.task_id != after.task_id {
            report(EventKind::Asked, self.settings.skill.clone());
        }
        let pause = after.retry_pause(self.settings.recover_within);
        match &after.ending {
            Some(_) if before.ending.is_some() => {}
            Some(ending) if ending.state == TaskState::Canceled => {
                report(EventKind::Withdrawn, "nothing ran".into())
            }
            Some(Ending { state, reason, text, .. }) => {
                let next = match pause {
                    Some(pause) => {
                        format!("If it still fails in {pause:?}, the monitor asks again.")
                    }
                    None if after.is_worth_retrying() => "That was the last retry.".into(),
                    None => String::new(),
                };
                let reason = reason.as_deref().unwrap_or_default();
                report(EventKind::Ended, format!("{state} {reason} {text} {next}").trim().into())
            }
            None => {}
        }
        match after.recovered.filter(|_| before.recovered != after.recovered) {
            Some(true) => report(EventKind::Recovered, "it is healthy again".into()),
            Some(false) => {
                let limit = self.settings.recover_within;
                let next = match pause {
                    Some(_) => "",
                    None => ", and the monitor will not ask again until it has",
                };
                report(
                    EventKind::NotRecovered,
                    format!("it has not been seen healthy within {limit:?}{next}"),
                )
            }
            None => {}
        }
    }
}
