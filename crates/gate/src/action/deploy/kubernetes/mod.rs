//! Deployments on Kubernetes, through `mcp-server-kubernetes`.
//!
//! `kubectl rollout undo` toggles between two releases, so a repeat brings the bad one back. The
//! call here is a JSON patch that tests the generation first: a replay or a race is refused.

mod objects;

use async_trait::async_trait;
use countersign_engine::HIDDEN;
use serde_json::{Map, Value, json};

use self::objects::{
    condition, count, health, items, release, revisions, rollout, state, template, text,
};
use super::choice::Release;
use super::logs::{Line, Logs};
use super::{Facts, Platform, Progress, Survey, object};
use crate::ending::{Ending, Reason};
use crate::mcp::{CallError, Mcp, Output};
use crate::settings::PlatformAction;

pub(super) struct Kubernetes {
    pub namespace: String,
}

impl Kubernetes {
    fn query(&self, kind: &str, filter: (&str, &str)) -> Value {
        json!({ "resourceType": kind, "namespace": self.namespace, "output": "json", filter.0: filter.1 })
    }

    async fn get(&self, mcp: &Mcp, kind: &str, filter: (&str, &str)) -> Result<Value, CallError> {
        resource(&mcp.read("kubectl_get", object(self.query(kind, filter))).await?)
    }

    /// The call that replaces one part of a Deployment, unless it has changed since it was read.
    fn swap(&self, deployment: &Value, path: &str, value: &Value) -> Value {
        let metadata = &deployment["metadata"];
        let patch = json!([
            { "op": "test", "path": "/metadata/uid", "value": metadata["uid"] },
            { "op": "test", "path": "/metadata/generation", "value": metadata["generation"] },
            { "op": "replace", "path": path, "value": value },
        ]);
        json!({ "resourceType": "deployment", "name": metadata["name"], "namespace": self.namespace, "patchType": "json", "patchData": patch })
    }

    async fn deployment(&self, mcp: &Mcp, name: &str) -> Result<Value, CallError> {
        self.get(mcp, "deployment", ("name", name)).await
    }

    /// The server's lists leave out annotations and templates, so each set is read by name.
    async fn replica_sets(&self, mcp: &Mcp, deployment: &Value) -> Result<Vec<Value>, CallError> {
        let labels =
            deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<_> =
            labels.map(|(name, value)| format!("{name}={}", text(value))).collect();
        let listed = self.get(mcp, "replicaset", ("labelSelector", &selector.join(","))).await?;
        let mut sets = Vec::new();
        for item in items(&listed["items"]) {
            let set = self.get(mcp, "replicaset", ("name", text(&item["name"]))).await?;
            if items(&set["metadata"]["ownerReferences"])
                .any(|owner| owner["uid"] == deployment["metadata"]["uid"])
            {
                sets.push(set);
            }
        }
        sets.sort_by_key(|set| std::cmp::Reverse(revisions(set).pop()));
        Ok(sets)
    }
}

fn resource(answer: &Output) -> Result<Value, CallError> {
    answer
        .leading_json()
        .filter(Value::is_object)
        .ok_or_else(|| CallError::Failed("kubectl_get did not answer with JSON".into()))
}

