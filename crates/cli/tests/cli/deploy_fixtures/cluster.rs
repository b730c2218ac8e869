//! A stand-in for `mcp-server-kubernetes` and its cluster, where every rollout is ready at once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::relay::StandIn;

const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";

/// For each Deployment, the image of each of its revisions, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Cluster(BTreeMap<String, Vec<String>>);

fn template(name: &str, image: &str) -> Value {
    json!({
        "metadata": { "labels": { "app": name } },
        "spec": { "containers": [{ "name": "main", "image": image }] },
    })
}

impl Cluster {
    pub fn release(&mut self, name: &str, image: &str) {
        self.0.entry(name.into()).or_default().push(image.into());
    }

    pub fn live(&self, name: &str) -> &str {
        self.0[name].last().unwrap()
    }

    fn deployment(&self, name: &str) -> Option<Value> {
        let revision = self.0.get(name)?.len();
        Some(json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": name,
                "namespace": "shop",
                "uid": format!("uid-of-{name}"),
                "generation": revision,
                "labels": { "app": name },
                "annotations": { REVISION: revision.to_string() },
            },
            "spec": {
                "replicas": 2,
                "selector": { "matchLabels": { "app": name } },
                "template": template(name, self.live(name)),
            },
            "status": {
                "observedGeneration": revision,
                "replicas": 2,
                "updatedReplicas": 2,
                "readyReplicas": 2,
                "availableReplicas": 2,
            },
        }))
    }

    /// One ReplicaSet for each pod template. As in Kubernetes, a set that becomes current again
    /// gets a new revision, and lists its earlier ones in an annotation.
    fn replica_sets(&self) -> Vec<Value> {
        let mut revisions = BTreeMap::<_, Vec<_>>::new();
        for (name, images) in &self.0 {
            for (index, image) in images.iter().enumerate() {
                revisions.entry((name, image)).or_default().push((index + 1).to_string());
            }
        }
        let set = |((name, image), mut revisions): ((&String, &String), Vec<String>)| {
            let (hash, pods) = (image.replace(':', ""), 2 * u32::from(self.live(name) == image));
            let mut template = template(name, image);
            template["metadata"]["labels"]["pod-template-hash"] = json!(hash);
            let mut annotations = json!({ REVISION: revisions.pop() });
            if !revisions.is_empty() {
                annotations[EARLIER_REVISIONS] = revisions.join(",").into();
            }
            json!({
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "metadata": {
                    "name": format!("{name}-{hash}"),
                    "namespace": "shop",
                    "labels": template["metadata"]["labels"],
                    "annotations": annotations,
                    "ownerReferences": [{
                        "kind": "Deployment",
                        "name": name,
                        "uid": format!("uid-of-{name}"),
                    }],
                },
                "spec": { "replicas": pods, "template": template },
                "status": { "replicas": pods, "readyReplicas": pods },
            })
        };
        revisions.into_iter().map(set).collect()
    }

    fn get(&self, arguments: &Value) -> Option<String> {
        let mut sets = self.replica_sets();
        match (arguments["resourceType"].as_str()?, arguments["name"].as_str()) {
            ("deployment", Some(name)) => return Some(self.deployment(name)?.to_string()),
            ("replicaset", Some(name)) => {
                return sets
                    .iter()
                    .find(|set| set["metadata"]["name"] == name)
                    .map(Value::to_string);
            }
            ("replicaset", None) => {}
            _ => return None,
        }
        let app = arguments["labelSelector"].as_str()?.strip_prefix("app=");
        sets.retain(|set| set["metadata"]["labels"]["app"].as_str() == app);
        match arguments["output"].as_str()? {
            "yaml" => Some(format!("apiVersion: v1\nitems: {}\nkind: List\n", json!(sets))),
            // In JSON, the real server returns little more than the name of each item of a list.
            "json" => {
                let short = |set: &Value| {
                    json!({
                        "name": set["metadata"]["name"],
                        "namespace": "shop",
                        "kind": set["kind"],
                    })
                };
                Some(json!({ "items": sets.iter().map(short).collect::<Value>() }).to_string())
            }
            _ => None,
        }
    }

    /// Applies a JSON patch whole or not at all. Only a change of image is kept.
    fn patch(&mut self, arguments: &Value) -> Option<String> {
        let name = arguments["name"].as_str().filter(|_| arguments["patchType"] == "json")?;
        let mut deployment = self.deployment(name)?;
        for step in arguments["patchData"].as_array()? {
            let found = deployment.pointer_mut(step["path"].as_str()?)?;
            match step["op"].as_str()? {
                "test" if *found == step["value"] => {}
                "replace" => *found = step["value"].clone(),
                _ => return None,
            }
        }
        let patched = &deployment["spec"]["template"];
        let image = patched["spec"]["containers"][0]["image"].as_str()?;
        (*patched == template(name, image)).then(|| self.release(name, image))?;
        Some(format!("deployment.apps/{name} patched\n"))
    }
}

impl StandIn for Cluster {
    const TOOLS: &[(&str, &[&str])] =
        &[("kubectl_get", &["resourceType"]), ("kubectl_patch", &["resourceType", "name"])];

    fn call(&mut self, tool: &str, arguments: &Value) -> Result<String, String> {
        let answer = match tool {
            _ if arguments["namespace"] != "shop" => None,
            "kubectl_get" => self.get(arguments),
            "kubectl_patch" => self.patch(arguments),
            _ => None,
        };
        answer.ok_or_else(|| format!("the cluster refuses {tool} with {arguments}"))
    }
}
