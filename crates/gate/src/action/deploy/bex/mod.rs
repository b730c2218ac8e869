//! Services on bex, through its own MCP tools.
//!
//! bex has no compare-and-swap and takes no idempotency key. A lost answer is reconciled on
//! what the newer deploys run, and a deploy in the moment between the recheck and the call can be overwritten.

mod calls;
mod history;
mod watch;

use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::Timestamp;
use serde_json::{Map, Value, json};

use self::calls::{CANCEL, RESTART, ROLL_BACK, SCALE, TRIGGER};
use self::history::{Deploy, history, listed, read, replicas};
use super::choice::Release;
use super::json::{items, object, text};
use super::listings::Service;
use super::listings::{Line, Logs};
use super::planned::PlannedChange;
use super::platform::{Job, Platform, PlatformCall, Progress, ServiceState};
use crate::action::AnyBackend;
use crate::action::catalog::Catalog;
use crate::model::TargetNames;
use crate::model::{ConfigError, Ending};
use crate::settings::PlatformAction;
use countersign_backend::{CallError, Output, ReadTool};

const LIST_SERVICES: &str = "list_services";
const GET_SERVICE: &str = "get_service";
const LIST_DEPLOYS: &str = "list_deploys";
const GET_DEPLOY: &str = "get_deploy";
/// The largest page that bex gives.
const PAGE: usize = 100;
/// bex allows a build 120 minutes and a rollout 15, and takes a few more to say that one has failed.
const READY_TIMEOUT: Duration = Duration::from_secs(150 * 60);
/// How far back logs are read: as long as every plan keeps them. bex's own default is an hour.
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
            list_services: catalog.platforms_read(LIST_SERVICES)?,
            get_service: catalog.platforms_read(GET_SERVICE)?,
            list_deploys: catalog.platforms_read(LIST_DEPLOYS)?,
            get_deploy: catalog.platforms_read(GET_DEPLOY)?,
        })
    }

    /// bex's record of a service that is named by its id or its name.
    async fn get_service(&self, backend: &AnyBackend, service: &str) -> Result<Value, CallError> {
        let answer =
            backend.read(&self.get_service, object(json!({ "serviceId": service }))).await?;
        read(answer.leading_json().as_ref().filter(|it| !text(&it["id"]).is_empty()), GET_SERVICE)
    }

    async fn list_deploys(
        &self,
        backend: &AnyBackend,
        service: &str,
    ) -> Result<Vec<Value>, CallError> {
        listed(&backend.read(&self.list_deploys, object(self.look(service))).await?, "deploys")
    }
}

/// The name by which a service can be addressed. Its `name` is a label, which anyone can change.
fn name_of(service: &Value) -> Option<&str> {
    service["immutableName"].as_str().filter(|name| !name.is_empty())
}

