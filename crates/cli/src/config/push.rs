//! The `[push]` table.

use countersign_gate::settings::ConfigError;
use countersign_trust::WebhookPolicy;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PushTable {
    allow_http: bool,
    allow_networks: Vec<String>,
}

impl PushTable {
    pub fn policy(&self) -> Result<WebhookPolicy, ConfigError> {
        let policy = if self.allow_http {
            WebhookPolicy::default().allow_http()
        } else {
            WebhookPolicy::default()
        };
        self.allow_networks.iter().try_fold(policy, |policy, text| match text.parse::<IpNet>() {
            Ok(network) => Ok(policy.allow_network(network.addr(), network.prefix_len())),
            Err(_) => Err(ConfigError::new(
                &["push", "allow_networks"],
                format!("{text:?} is not a network"),
                "write it as \"10.0.0.0/8\"",
            )),
        })
    }
}
