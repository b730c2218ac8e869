//! Deployments on Kubernetes, through `mcp-server-kubernetes`.
//!
//! `kubectl rollout undo` toggles between two releases, so a repeat brings the bad one back. The
//! call here is a JSON patch that tests the generation first: a replay or a race is refused.

use async_trait::async_trait;
use countersign_engine::HIDDEN;
use countersign_trust::digest;
use serde_json::{Map, Value, json};

use super::choice::{Health, Release};
use super::{Facts, Platform, Progress, Survey, object};
use crate::ending::Reason;
use crate::mcp::{CallError, Mcp, Output};

const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) struct Kubernetes {
    pub namespace: String,
}

impl Kubernetes {
    async fn get(&self, mcp: &Mcp, kind: &str, filter: (&str, &str)) -> Result<Value, CallError> {
        let arguments = json!({ "resourceType": kind, "namespace": self.namespace, "output": "json", filter.0: filter.1 });
        let answer = mcp.read("kubectl_get", object(arguments)).await?.leading_json();
        answer
            .filter(Value::is_object)
            .ok_or_else(|| CallError::Failed("kubectl_get did not answer with JSON".into()))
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

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn state(deployment: &Value) -> Value {
    json!({ "uid": deployment["metadata"]["uid"], "generation": deployment["metadata"]["generation"] })
}

/// A Deployment's or ReplicaSet's pod template, as a Deployment holds it.
fn template(object: &Value) -> Value {
    let mut template = object["spec"]["template"].clone();
    if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
        labels.remove("pod-template-hash");
    }
    template
}

/// A rollback renumbers a revision and a restart makes a new one, so the template is the identity.
fn release(object: &Value) -> Release {
    let template = template(object);
    let mut annotations =
        template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(RESTARTED_AT);
    let images: Vec<_> =
        items(&template["spec"]["containers"]).map(|container| text(&container["image"])).collect();
    Release {
        revision: text(&object["metadata"]["annotations"][REVISION]).into(),
        identity: digest::of(&(&template["metadata"]["labels"], annotations, &template["spec"])),
        image: images.join(", "),
    }
}

/// Every revision that a ReplicaSet has been, oldest first. It gets a new one each time it returns.
fn revisions(set: &Value) -> Vec<u64> {
    let annotations = &set["metadata"]["annotations"];
    text(&annotations[EARLIER_REVISIONS])
        .split(',')
        .chain([text(&annotations[REVISION])])
        .filter_map(|it| it.parse().ok())
        .collect()
}

/// Whether the revision after this set's last was a return to an older template.
fn was_rolled_back_from(set: &Value, sets: &[Value]) -> bool {
    let own = revisions(set);
    let next = own.last().map(|last| last + 1);
    sets.iter()
        .map(revisions)
        .any(|other| next.is_some_and(|it| other.contains(&it)) && other.first() < own.first())
}

fn health(set: &Value, sets: &[Value]) -> Health {
    match (count(&set["status"]["readyReplicas"]), count(&set["spec"]["replicas"])) {
        _ if was_rolled_back_from(set, sets) => Health::Bad("a rollback replaced it".into()),
        (0, 0) => Health::Presumed("it came before the current release and was scaled down, which leaves no record of its health".into()),
        (0, wanted) => Health::Bad(format!("none of its {wanted} pods is ready")),
        (ready, _) => Health::Shown(format!("it has {ready} ready pods now")),
    }
}

#[async_trait]
impl Platform for Kubernetes {
    fn tools(&self) -> &'static [&'static str] {
        &["kubectl_patch", "kubectl_get"]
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

    async fn survey(&self, mcp: &Mcp, service: &str) -> Result<Survey, CallError> {
        let deployment = self.deployment(mcp, service).await?;
        let sets = self.replica_sets(mcp, &deployment).await?;
        let (running, earlier): (Vec<_>, Vec<_>) =
            sets.iter().partition(|set| template(set) == template(&deployment));
        let mut current = release(&deployment);
        // Until the controller has seen a new template, the annotation is the previous release's.
        current.revision = running.first().map_or("pending".into(), |set| release(set).revision);
        let call = |set: &&Value| {
            let patch = json!([
                { "op": "test", "path": "/metadata/uid", "value": deployment["metadata"]["uid"] },
                { "op": "test", "path": "/metadata/generation", "value": deployment["metadata"]["generation"] },
                { "op": "replace", "path": "/spec/template", "value": template(set) },
            ]);
            json!({ "resourceType": "deployment", "name": service, "namespace": self.namespace, "patchType": "json", "patchData": patch })
        };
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
            calls: earlier.iter().map(call).collect(),
            under_way: Vec::new(),
            earlier: earlier.into_iter().map(|set| (release(set), health(set, &sets))).collect(),
            warnings: warnings
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, warning)| warning.into())
                .collect(),
        })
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
        let (now, status) = (release(&deployment), &deployment["status"]);
        let [wanted, all, updated, available] = [
            &deployment["spec"]["replicas"],
            &status["replicas"],
            &status["updatedReplicas"],
            &status["availableReplicas"],
        ]
        .map(count);
        let seen =
            count(&status["observedGeneration"]) >= count(&deployment["metadata"]["generation"]);
        Ok(if now.identity != facts.to.identity {
            Progress::Ended(
                Reason::ReleaseSuperseded,
                format!("Another release ({}) replaced the rollback before it was live", now.image),
            )
        } else if seen && updated == wanted && all == wanted && available >= wanted {
            Progress::Live
        } else if !seen || deployment["spec"]["paused"] == true {
            Progress::Queued
        } else {
            Progress::Rolling(format!(
                "{updated} of {wanted} pods are updated, {available} of {all} are available"
            ))
        })
    }
}
