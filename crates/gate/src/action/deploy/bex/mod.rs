//! Services on bex, through its own MCP tools.
//!
//! This file implements [`Platform`], and the others do no I/O: `history` interprets a service's
//! deploys, `calls` builds each call, and `watch` follows it.
//!
//! bex has no compare-and-swap and takes no idempotency key. So a lost answer is reconciled by
//! looking at what the newer deploys run, and a deploy that starts between the recheck and the call
//! can be overwritten.

mod calls;
mod history;
mod watch;

use std::time::Duration;

use async_trait::async_trait;
use countersign_backend::{CallError, Output, ReadTool};
use countersign_protocol::Timestamp;
use serde_json::{Map, Value, json};

use self::calls::{CANCEL, RESTART, ROLL_BACK, SCALE, TRIGGER};
use self::history::{Deploy, history, parse, parse_list, replicas};
use super::choice::Release;
use super::json::{items, object, text};
use super::listings::{Line, Logs, Service};
use super::planned::PlannedChange;
use super::platform::{Operation, Platform, PlatformCall, Progress, ServiceState, Workloads};
use crate::action::AnyBackend;
use crate::action::catalog::Catalog;
use crate::model::{ConfigError, Ending, TargetNames};
use crate::settings::PlatformAction;

const LIST_SERVICES: &str = "list_services";
const GET_SERVICE: &str = "get_service";
const LIST_DEPLOYS: &str = "list_deploys";
const GET_DEPLOY: &str = "get_deploy";
/// The largest page that bex gives.
const PAGE: usize = 100;
/// bex allows 120 minutes for a build and 15 for a rollout, and takes a few more to report a
/// failure.
const READY_TIMEOUT: Duration = Duration::from_secs(150 * 60);
/// How far back logs are read: the time for which every bex pricing plan keeps them. bex's own
/// default is an hour.
const LOG_WINDOW: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) const CHANGING_TOOLS: [&str; 5] = [TRIGGER, ROLL_BACK, CANCEL, RESTART, SCALE];

pub(super) struct Bex {
    list_services: ReadTool,
    get_service: ReadTool,
    list_deploys: ReadTool,
    get_deploy: ReadTool,
}

impl Bex {
    pub fn new(catalog: &Catalog) -> Result<Self, ConfigError> {
        Ok(Self {
            list_services: catalog.platform_read(LIST_SERVICES)?,
            get_service: catalog.platform_read(GET_SERVICE)?,
            list_deploys: catalog.platform_read(LIST_DEPLOYS)?,
            get_deploy: catalog.platform_read(GET_DEPLOY)?,
        })
    }

    /// bex's record of a service that is named by its id or its name.
    async fn get_service(&self, backend: &AnyBackend, service: &str) -> Result<Value, CallError> {
        let answer =
            backend.read(&self.get_service, object(json!({ "serviceId": service }))).await?;
        parse(
            answer.leading_json().as_ref().filter(|record| !text(&record["id"]).is_empty()),
            GET_SERVICE,
        )
    }

    async fn list_deploys(
        &self,
        backend: &AnyBackend,
        service: &str,
    ) -> Result<Vec<Value>, CallError> {
        parse_list(
            &backend.read(&self.list_deploys, object(self.status_arguments(service))).await?,
            "deploys",
        )
    }
}

/// The name by which a service can be addressed. Its `name` member is only a display name, which
/// anyone can change.
fn name_of(service: &Value) -> Option<&str> {
    service["immutableName"].as_str().filter(|name| !name.is_empty())
}

/// The service as the plan's call names it.
fn service_id<'a>(planned: &PlannedChange<'a>) -> &'a str {
    text(planned.argument("serviceId"))
}

