//! Deployments on Kubernetes, through `mcp-server-kubernetes`.

mod difference;
mod hiding;
mod objects;
mod owners;
mod patch;
mod reads;
mod sets;
mod watch;

use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::Timestamp;
use serde_json::{Map, Value, json};

use self::objects::{condition, is_observed, release, template};
pub(super) use self::reads::Kubernetes;
use self::reads::{GET, resource};
use super::choice::Release;
use super::input::service;
use super::json::{count, items, object, text};
use super::listings::Service;
use super::listings::{Line, Logs};
use super::planned::PlannedChange;
use super::platform::{Job, Platform, PlatformCall, Progress, ServiceState};
use crate::action::AnyBackend;
use crate::model::Plan;
use crate::model::{Ending, Reason};
use crate::settings::PlatformAction;
use countersign_backend::{CallError, Output};

pub(super) const CHANGING_TOOLS: [&str; 1] = [patch::TOOL];
/// The default of a Deployment's own `progressDeadlineSeconds`.
const READY_TIMEOUT: Duration = Duration::from_secs(600);
/// The pauses in which planning waits for the controller to see the latest change.
const SETTLING: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1500)];

impl Kubernetes {
    async fn survey_of(
        &self,
        backend: &AnyBackend,
        deployment: Value,
    ) -> Result<ServiceState, CallError> {
        let sets = self.replica_sets(backend, &deployment).await?;
        let (mut current, wanted) = (release(&deployment), template(&deployment));
        // Until the controller has seen a new template, the annotation is the previous release's.
        current.revision = "pending".into();
        let mut earlier = Vec::new();
        for (set, health) in sets.iter().zip(objects::health(&sets)).rev() {
            if template(set) == wanted {
                current.revision = release(set).revision;
            } else {
                earlier.push((release(set), health));
            }
        }
        earlier.reverse();
        Ok(ServiceState {
            name: None,
            current,
            condition: condition(&deployment),
            incoming: None,
            replicas: count(&deployment["spec"]["replicas"]),
            source: deployment,
            records: sets,
            earlier,
            failed: Vec::new(),
            under_way: Vec::new(),
        })
    }
}

