//! Listing the services that the other skills can name.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_backend::{CallError, Output, ReadTool};
use serde_json::{Map, Value, json};

use super::facts;
use super::json::object;
use super::listings::MAX_SERVICES;
use super::platform::Platform;
use crate::action::schema::closed;
use crate::action::{Action, Answered, AnyBackend, Offer, Reporter, tool_error};
use crate::model::{Ending, Plan};

pub(super) struct Services {
    pub offer: Offer,
    pub platform: Arc<dyn Platform>,
    /// The tool that lists the services.
    pub list: ReadTool,
}

pub(super) fn offer(platform: &dyn Platform) -> Offer {
    let text = json!({ "type": "string" });
    let mut service = json!({ "name": text, "id": text, "detail": text });
    let mut description = "Lists the services".to_owned();
    if platform.lists_replicas() {
        service["replicas"] = json!({ "type": "integer" });
        description += ", with the number of instances of each";
    }
    Offer {
        description,
        input_schema: closed(json!({})),
        result_schema: Some(closed(json!({
            "services": { "type": "array", "description": "By name", "items": closed(service) },
            "truncated": { "type": "boolean", "description": "Whether there are more" },
        }))),
        facts_schema: facts::schema_of_read(platform),
        may_give_text: false,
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

    fn has_target(&self) -> bool {
        false
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        backend.read(&self.list, object(self.platform.services_arguments())).await.map(drop)
    }

    fn known_facts(&self) -> Map<String, Value> {
        facts::configured(&*self.platform)
    }

    async fn plan(&self, _: &AnyBackend, plan: &mut Plan, _: &[String]) -> Result<(), Ending> {
        plan.summary = "List the services".into();
        plan.tool = self.list.name().into();
        plan.arguments = object(self.platform.services_arguments());
        Ok(())
    }

    async fn follow(
        &self,
        _: &AnyBackend,
        Answered { answer, .. }: Answered<'_>,
        _: &dyn Reporter,
    ) -> Result<Value, Ending> {
        let mut services = self
            .platform
            .parse_services(&Output::from_value(answer))
            .ok_or_else(|| tool_error("its answer is too large, or is not a list of services"))?;
        services.sort_by(|one, other| one.name.cmp(&other.name));
        let truncated = services.len() > MAX_SERVICES;
        services.truncate(MAX_SERVICES);
        Ok(json!({ "services": services, "truncated": truncated }))
    }
}
