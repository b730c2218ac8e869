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
use super::facts::Planned;
use super::logs::{Line, Logs};
use super::platform::{Call, Job, Platform, Progress, Survey};
use super::services::Service;
use super::{items, object, text};
use crate::action::Spellings;
use crate::ending::Ending;
use crate::mcp::{CallError, Mcp, Output};
use crate::settings::PlatformAction;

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

pub(super) struct Bex;

/// bex's record of a service that is named by its id or its name.
async fn get_service(mcp: &Mcp, service: &str) -> Result<Value, CallError> {
    let answer = mcp.read(GET_SERVICE, object(json!({ "serviceId": service }))).await?;
    read(answer.leading_json().as_ref().filter(|it| !text(&it["id"]).is_empty()), GET_SERVICE)
}

/// The name by which a service can be addressed. Its `name` is a label, which anyone can change.
fn name_of(service: &Value) -> Option<&str> {
    service["immutableName"].as_str().filter(|name| !name.is_empty())
}

async fn list_deploys(mcp: &Mcp, service: &str) -> Result<Vec<Value>, CallError> {
    listed(&mcp.read(LIST_DEPLOYS, object(Bex.look(service))).await?, "deploys")
}

/// The service as the plan's call names it.
fn called<'a>(planned: &Planned<'a>) -> &'a str {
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

    fn spelled_in(&self) -> Option<&'static str> {
        Some("service")
    }

    async fn spellings(&self, mcp: &Mcp, service: &str) -> Result<Option<Spellings>, CallError> {
        let record = get_service(mcp, service).await?;
        let id = text(&record["id"]);
        // An older bex tells only the label, which is the name until someone changes it.
        let otherwise = if service == id { record["name"].as_str().unwrap_or(id) } else { service };
        Ok(Some(Spellings { id: id.into(), name: name_of(&record).unwrap_or(otherwise).into() }))
    }

    async fn try_reading(&self, mcp: &Mcp) -> Result<(), CallError> {
        mcp.read(LIST_SERVICES, Map::new()).await.map(drop)
    }

    fn look(&self, service: &str) -> Value {
        json!({ "serviceId": service, "limit": PAGE })
    }

    async fn survey_from(&self, _: &Mcp, seen: Output) -> Result<Survey, CallError> {
        history::survey(Value::Null, listed(&seen, "deploys")?)
    }

    async fn survey(
        &self,
        mcp: &Mcp,
        service: &str,
        _: &mut Map<String, Value>,
    ) -> Result<Survey, CallError> {
        let record = get_service(mcp, service).await?;
        let deploys = list_deploys(mcp, text(&record["id"])).await?;
        let name = name_of(&record).or(record["name"].as_str()).filter(|_| record["id"] == service);
        let name = name.filter(|name| *name != service).map(Into::into);
        Ok(Survey { name, ..history::survey(record, deploys)? })
    }

    fn release(&self, survey: &Survey, input: &Value) -> Result<(Release, Call), Ending> {
        let (argument, wanted) =
            input.get("commit").map_or(("imageUrl", &input["image"]), |it| ("commitId", it));
        let name = text(wanted);
        let release = Release { identity: name.into(), image: name.into(), ..Release::default() };
        Ok((release, calls::deploy(survey, TRIGGER, json!({ argument: wanted }), Vec::new())))
    }

    fn roll_back(&self, survey: &Survey, to: &Release) -> Call {
        calls::roll_back(survey, to)
    }

    fn restart(&self, survey: &Survey) -> Call {
        calls::deploy(survey, RESTART, json!({}), Vec::new())
    }

    fn scale(&self, survey: &Survey, replicas: u64) -> Call {
        calls::scale(survey, replicas)
    }

    async fn is_unchanged(&self, mcp: &Mcp, planned: &Planned<'_>) -> Result<bool, CallError> {
        let service = called(planned);
        Ok(match planned.facts.replicas {
            Some(planned) => replicas(&get_service(mcp, service).await?) == planned.from,
            None => {
                history::state(&history(&list_deploys(mcp, service).await?)?) == planned.facts.state
            }
        })
    }

    async fn find_job(
        &self,
        mcp: &Mcp,
        planned: &Planned<'_>,
        answer: Option<&Output>,
    ) -> Result<Option<Job>, CallError> {
        let service = called(planned);
        let answered =
            answer.and_then(Output::leading_json).filter(|_| planned.plan.tool != RESTART);
        let id = if let Some(wanted) = planned.facts.replicas {
            let was_taken =
                answer.is_some() || replicas(&get_service(mcp, service).await?) == wanted.to;
            was_taken.then(|| service.into())
        } else if let Ok(deploy) = read::<Deploy>(answered.as_ref(), &planned.plan.tool) {
            Some(deploy.id)
        } else {
            let deploys = history(&list_deploys(mcp, service).await?)?;
            watch::job(planned, &deploys).map(|deploy| deploy.id.clone())
        };
        Ok(id.map(|id| Job { id, rewritten: None }))
    }

    async fn progress(
        &self,
        mcp: &Mcp,
        planned: &Planned<'_>,
        job: &Job,
    ) -> Result<Progress, CallError> {
        let service = called(planned);
        if let Some(wanted) = planned.facts.replicas {
            return Ok(watch::scaling(planned, &get_service(mcp, service).await?, wanted.to));
        }
        let deploys = history(&list_deploys(mcp, service).await?)?;
        if let Some(deploy) = deploys.iter().find(|deploy| deploy.id == job.id) {
            return Ok(watch::progress(planned, deploy, &deploys));
        }
        // So many deploys have followed that it is off the page.
        let arguments = object(json!({ "serviceId": service, "deployId": job.id }));
        let answer = mcp.read(GET_DEPLOY, arguments).await?.leading_json();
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
