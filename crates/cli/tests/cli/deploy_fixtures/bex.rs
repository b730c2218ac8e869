//! A stand-in for bex, where every deploy is live at once. A service can be given by name or by id.

use std::collections::BTreeMap;

use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::relay::StandIn;

/// Each service's deploys by its name, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Bex(BTreeMap<String, Vec<Deploy>>);

#[derive(Serialize, Deserialize)]
struct Deploy {
    number: usize,
    image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rollback_of: Option<String>,
}

pub fn id_of(name: &str) -> String {
    format!("srv-{}", &digest::of(&name)["sha256:".len()..][..20])
}

impl Bex {
    pub fn release(&mut self, name: &str, image: &str, rollback_of: Option<&str>) {
        let deploys = self.0.entry(name.into()).or_default();
        let number = deploys.last().map_or(1, |last| last.number + 1);
        deploys.push(Deploy {
            number,
            image: image.into(),
            rollback_of: rollback_of.map(Into::into),
        });
    }

    /// Simulates a history so long that the earlier deploys are not on the pages that the gate
    /// reads.
    pub fn forget_all_but_the_live_deploy(&mut self, name: &str) {
        let deploys = self.0.get_mut(name).unwrap();
        deploys.drain(..deploys.len() - 1);
    }

    pub fn live(&self, name: &str) -> &str {
        &self.0[name].last().unwrap().image
    }

    /// The service's deploys as bex lists them, newest first.
    fn deploys(&self, name: &str) -> Vec<Value> {
        let show = |(age, deploy): (usize, &Deploy)| {
            let mut shown = json!({
                "id": format!("dep-{}", deploy.number),
                "status": if age == 0 { "live" } else { "deactivated" },
                "trigger": "api",
                "image": { "ref": deploy.image, "sha": digest::of(&deploy.image) },
            });
            if let Some(target) = &deploy.rollback_of {
                (shown["trigger"], shown["rollbackOf"]) = (json!("rollback"), json!(target));
            }
            shown
        };
        self.0[name].iter().rev().enumerate().map(show).collect()
    }

    fn answer(&mut self, tool: &str, arguments: &Value) -> Option<Value> {
        let service =
            |name: &String| json!({ "id": id_of(name), "name": name, "immutableName": name });
        if tool == "list_services" {
            return Some(json!({ "services": self.0.keys().map(service).collect::<Value>() }));
        }
        let given = &arguments["serviceId"];
        let name = self.0.keys().find(|name| given == *name || *given == id_of(name))?.clone();
        let deploys = self.deploys(&name);
        let named = deploys.iter().find(|deploy| deploy["id"] == arguments["deployId"]);
        match tool {
            "get_service" => return Some(service(&name)),
            "list_deploys" => {
                return Some(json!({ "deploys": deploys, "cursor": deploys.last()?["id"] }));
            }
            "get_deploy" => return named.cloned(),
            "trigger_deploy" => self.release(&name, arguments["imageUrl"].as_str()?, None),
            "rollback_deploy" => {
                self.release(&name, named?["image"]["ref"].as_str()?, named?["id"].as_str())
            }
            _ => return None,
        }
        self.deploys(&name).into_iter().next()
    }
}

impl StandIn for Bex {
    const TOOLS: &[(&str, &[&str])] = &[
        ("list_services", &[]),
        ("get_service", &["serviceId"]),
        ("list_deploys", &["serviceId"]),
        ("get_deploy", &["serviceId", "deployId"]),
        ("trigger_deploy", &["serviceId"]),
        ("cancel_deploy", &["serviceId", "deployId"]),
        ("rollback_deploy", &["serviceId", "deployId"]),
    ];

    fn call(&mut self, tool: &str, arguments: &Value) -> Result<String, String> {
        let answer = self.answer(tool, arguments).map(|answer| answer.to_string());
        answer.ok_or_else(|| format!("bex refuses {tool} with {arguments}"))
    }
}
