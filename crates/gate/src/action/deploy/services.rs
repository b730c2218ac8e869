//! Listing the services that the other skills can name.

use async_trait::async_trait;
use countersign_engine::Turn;
use countersign_protocol::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::platform::Platform;
use super::{facts, object};
use crate::Plan;
use crate::action::schema::closed;
use crate::action::{Action, Offer, tool_error};
use crate::ending::Ending;
use crate::mcp::{CallError, Mcp, Output};
use crate::settings::PlatformAction;
use crate::target::History;

const MAX_SERVICES: usize = 1000;

pub(super) struct Services {
    pub offer: Offer,
    pub platform: Box<dyn Platform>,
}

#[derive(Serialize)]
pub(super) struct Service {
    pub name: String,
    /// The same as the name, where the platform has no other.
    pub id: String,
    /// How many instances it should have.
    pub replicas: u64,
    /// How it stands, in the platform's words.
    pub detail: String,
}

pub(super) fn offer(platform: &dyn Platform) -> Offer {
    let text = json!({ "type": "string" });
    let service =
        json!({ "name": text, "id": text, "replicas": { "type": "integer" }, "detail": text });
    Offer {
        description: "Lists the services, with the number of instances of each".into(),
        input_schema: closed(json!({})),
        result_schema: Some(closed(json!({
            "services": { "type": "array", "description": "By name", "items": closed(service) },
            "truncated": { "type": "boolean", "description": "Whether there are more" },
        }))),
        facts_schema: facts::schema_of_read(platform),
    }
}

#[async_trait]
impl Action for Services {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn target(&self, _: &Value) -> Option<String> {
        None
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    async fn try_reading(&self, mcp: &Mcp) -> Result<(), CallError> {
        let tool = self.platform.tools(PlatformAction::Services)[0];
        mcp.read(tool, object(self.platform.ask_for_services())).await.map(drop)
    }

    fn known_facts(&self) -> Map<String, Value> {
        facts::configured(&*self.platform)
    }

    async fn plan(&self, _: &Mcp, plan: &mut Plan, _: &History) -> Result<(), Ending> {
        plan.summary = "List the services".into();
        plan.tool = self.platform.tools(PlatformAction::Services)[0].into();
        plan.arguments = object(self.platform.ask_for_services());
        Ok(())
    }

    async fn follow(
        &self,
        _: &Mcp,
        _: &Plan,
        answer: Value,
        _: Timestamp,
        _: &Turn,
    ) -> Result<Value, Ending> {
        let mut services = self
            .platform
            .read_services(&Output::from_value(answer))
            .ok_or_else(|| tool_error("its answer is too large, or is not a list of services"))?;
        services.sort_by(|one, other| one.name.cmp(&other.name));
        let truncated = services.len() > MAX_SERVICES;
        services.truncate(MAX_SERVICES);
        Ok(json!({ "services": services, "truncated": truncated }))
    }
}