#[async_trait]
impl Platform for Kubernetes {
    fn tools(&self, action: PlatformAction) -> &'static [&'static str] {
        match action {
            PlatformAction::Rollback | PlatformAction::Release => &["kubectl_patch", "kubectl_get"],
            PlatformAction::Status => &["kubectl_get"],
            PlatformAction::Logs => &["kubectl_logs"],
        }
    }

    fn more_input(&self, _: PlatformAction) -> Value {
        json!({ "container": { "type": "string", "pattern": "^[a-z0-9][a-z0-9-]*$", "maxLength": 63, "description": "Which container, where a pod has several" } })
    }

    async fn try_reading(&self, mcp: &Mcp) -> Result<(), CallError> {
        self.get(mcp, "replicaset", ("labelSelector", "countersign-doctor")).await.map(drop)
    }

    fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A template can hold secrets in its environment and commands, and the requester may have no
    /// right to read it. The plan's facts name the images.
    fn hide(&self, arguments: &mut Map<String, Value>) {
        let patches =
            arguments.get_mut("patchData").and_then(Value::as_array_mut).into_iter().flatten();
        patches
            .filter(|patch| patch["path"] == "/spec/template")
            .for_each(|patch| patch["value"] = HIDDEN.into());
    }

    fn look(&self, service: &str) -> Value {
        self.query("deployment", ("name", service))
    }

    async fn survey_from(&self, mcp: &Mcp, _: &str, seen: Output) -> Result<Survey, CallError> {
        let deployment = resource(&seen)?;
        let sets = self.replica_sets(mcp, &deployment).await?;
        let (running, earlier): (Vec<_>, Vec<_>) =
            sets.iter().partition(|set| template(set) == template(&deployment));
        let mut current = release(&deployment);
        // Until the controller has seen a new template, the annotation is the previous release's.
        current.revision = running.first().map_or("pending".into(), |set| release(set).revision);
        let warnings = [
            (
                deployment["spec"]["paused"] == true,
                "The Deployment is paused, so nothing rolls out until it is resumed.",
            ),
            (
                deployment["spec"]["replicas"] == 0,
                "The Deployment is scaled to zero, so no pod will show that the release works.",
            ),
        ];
        Ok(Survey {
            state: state(&deployment),
            current,
            condition: condition(&deployment),
            calls: earlier
                .iter()
                .map(|set| self.swap(&deployment, "/spec/template", &template(set)))
                .collect(),
            under_way: Vec::new(),
            earlier: earlier.into_iter().map(|set| (release(set), health(set, &sets))).collect(),
            warnings: warnings
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, warning)| warning.into())
                .collect(),
            source: deployment,
            failed: Vec::new(),
        })
    }

    fn release(&self, survey: &Survey, input: &Value) -> Result<(Release, Value), Ending> {
        let (deployment, image) = (&survey.source, &input["image"]);
        let names: Vec<_> = items(&deployment["spec"]["template"]["spec"]["containers"])
            .map(|it| text(&it["name"]))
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
        let call =
            self.swap(deployment, &format!("/spec/template/spec/containers/{index}/image"), image);
        Ok((Release { revision: String::new(), ..release(&changed) }, call))
    }

    async fn state(&self, mcp: &Mcp, service: &str) -> Result<Value, CallError> {
        Ok(state(&self.deployment(mcp, service).await?))
    }

    async fn find_job(
        &self,
        mcp: &Mcp,
        service: &str,
        facts: &Facts,
        answer: Option<&Output>,
    ) -> Result<Option<String>, CallError> {
        let applied = answer.is_some()
            || release(&self.deployment(mcp, service).await?).identity == facts.to.identity;
        Ok(applied.then(|| {
            format!("{}/{service}@{}", self.namespace, count(&facts.state["generation"]) + 1)
        }))
    }

    async fn progress(
        &self,
        mcp: &Mcp,
        service: &str,
        facts: &Facts,
        _job: &str,
    ) -> Result<Progress, CallError> {
        let deployment = self.deployment(mcp, service).await?;
        let now = release(&deployment);
        // An admission webhook may have rewritten our own patch, as when it pins a tag to a digest.
        let is_ours = count(&deployment["metadata"]["generation"])
            == count(&facts.state["generation"]) + 1
            && deployment["metadata"]["uid"] == facts.state["uid"];
        if is_ours || now.identity == facts.to.identity {
            return Ok(rollout(&deployment));
        }
        Ok(Progress::Ended(
            Reason::ReleaseSuperseded,
            format!(
                "Another release ({}) replaced the {} before it was live",
                now.image,
                facts.noun()
            ),
        ))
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