/// The service as the plan's call names it.
fn called<'a>(planned: &PlannedChange<'a>) -> &'a str {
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

    fn more_input(&self, action: PlatformAction) -> Value {
        match action {
            // A branch could move after it was approved, so only a commit's hash is taken.
            PlatformAction::Release => {
                json!({ "commit": { "type": "string", "pattern": "^[0-9a-f]{7,64}$", "description": "The hash of the commit to build, in place of an image" } })
            }
            PlatformAction::Scale => {
                json!({ "replicas": { "type": "integer", "minimum": 1, "maximum": 100 } })
            }
            _ => json!({}),
        }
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
        // An older bex tells only the label, which is the name until someone changes it.
        let otherwise = if service == id { record["name"].as_str().unwrap_or(id) } else { service };
        Ok(Some(TargetNames { id: id.into(), name: name_of(&record).unwrap_or(otherwise).into() }))
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        backend.read(&self.list_services, Map::new()).await.map(drop)
    }

    fn look(&self, service: &str) -> Value {
        json!({ "serviceId": service, "limit": PAGE })
    }

    async fn survey_from(&self, _: &AnyBackend, seen: Output) -> Result<ServiceState, CallError> {
        history::survey(Value::Null, listed(&seen, "deploys")?)
    }

    async fn survey(
        &self,
        backend: &AnyBackend,
        service: &str,
        _: &mut Map<String, Value>,
    ) -> Result<ServiceState, CallError> {
        let record = self.get_service(backend, service).await?;
        let deploys = self.list_deploys(backend, text(&record["id"])).await?;
        let name = name_of(&record).or(record["name"].as_str()).filter(|_| record["id"] == service);
        let name = name.filter(|name| *name != service).map(Into::into);
        Ok(ServiceState { name, ..history::survey(record, deploys)? })
    }

    fn release(
        &self,
        survey: &ServiceState,
        input: &Value,
    ) -> Result<(Release, PlatformCall), Ending> {
        let (argument, wanted) =
            input.get("commit").map_or(("imageUrl", &input["image"]), |it| ("commitId", it));
        let name = text(wanted);
        let release = Release { identity: name.into(), image: name.into(), ..Release::default() };
        Ok((release, calls::deploy(survey, TRIGGER, json!({ argument: wanted }), Vec::new())))
    }

    fn roll_back(&self, survey: &ServiceState, to: &Release) -> PlatformCall {
        calls::roll_back(survey, to)
    }

    fn restart(&self, survey: &ServiceState) -> PlatformCall {
        calls::deploy(survey, RESTART, json!({}), Vec::new())
    }

    fn scale(&self, survey: &ServiceState, replicas: u64) -> PlatformCall {
        calls::scale(survey, replicas)
    }

    async fn is_unchanged(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
    ) -> Result<bool, CallError> {
        let service = called(planned);
        Ok(match planned.facts.replicas {
            Some(planned) => replicas(&self.get_service(backend, service).await?) == planned.from,
            None => {
                history::state(&history(&self.list_deploys(backend, service).await?)?)
                    == planned.facts.state
            }
        })
    }

    async fn find_job(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        answer: Option<&Output>,
    ) -> Result<Option<Job>, CallError> {
        let service = called(planned);
        let answered =
            answer.and_then(Output::leading_json).filter(|_| planned.plan.tool != RESTART);
        let id = if let Some(wanted) = planned.facts.replicas {
            let was_taken = answer.is_some()
                || replicas(&self.get_service(backend, service).await?) == wanted.to;
            was_taken.then(|| service.into())
        } else if let Ok(deploy) = read::<Deploy>(answered.as_ref(), &planned.plan.tool) {
            Some(deploy.id)
        } else {
            let deploys = history(&self.list_deploys(backend, service).await?)?;
            watch::job(planned, &deploys).map(|deploy| deploy.id.clone())
        };
        Ok(id.map(|id| Job { id, rewritten: None }))
    }

    async fn progress(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        job: &Job,
    ) -> Result<Progress, CallError> {
        let service = called(planned);
        if let Some(wanted) = planned.facts.replicas {
            return Ok(watch::scaling(
                planned,
                &self.get_service(backend, service).await?,
                wanted.to,
            ));
        }
        let deploys = history(&self.list_deploys(backend, service).await?)?;
        if let Some(deploy) = deploys.iter().find(|deploy| deploy.id == job.id) {
            return Ok(watch::progress(planned, deploy, &deploys));
        }
        // So many deploys have followed that it is off the page.
        let arguments = object(json!({ "serviceId": service, "deployId": job.id }));
        let answer = backend.read(&self.get_deploy, arguments).await?.leading_json();
        Ok(watch::progress(planned, &read(answer.as_ref(), GET_DEPLOY)?, &deploys))
    }

    fn ask_for_logs(&self, input: &Value, lines: usize) -> Value {
        json!({ "resource": [input["service"]], "limit": lines.min(PAGE), "startTime": Timestamp::now() - LOG_WINDOW })
    }

    fn read_logs(&self, answer: &Value) -> Logs {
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

    fn ask_for_services(&self) -> Value {
        json!({})
    }

    fn read_services(&self, answer: &Output) -> Option<Vec<Service>> {
        let records = listed(answer, "services").ok()?;
        let services = records.iter().map(|record| Service {
            name: name_of(record).unwrap_or(text(&record["name"])).into(),
            id: text(&record["id"]).into(),
            replicas: replicas(record),
            detail: text(&record["phase"]).into(),
        });
        Some(services.collect())
    }
}
