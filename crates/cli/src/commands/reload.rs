//! Reloading the policy and the identities on SIGHUP.

use std::path::Path;

use countersign_gate::Gate;
use countersign_gate::admin::serving;
use countersign_server::{Handle, ServiceAccess};

use crate::config::{self, Source};
use crate::failure::Failure;

/// The config without its identities, its policy file and its time zone: the part that only a
/// restart applies.
pub fn restart_only_part(config: &Source) -> toml::Table {
    let mut tables: toml::Table = config.parse_toml().unwrap_or_default();
    tables.remove("identities");
    if let toml::Value::Table(policy) = tables.entry("policy").or_insert(toml::Table::new().into())
    {
        policy.retain(|key, _| key != "file" && key != "time_zone");
    }
    tables
}

pub async fn gate(file: &Path, gate: &Gate, handle: &Handle, started_with: &toml::Table) {
    let reloaded = config::load(file, None).and_then(|(config, sources)| {
        ServiceAccess(handle)
            .replace_credentials(&config.listener.credentials)
            .map_err(Failure::other)?;
        gate.reload(config.gate);
        Ok(sources.config)
    });
    serving::after_reload(gate, reloaded.as_ref().ok().map(|config| config.text.as_str())).await;
    match reloaded {
        Ok(config) if restart_only_part(&config) == *started_with => {
            tracing::info!("reloaded the policy and the identities")
        }
        Ok(_) => tracing::warn!(
            "reloaded the policy and the identities; the config's other changes need a restart"
        ),
        Err(failure) => log_failure(&failure),
    }
}

pub fn monitor(file: &Path, handle: &Handle) {
    let reloaded = config::monitor::load(file).and_then(|config| {
        ServiceAccess(handle)
            .replace_credentials(&config.listener.credentials)
            .map_err(Failure::other)
    });
    match reloaded {
        Ok(()) => tracing::info!("reloaded the identities; any other change needs a restart"),
        Err(failure) => log_failure(&failure),
    }
}

fn log_failure(failure: &Failure) {
    tracing::error!(
        cause = ?failure.to_string(),
        advice = failure.advice(),
        "nothing was reloaded, and the old settings stay in force"
    );
}