#[async_trait]
impl Platform for Kubernetes {
    fn tools(&self, action: PlatformAction) -> &'static [&'static str] {
        match action {
            PlatformAction::Status | PlatformAction::Services => &[GET],
            PlatformAction::Logs => &["kubectl_logs"],
            _ => &[patch::TOOL, GET],
        }
    }

    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn ready_timeout(&self) -> Duration {
        READY_TIMEOUT
    }

    fn more_input(&self, action: PlatformAction) -> Value {
        match action {
            PlatformAction::Scale => {
                json!({ "replicas": { "type": "integer", "minimum": 0, "maximum": i32::MAX } })
            }
            _ => {
                json!({ "container": { "type": "string", "pattern": "^[a-z0-9][a-z0-9-]*$", "maxLength": 63, "description": "Which container, where a pod has several" } })
            }
        }
    }

    fn more_facts(&self) -> Value {
        json!({
            "labels": { "type": "object", "additionalProperties": { "type": "string" } },
            "difference": { "type": "array" },
        })
    }

    fn hide(&self, plan: &mut Plan) {
        hiding::hide_template(plan);
    }

    fn publishable_error(&self, error: String) -> String {
        hiding::publishable_error(error)
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        let query = self.query("replicaset", ("labelSelector", "countersign-doctor"), "json");
        resource(&backend.read(&self.get, object(query)).await?).map(drop)
    }

    fn look(&self, service: &str) -> Value {
        self.query("deployment", ("name", service), "json")
    }

    async fn survey_from(
        &self,
        backend: &AnyBackend,
        seen: Output,
    ) -> Result<ServiceState, CallError> {
        self.survey_of(backend, resource(&seen)?).await
    }

    async fn survey(
        &self,
        backend: &AnyBackend,
        service: &str,
        facts: &mut Map<String, Value>,
    ) -> Result<ServiceState, CallError> {
        let mut deployment = self.deployment(backend, service).await?;
        // The controller is about to number a new template, which would make the plan stale.
        for pause in SETTLING {
            if is_observed(&deployment) {
                break;
            }
            tokio::time::sleep(pause).await;
            deployment = self.deployment(backend, service).await?;
        }
        facts.insert("labels".into(), object(deployment["metadata"]["labels"].clone()).into());
        self.survey_of(backend, deployment).await
    }

    fn release(
        &self,
        survey: &ServiceState,
        input: &Value,
    ) -> Result<(Release, PlatformCall), Ending> {
        let (deployment, image) = (&survey.source, &input["image"]);
        let names: Vec<_> = items(&deployment["spec"]["template"]["spec"]["containers"])
            .map(|container| text(&container["name"]))
            .collect();
        let index = match input["container"].as_str() {
            Some(named) => names.iter().position(|it| *it == named),
            None => (names.len() == 1).then_some(0),
        };
        let index = index.ok_or_else(|| {
            Ending::new(Reason::UnknownContainer, format!("`container` must be one of {names:?}"))
        })?;
        let mut changed = deployment.clone();
        changed["spec"]["template"]["spec"]["containers"][index]["image"] = image.clone();
        if changed == *deployment {
            return Err(Ending::new(
                Reason::NoChange,
                format!("The Deployment already names the image {image}"),
            ));
        }
        let call = patch::set_image(deployment, index, &template(&changed));
        Ok((Release { revision: String::new(), ..release(&changed) }, call))
    }

    fn roll_back(&self, survey: &ServiceState, to: &Release) -> PlatformCall {
        let set = survey.records.iter().find(|set| release(set) == *to);
        patch::set_template(&survey.source, &template(set.unwrap_or(&survey.source)))
    }

    fn restart(&self, survey: &ServiceState) -> PlatformCall {
        patch::restart(&survey.source, Timestamp::now())
    }

    fn scale(&self, survey: &ServiceState, replicas: u64) -> PlatformCall {
        patch::scale(&survey.source, replicas)
    }

    fn precondition(&self, state: Value) -> Value {
        patch::precondition(state)
    }

    async fn is_unchanged(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
    ) -> Result<bool, CallError> {
        let deployment = self.deployment(backend, service(planned.plan)).await?;
        Ok(patch::still_applies(&planned.facts.state, &deployment))
    }

    async fn find_job(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        answer: Option<&Output>,
    ) -> Result<Option<Job>, CallError> {
        let deployment = self.deployment(backend, service(planned.plan)).await?;
        Ok(watch::job(planned, &deployment, answer.is_some()))
    }

    async fn progress(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        job: &Job,
    ) -> Result<Progress, CallError> {
        let deployment = self.deployment(backend, service(planned.plan)).await?;
        let timed_out_set = match watch::timed_out_set(&deployment) {
            Some(name) => self.get(backend, "replicaset", name).await.ok(),
            None => None,
        };
        Ok(watch::progress(planned, job, &deployment, timed_out_set.as_ref()))
    }

    fn ask_for_logs(&self, input: &Value, lines: usize) -> Value {
        let mut arguments = object(
            json!({ "resourceType": "deployment", "name": input["service"], "namespace": self.namespace, "tail": lines, "timestamps": true }),
        );
        arguments.extend(input.get("container").map(|it| ("container".into(), it.clone())));
        arguments.into()
    }

    fn read_logs(&self, answer: &Value) -> Logs {
        read_logs(answer)
    }

    /// A list of whole Deployments can be more than the server passes on, and kubectl's table cannot.
    fn ask_for_services(&self) -> Value {
        json!({ "resourceType": "deployment", "namespace": self.namespace, "output": "wide" })
    }

    fn read_services(&self, answer: &Output) -> Option<Vec<Service>> {
        let table = answer.data().ok()?;
        let rows = table.as_str()?.lines().skip(1).map(|row| {
            let mut cells = row.split_whitespace();
            let (name, (ready, wanted)) = (cells.next()?, cells.next()?.split_once('/')?);
            Some(Service {
                name: name.into(),
                id: name.into(),
                replicas: wanted.parse().ok()?,
                detail: format!("{ready} of {wanted} pods are ready"),
            })
        });
        rows.collect()
    }
}

/// In place of a log that it could not read, the server puts an error, which has no timestamp.
pub(crate) fn read_logs(answer: &Value) -> Logs {
    let mut logs = Logs::default();
    for (pod, log) in answer["logs"].as_object().into_iter().flatten() {
        if let Some(error) = text(log).strip_prefix("Error: ") {
            logs.unreadable.push(format!("{pod}: {}", error.trim()));
            continue;
        }
        logs.lines.extend(text(log).lines().map(|line| {
            let stamped = line
                .split_once(' ')
                .and_then(|(time, text)| Some((Some(time.parse().ok()?), text)));
            let (time, text) = stamped.unwrap_or((None, line));
            Line { time, instance: pod.clone(), text: text.into() }
        }));
    }
    logs
}
