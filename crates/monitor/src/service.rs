//! One watched service. Each change of what is known of it is on disk before anything follows from it.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::{Client, ClientError, PushReceiver};
use countersign_engine::store::{RecordWrite, Store, StoreError};
use countersign_protocol::{Message, TaskState, TaskStatus, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::{MissedTickBehavior, interval};

use crate::incident::{Ending, Incident, Record, Samples, Way};
use crate::retry::MAX_RETRIES;
use crate::settings::{Gate, Watched};
use crate::{Verdict, request};

/// How often the passing of time is looked at, for a service with no probe.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// A step in an incident.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub at: Timestamp,
    pub service: String,
    pub event: Happening,
    pub task_id: Option<String>,
    pub detail: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Happening {
    Failing,
    Asked,
    Ended,
    Retrying,
    Withdrawn,
    Recovered,
    NotRecovered,
}

type Report = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Known {
    pub record: Record,
    pub samples: Samples,
}

pub(crate) struct Service {
    pub name: String,
    pub settings: Watched,
    pub gate: Arc<Gate>,
    pub known: watch::Sender<Known>,
    link: OnceCell<(Client, PushReceiver)>,
    writing: Mutex<()>,
    store: Arc<dyn Store>,
    report: Report,
}

fn key(name: &str) -> String {
    format!("monitor/service/1/{name}")
}

impl Service {
    pub async fn load(
        name: String,
        settings: Watched,
        gate: Arc<Gate>,
        store: Arc<dyn Store>,
        report: Report,
    ) -> Result<Self, StoreError> {
        let (_, mut record): (_, Record) =
            store.record(&key(&name)).await?.map(|it| it.read()).transpose()?.unwrap_or_default();
        // A source that has left the config can no longer say that the trouble is over.
        record.probe_fails &= settings.probe.is_some();
        if settings.alert.is_none() {
            record.alerts = Default::default();
        }
        let known = watch::Sender::new(Known { record, samples: Samples::default() });
        Ok(Self {
            name,
            settings,
            gate,
            known,
            link: OnceCell::new(),
            writing: Mutex::default(),
            store,
            report,
        })
    }

    /// Connects only to a gate whose verified card offers the skill.
    pub async fn link(&self) -> Result<&(Client, PushReceiver), ClientError> {
        let connect = async || {
            let client =
                self.gate.client.clone().require_skill(&self.settings.skill).connect().await?;
            let receiver = PushReceiver::new(&client);
            Ok((client, receiver))
        };
        self.link.get_or_try_init(connect).await
    }

    /// The receiver, once there has been a connection.
    pub fn receiver(&self) -> Option<&PushReceiver> {
        self.link.get().map(|it| &it.1)
    }

    pub async fn keep_measuring(self: Arc<Self>) {
        let Watched { probe, lasting, .. } = &self.settings;
        let mut ticks =
            interval(if probe.is_some() { self.settings.interval } else { IDLE_INTERVAL });
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let sample = match probe {
                Some(probe) => Some(probe.sample().await),
                None => None,
            };
            let measured = self.update(|Known { record, samples }| {
                let Some(sample) = sample else { return };
                if sample.verdict == Verdict::Unknown && samples.verdict() != Some(Verdict::Unknown) {
                    tracing::warn!(service = self.name, cause = ?sample.problem, "there is no data, which counts as neither failing nor healthy");
                }
                samples.push(sample);
                record.measure(samples, *lasting);
            });
            if let Err(error) = measured.await {
                tracing::error!(%error, "the store failed");
            }
        }
    }

    pub async fn update(&self, change: impl FnOnce(&mut Known)) -> Result<(), StoreError> {
        let _alone = self.writing.lock().await;
        let mut known = self.known.borrow().clone();
        let before = known.record.clone();
        change(&mut known);
        let Known { record, samples } = &mut known;
        let changed = record.incident.clone();
        let probe = match self.settings.probe {
            Some(_) => samples.verdict().unwrap_or(Verdict::Unknown),
            None => Verdict::Healthy,
        };
        record.settle(probe, self.settings.recover_within, Timestamp::now(), |record| {
            self.request(record, samples)
        });
        if *record != before {
            self.store.write_records(&[RecordWrite::put(key(&self.name), record)], &[]).await?;
            self.announce(before.incident.as_ref(), changed.as_ref());
            self.announce(changed.as_ref(), record.incident.as_ref());
        }
        self.known.send_replace(known);
        Ok(())
    }

    /// Takes what the gate says of the task of the incident with this request.
    pub async fn note(
        &self,
        request: &Message,
        task_id: Option<&str>,
        status: &TaskStatus,
        heard_by: Way,
    ) -> Result<(), StoreError> {
        let noted = self.update(|known| {
            let Some(incident) = known
                .record
                .incident
                .as_mut()
                .filter(|it| it.request == *request && it.ending.is_none())
            else {
                return;
            };
            incident.task_id = task_id.map(Into::into);
            // The monitor has no corrected request to make, so being asked for one is an ending too.
            if countersign_protocol::is_up_to_caller(status.state) {
                let reason = status.reason().map(Into::into);
                let ran = status.message.as_ref().and_then(|it| it.metadata.get("ran")?.as_str());
                incident.ending = Some(Ending {
                    at: Timestamp::now(),
                    state: status.state,
                    reason,
                    ran: ran.map(Into::into),
                    text: status.text(),
                    heard_by,
                });
            }
        });
        noted.await
    }

    pub fn evidence(&self, record: &Record, samples: &Samples) -> Value {
        let mut evidence = json!({});
        if let Some(probe) = &self.settings.probe {
            (evidence["check"], evidence["samples"]) = (probe.describe(), json!(samples.latest));
        }
        if self.settings.alert.is_some() {
            evidence["alerts"] = record.alerts.evidence().into();
        }
        evidence
    }

    fn request(&self, record: &Record, samples: &Samples) -> Message {
        let alerts = record.alerts.evidence();
        let names: Vec<_> =
            alerts.iter().filter_map(|it| it["labels"]["alertname"].as_str()).collect();
        let reason = if record.probe_fails {
            format!("{} has failed its check for {:?}", self.name, self.settings.lasting)
        } else {
            format!("An alert is firing for {}: {}", self.name, names.join(", "))
        };
        request::request(
            &self.settings.skill,
            &self.settings.input,
            &reason,
            self.evidence(record, samples),
        )
    }

    /// Reports how one state of an incident differs from the state before.
    fn announce(&self, before: Option<&Incident>, after: Option<&Incident>) {
        let Some(after) = after else { return };
        let before = before.filter(|it| it.request == after.request);
        let say = |event, detail: String| {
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
                return say(Happening::Retrying, detail);
            }
            return say(
                Happening::Failing,
                after.request.json().unwrap_or_default()["reason"]
                    .as_str()
                    .unwrap_or_default()
                    .into(),
            );
        };
        if before.task_id != after.task_id {
            say(Happening::Asked, self.settings.skill.clone());
        }
        let pause = after.retry_pause(self.settings.recover_within);
        match &after.ending {
            Some(_) if before.ending.is_some() => {}
            Some(ending) if ending.state == TaskState::Canceled => {
                say(Happening::Withdrawn, "nothing ran".into())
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
                say(Happening::Ended, format!("{state} {reason} {text} {next}").trim().into())
            }
            None => {}
        }
        match after.recovered.filter(|_| before.recovered != after.recovered) {
            Some(true) => say(Happening::Recovered, "it is healthy again".into()),
            Some(false) => say(
                Happening::NotRecovered,
                format!(
                    "it has not been seen healthy within {:?}{}",
                    self.settings.recover_within,
                    if pause.is_some() {
                        ""
                    } else {
                        ", and the monitor will not ask again until it has"
                    }
                ),
            ),
            None => {}
        }
    }
}