#[async_trait]
impl Platform for Bex {
    fn tools(&self, action: PlatformAction) -> &'static [&'static str] {
        match action {
            PlatformAction::Services => &[LIST_SERVICES],
            PlatformAction::Status => &[LIST_DEPLOYS, GET_SERVICE],
            PlatformAction::Logs => &["list_logs", GET_SERVICE],
            PlatformAction::Release => &[TRIGGER, LIST_DEPLOYS, GET_DEPLOY, GET_SERVICE],
            PlatformAction::Rollback => {
                &[ROLL_BACK, CANCEL, TRIGGER, LIST_DEPLOYS, GET_DEPLOY, GET_SERVICE]
            }
            PlatformAction::Restart => &[RESTART, LIST_DEPLOYS, GET_DEPLOY, GET_SERVICE],
            PlatformAction::Scale => &[SCALE, LIST_DEPLOYS, GET_SERVICE],
        }
    }

    fn ready_timeout(&self) -> Duration {
        READY_TIMEOUT
    }

    fn target_argument(&self) -> Option<&'static str> {
        Some("service")
    }

    async fn target_names(
        &self,
        backend: &AnyBackend,
        service: &str,
    ) -> Result<Option<TargetNames>, CallError> {
        let record = self.get_service(backend, service).await?;
        let id = text(&record["id"]);
        // An older bex gives only the display name, which is the same until someone edits it.
        let fallback = if service == id { record["name"].as_str().unwrap_or(id) } else { service };
        Ok(Some(TargetNames { id: id.into(), name: name_of(&record).unwrap_or(fallback).into() }))
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        backend.read(&self.list_services, Map::new()).await.map(drop)
    }

    fn status_arguments(&self, service: &str) -> Value {
        json!({ "serviceId": service, "limit": PAGE })
    }

    async fn state_from_status(
        &self,
        _: &AnyBackend,
        _: &str,
        answer: Output,
    ) -> Result<ServiceState, CallError> {
        history::service_state(Value::Null, parse_list(&answer, "deploys")?)
    }

    async fn read_state(
        &self,
        backend: &AnyBackend,
        service: &str,
        _: &mut Map<String, Value>,
    ) -> Result<ServiceState, CallError> {
        let record = self.get_service(backend, service).await?;
        let deploys = self.list_deploys(backend, text(&record["id"])).await?;
        let name = name_of(&record).or(record["name"].as_str()).filter(|_| record["id"] == service);
        let name = name.filter(|name| *name != service).map(Into::into);
        Ok(ServiceState { name, ..history::service_state(record, deploys)? })
    }

    fn roll_back(&self, state: &ServiceState, to: &Release) -> PlatformCall {
        calls::roll_back(state, to)
    }

    async fn is_unchanged(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
    ) -> Result<bool, CallError> {
        let service = service_id(planned);
        Ok(match planned.facts.replicas {
            Some(planned) => replicas(&self.get_service(backend, service).await?) == planned.from,
            None => {
                history::snapshot(&history(&self.list_deploys(backend, service).await?)?)
                    == planned.facts.snapshot
            }
        })
    }

    async fn find_operation(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        answer: Option<&Output>,
    ) -> Result<Option<Operation>, CallError> {
        let service = service_id(planned);
        let answered =
            answer.and_then(Output::leading_json).filter(|_| planned.plan.tool != RESTART);
        let id = if let Some(wanted) = planned.facts.replicas {
            let was_accepted = answer.is_some()
                || replicas(&self.get_service(backend, service).await?) == wanted.to;
            was_accepted.then(|| service.into())
        } else if let Ok(deploy) = parse::<Deploy>(answered.as_ref(), &planned.plan.tool) {
            Some(deploy.id)
        } else {
            let deploys = history(&self.list_deploys(backend, service).await?)?;
            watch::find_deploy(planned, &deploys).map(|deploy| deploy.id.clone())
        };
        Ok(id.map(|id| Operation { id, ..Operation::default() }))
    }

    async fn progress(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        operation: &Operation,
    ) -> Result<Progress, CallError> {
        let service = service_id(planned);
        if let Some(wanted) = planned.facts.replicas {
            return Ok(watch::scaling(
                planned,
                &self.get_service(backend, service).await?,
                wanted.to,
            ));
        }
        let deploys = history(&self.list_deploys(backend, service).await?)?;
        if let Some(deploy) = deploys.iter().find(|deploy| deploy.id == operation.id) {
            return Ok(watch::progress(planned, deploy, &deploys));
        }
        // So many deploys have followed this one that it is not on the first page.
        let arguments = object(json!({ "serviceId": service, "deployId": operation.id }));
        let answer = backend.read(&self.get_deploy, arguments).await?.leading_json();
        Ok(watch::progress(planned, &parse(answer.as_ref(), GET_DEPLOY)?, &deploys))
    }

    fn services_arguments(&self) -> Value {
        json!({})
    }

    fn parse_services(&self, answer: &Output) -> Option<Vec<Service>> {
        let records = parse_list(answer, "services").ok()?;
        let services = records.iter().map(|record| Service {
            name: name_of(record).unwrap_or(text(&record["name"])).into(),
            id: text(&record["id"]).into(),
            replicas: Some(replicas(record)),
            detail: text(&record["phase"]).into(),
        });
        Some(services.collect())
    }
}

impl Workloads for Bex {
    fn extra_input(&self, action: PlatformAction) -> Value {
        match action {
            // A branch could move after it was approved, so only a commit's hash is taken.
            PlatformAction::Release => {
                json!({
                    "commit": {
                        "type": "string",
                        "pattern": "^[0-9a-f]{7,64}$",
                        "description": "The hash of the commit to build, in place of an image",
                    },
                })
            }
            PlatformAction::Scale => {
                json!({ "replicas": { "type": "integer", "minimum": 1, "maximum": 100 } })
            }
            _ => json!({}),
        }
    }

    fn release(
        &self,
        state: &ServiceState,
        input: &Value,
    ) -> Result<(Release, PlatformCall), Ending> {
        let (argument, wanted) = input
            .get("commit")
            .map_or(("imageUrl", &input["image"]), |commit| ("commitId", commit));
        let name = text(wanted);
        let release = Release { identity: name.into(), image: name.into(), ..Release::default() };
        Ok((release, calls::deploy(state, TRIGGER, json!({ argument: wanted }), Vec::new())))
    }

    fn restart(&self, state: &ServiceState) -> PlatformCall {
        calls::deploy(state, RESTART, json!({}), Vec::new())
    }

    fn scale(&self, state: &ServiceState, replicas: u64) -> PlatformCall {
        calls::scale(state, replicas)
    }

    fn logs_arguments(&self, input: &Value, lines: usize) -> Value {
        json!({
            "resource": [input["service"]],
            "limit": lines.min(PAGE),
            "startTime": Timestamp::now() - LOG_WINDOW,
        })
    }

    fn parse_logs(&self, answer: &Value) -> Logs {
        let lines = items(&answer["logs"]).map(|entry| {
            let labels = &entry["labels"];
            let instance = items(labels).find(|label| label["name"] == "instance");
            Line {
                time: text(&entry["timestamp"]).parse().ok(),
                // An older bex gives the labels as an object.
                instance: text(instance.map_or(&labels["instance"], |label| &label["value"]))
                    .into(),
                text: text(&entry["message"]).into(),
            }
        });
        Logs { lines: lines.collect(), unreadable: Vec::new() }
    }
}
