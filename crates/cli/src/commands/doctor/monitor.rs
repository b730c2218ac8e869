//! The checks of a monitor's config. They read the gate's card, and send it no request.

use std::path::Path;
use std::time::Duration;

use countersign_client::{ClientBuilder, ClientError};
use countersign_gate::{REQUEST_TYPE, scope_of};
use countersign_monitor::settings::ServiceSettings;
use countersign_monitor::{Health, Probe, Sample};
use countersign_protocol::{AgentCard, AgentSkill, ErrorKind, schemas};

use super::common::Doctor;
use crate::config;
use crate::failure::Result;
use crate::print::findings::Level;

const GATE_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn examine(file: &Path) -> Result<Doctor> {
    let config = config::monitor::load(file)?;
    let mut doctor = Doctor::new("monitor", "monitor");
    doctor.pass("config", "it can be read, with its secrets");
    let keys = doctor.store(&config.store).await;
    doctor.address(&config.listener, keys).await;
    let card = doctor.gate(config.monitor.gate.client).await;
    for (name, watched) in &config.monitor.services {
        doctor.request(&format!("request for {name}"), watched, card.as_ref());
        if let Some(probe) = &watched.probe {
            doctor.probe(&format!("measurement of {name}"), probe).await;
        }
    }
    Ok(doctor)
}

impl Doctor {
    /// Returns the gate's extended card, which has just the skills that the monitor may use.
    async fn gate(&mut self, client: ClientBuilder) -> Option<AgentCard> {
        let fetch = async { client.connect().await?.extended_card().await };
        let fetched = tokio::time::timeout(GATE_TIMEOUT, fetch).await.unwrap_or_else(|_| {
            Err(ClientError::Unreachable(format!("it did not answer within {GATE_TIMEOUT:?}")))
        });
        let error = match fetched {
            Ok(card) => {
                self.pass("gate", "its card is signed, and it accepts the monitor's credential");
                return Some(card.card().clone());
            }
            Err(error) => error,
        };
        let help = match error {
            ClientError::Untrusted(_) => "check `url` and `jwks` in [gate]",
            _ if error.kind() == Some(ErrorKind::Unauthenticated) => {
                "check `token` or `oauth` in [gate], and that the gate has an identity for it"
            }
            _ => "check that the gate is running, and `url` in [gate]",
        };
        self.add("gate", Level::Fail, error, help);
        None
    }

    fn request(&mut self, check: &str, watched: &ServiceSettings, card: Option<&AgentCard>) {
        let Some(card) = card else {
            return self.add(check, Level::Skip, "the gate cannot be used", "");
        };
        let id = &watched.skill;
        let Some(skill) = card.skill(id) else {
            let help = format!(
                "check `skill`, and that the monitor's identity at the gate has the scope {}",
                scope_of(id)
            );
            let problem = format!("the gate does not offer the monitor the skill {id:?}");
            return self.add(check, Level::Fail, problem, &help);
        };
        let validator = input_validator(card, skill);
        match validator.as_ref().and_then(|schema| schema.validate(&watched.input).err()) {
            // The value is masked, since an input may hold a secret.
            Some(fault) => self.add(
                check,
                Level::Fail,
                format!("{id} would refuse input{}: {}", fault.instance_path(), fault.masked()),
                "correct `input`; `countersign card get --extended` shows the skill's schema",
            ),
            None => self.pass(check, format!("the monitor may ask for {id}, with this input")),
        }
    }

    async fn probe(&mut self, check: &str, probe: &Probe) {
        let Sample { verdict, value, problem, .. } = probe.sample().await;
        let seen = problem.unwrap_or_else(|| format!("it gives {value}"));
        match verdict {
            Health::Healthy => self.pass(check, format!("it is healthy: {seen}")),
            Health::Failing => self.add(
                check,
                Level::Warn,
                format!("it is failing, so a running monitor would ask the gate: {seen}"),
                "if the service is well, check `health`, or `query` and its threshold",
            ),
            Health::Unknown => self.add(
                check,
                Level::Fail,
                format!("there is no data, so no failure would be seen: {seen}"),
                "check `query`, and [prometheus]",
            ),
        }
    }
}

/// A validator for the skill's input. Two of a skill's input modes have a schema: that of a whole
/// request, and that of the input alone, which is the one wanted here.
fn input_validator(card: &AgentCard, skill: &AgentSkill) -> Option<jsonschema::Validator> {
    let (_, schema) = schemas::of(card).find(|(media_type, _)| {
        *media_type != REQUEST_TYPE && skill.input_modes.iter().any(|mode| mode == media_type)
    })?;
    jsonschema::validator_for(schema).ok()
}
