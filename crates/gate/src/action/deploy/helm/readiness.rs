//! Whether a release's workloads are ready, from the live objects that Helm shows. No I/O.

use countersign_protocol::Timestamp;
use serde_json::Value;

use super::manifest::{name_of, objects};
use crate::action::deploy::json::{count, items, text};
use crate::action::deploy::kubernetes::{current_health, deadline_exceeded, is_observed};
use crate::action::deploy::platform::CurrentHealth;

/// The kinds whose pods a rollback waits for.
pub(super) const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

pub(super) struct Workload {
    pub health: CurrentHealth,
    /// Its name, and the reason for its health.
    pub detail: String,
    /// When Kubernetes last gave up on a rollout of it, which may have been an earlier one.
    pub given_up_at: Option<Timestamp>,
}

/// Each workload that the manifest has. `live` has a list of objects for each kind.
pub(super) fn workloads(manifest: &str, live: &[Value]) -> Vec<Workload> {
    let is_workload = |object: &&Value| {
        object["apiVersion"] == "apps/v1" && KINDS.contains(&text(&object["kind"]))
    };
    let examine = |wanted: &Value| {
        let found = live.iter().flat_map(items).find(|object| is_same(wanted, object));
        let (health, why) = found.map_or_else(
            // Helm leaves out, with no error, an object that it could not get.
            || (CurrentHealth::Unhealthy, "it is missing, or the gate may not read it".into()),
            health_of,
        );
        let condition = found.filter(|object| is_observed(object)).and_then(deadline_exceeded);
        Workload {
            health,
            detail: format!("{}: {why}", name_of(wanted)),
            given_up_at: condition.and_then(|given| text(&given["lastUpdateTime"]).parse().ok()),
        }
    };
    objects(manifest, "apps/v1").iter().filter(is_workload).map(examine).collect()
}

fn is_same(wanted: &Value, live: &Value) -> bool {
    let (ours, theirs) = (&wanted["metadata"], &live["metadata"]);
    wanted["kind"] == live["kind"]
        && ours["name"] == theirs["name"]
        && (text(&ours["namespace"]).is_empty() || ours["namespace"] == theirs["namespace"])
}

fn health_of(object: &Value) -> (CurrentHealth, String) {
    let (spec, status) = (&object["spec"], &object["status"]);
    let [wanted, updated, available] = match text(&object["kind"]) {
        "Deployment" => return current_health(object),
        "StatefulSet" => {
            [&spec["replicas"], &status["updatedReplicas"], &status["availableReplicas"]]
        }
        _ => ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"]
            .map(|member| &status[member]),
    }
    .map(count);
    // The controller replaces no pod under OnDelete, and none below a partition.
    let strategy = &spec["updateStrategy"];
    let to_update = match text(&strategy["type"]) {
        "OnDelete" => 0,
        _ => wanted.saturating_sub(count(&strategy["rollingUpdate"]["partition"])),
    };
    let is_ready = is_observed(object) && updated >= to_update && available >= wanted;
    let health = if is_ready { CurrentHealth::Healthy } else { CurrentHealth::Deploying };
    (health, format!("{updated} of {wanted} pods are updated, {available} are available"))
}

/// The health of the worst of them, with the details of all that are as bad.
pub(super) fn overall(workloads: &[Workload]) -> (CurrentHealth, String) {
    let Some(worst) = workloads.iter().map(|workload| workload.health).max() else {
        return (CurrentHealth::Healthy, "Helm has deployed it, and it has no workload".into());
    };
    let as_bad = workloads.iter().filter(|workload| workload.health == worst);
    (worst, as_bad.map(|workload| &*workload.detail).collect::<Vec<_>>().join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::CurrentHealth::*;
    use super::*;

    fn health(kind: &str, spec: Value, status: Value) -> CurrentHealth {
        let manifest = format!("apiVersion: apps/v1\nkind: {kind}\nmetadata: {{name: db}}\n");
        let metadata = json!({ "name": "db", "namespace": "any" });
        let live = json!([{ "kind": kind, "metadata": metadata, "spec": spec, "status": status }]);
        assert_eq!(overall(&workloads(&manifest, &[])).0, Unhealthy);
        overall(&workloads(&manifest, &[live])).0
    }

    #[test]
    fn a_set_is_ready_once_the_pods_that_will_be_replaced_have_been_and_all_are_available() {
        for (strategy, updated, available, expected) in [
            (json!({}), 3, 3, Healthy),
            (json!({}), 2, 3, Deploying),
            (json!({}), 3, 2, Deploying),
            (json!({ "rollingUpdate": { "partition": 2 } }), 1, 3, Healthy),
            (json!({ "type": "OnDelete" }), 0, 3, Healthy),
        ] {
            let spec = json!({ "replicas": 3, "updateStrategy": strategy });
            let status = json!({ "updatedReplicas": updated, "availableReplicas": available });
            assert_eq!(health("StatefulSet", spec, status), expected);
        }
        for (updated, expected) in [(2, Healthy), (1, Deploying)] {
            let status = json!({
                "desiredNumberScheduled": 2,
                "updatedNumberScheduled": updated,
                "numberAvailable": 2,
            });
            assert_eq!(health("DaemonSet", json!({}), status), expected);
        }
    }
}
