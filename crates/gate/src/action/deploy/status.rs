//! Reading a service's current release, its health and its history.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_backend::{CallError, Output};
use serde_json::{Map, Value, json};

use super::choice::PastHealth;
use super::facts;
use super::input::{input_schema, service_name};
use super::json::object;
use super::listings::MAX_HISTORY;
use super::platform::{Platform, ServiceState};
use crate::action::schema::closed;
use crate::action::{Action, Answered, AnyBackend, Offer, Reporter};
use crate::model::{Ending, Plan, TargetNames};
use crate::settings::PlatformAction;

pub(super) struct Status {
    pub offer: Offer,
    pub platform: Arc<dyn Platform>,
}

pub(super) fn offer(platform: &dyn Platform) -> Offer {
    let text = json!({ "type": "string" });
    let release = |health: &[&str]| {
        closed(json!({
            "revision": text,
            "image": text,
            "health": { "enum": health },
            "detail": text,
        }))
    };
    Offer {
        description: "Shows a service's current release, its health, and the releases before it"
            .into(),
        input_schema: input_schema([]),
        result_schema: Some(closed(json!({
            "service": text,
            "current": release(&["healthy", "deploying", "unhealthy"]),
            "history": {
                "type": "array",
                "items": release(&["healthy", "unknown", "unhealthy"]),
                "description": "Newest first",
            },
        }))),
        facts_schema: facts::schema_of_read(platform),
        may_give_text: false,
    }
}

#[async_trait]
impl Action for Status {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn target(&self, input: &Value) -> Option<String> {
        super::input::target(input)
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    fn target_argument(&self) -> Option<&'static str> {
        self.platform.target_argument()
    }

    async fn target_names(
        &self,
        backend: &AnyBackend,
        target: &str,
    ) -> Result<Option<TargetNames>, Ending> {
        Ok(self.platform.target_names(backend, target).await?)
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        self.platform.try_reading(backend).await
    }

    fn known_facts(&self) -> Map<String, Value> {
        facts::configured(&*self.platform)
    }

    async fn plan(&self, _: &AnyBackend, plan: &mut Plan, _: &[String]) -> Result<(), Ending> {
        plan.summary = format!("Read the status of {}", service_name(plan));
        plan.tool = self.platform.tools(PlatformAction::Status)[0].into();
        plan.arguments = object(self.platform.status_arguments(service_name(plan)));
        Ok(())
    }

    async fn follow(
        &self,
        backend: &AnyBackend,
        Answered { plan, answer, .. }: Answered<'_>,
        _: &dyn Reporter,
    ) -> Result<Value, Ending> {
        let state = self
            .platform
            .state_from_status(backend, service_name(plan), Output::from_value(answer))
            .await;
        let ServiceState { current, health, health_detail: detail, earlier, .. } =
            state.map_err(|error| {
                let Ending { reason, text, .. } = error.into();
                Ending::after_call(reason, text)
            })?;
        let history = earlier.iter().take(MAX_HISTORY).map(|(release, health)| {
            let (health, detail) = match health {
                PastHealth::Shown(why) => ("healthy", why),
                PastHealth::Presumed(why) => ("unknown", why),
                PastHealth::Bad(why) => ("unhealthy", why),
            };
            json!({
                "revision": release.revision,
                "image": release.image,
                "health": health,
                "detail": detail,
            })
        });
        Ok(json!({
            "service": service_name(plan),
            "current": {
                "revision": current.revision,
                "image": current.image,
                "health": health,
                "detail": detail,
            },
            "history": history.collect::<Value>(),
        }))
    }
}
