//! The monitor as an A2A agent, so that a supervisor can check a request's evidence for itself.

use std::sync::Arc;

use countersign_engine::{Agent, HandlerError, Outcome, Turn, TurnError};
use countersign_protocol::{AgentSkill, Part};
use serde_json::{Value, json};

use crate::monitor::Monitor;
use crate::probe::Health;
use crate::service::ServiceState;

const SKILL: &str = "service.health";
pub const HEALTH_SCOPE: &str = "skill:service.health";
const INPUT_TYPE: &str = "application/vnd.countersign.service.health.input.v1+json";
const RESULT_TYPE: &str = "application/vnd.countersign.service.health.result.v1+json";

impl Monitor {
    pub fn agent(self: &Arc<Self>) -> Agent {
        let mut skill = AgentSkill::new(
            SKILL,
            "Measures a service now, and shows its alerts and its latest incident",
        );
        skill.examples =
            vec![json!({ "skill": SKILL, "input": { "service": "app-x" } }).to_string()];
        skill.input_modes = ["application/json", "text/plain", INPUT_TYPE].map(Into::into).into();
        skill.output_modes = vec![RESULT_TYPE.into()];
        let monitor = self.clone();
        Agent::new(&self.name, &self.description, move |turn| health(monitor.clone(), turn))
            .version(env!("CARGO_PKG_VERSION"))
            .restricted_skill(skill, HEALTH_SCOPE)
            .skill_types(SKILL, INPUT_TYPE, RESULT_TYPE)
            .schema(INPUT_TYPE, input_schema())
            .schema(RESULT_TYPE, result_schema())
    }
}

fn input_schema() -> Value {
    json!({
        "type": "object",
        "properties": { "service": { "type": "string" } },
        "required": ["service"],
    })
}

fn result_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "service": { "type": "string" },
            "status": { "enum": ["healthy", "failing", "unknown"] },
            "evidence": { "type": "object" },
            "incident": { "type": ["object", "null"] },
        },
        "required": ["service", "status", "evidence", "incident"],
    })
}

async fn health(monitor: Arc<Monitor>, turn: Turn) -> Result<Outcome, HandlerError> {
    let request: Value = turn.input()?;
    let name = request.get("input").unwrap_or(&request)["service"].as_str().unwrap_or_default();
    let service = monitor.services.get(name).ok_or_else(|| {
        TurnError::InvalidInput(format!(
            "`service` must be one of {:?}",
            monitor.services.keys().collect::<Vec<_>>()
        ))
    })?;
    let ServiceState { stored, mut samples } = service.state.borrow().clone();
    if let Some(probe) = &service.settings.probe {
        samples.push(probe.sample().await);
    }
    // The absence of alerts does not show that a service is healthy. Only a probe can.
    let status = if stored.alerts.any_firing() {
        Health::Failing
    } else {
        samples.verdict().unwrap_or(Health::Unknown)
    };
    let incident = stored.incident.as_ref().map(|incident| {
        json!({
            "since": incident.since,
            "retries": incident.retries,
            "taskId": incident.task_id,
            "ending": incident.ending,
            "recovered": incident.recovered,
            "isOver": incident.is_over,
        })
    });
    let result = json!({
        "service": name,
        "status": status,
        "evidence": service.evidence(&stored, &samples),
        "incident": incident,
    });
    Ok(Outcome::complete(Part::data(result).with_media_type(RESULT_TYPE)))
}
