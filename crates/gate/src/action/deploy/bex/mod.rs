//! Services on bex, through its own MCP tools.
//!
//! bex has no compare-and-swap and takes no idempotency key. A lost answer is reconciled on
//! what the newer deploys run, and a deploy in the moment between the recheck and the call can be overwritten.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::choice::{Health, Release};
use super::logs::{Line, Logs};
use super::{Condition, Facts, Platform, Progress, Survey, object};
use crate::ending::{Ending, Reason};
use crate::mcp::{CallError, Mcp, Output};
use crate::settings::PlatformAction;

/// The largest page that bex gives.
const PAGE: usize = 100;

pub(super) struct Bex;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Deploy {
    id: String,
    status: String,
    rollback_of: Option<String>,
    #[serde(default)]
    image: Value,
    #[serde(default)]
    commit: Value,
    failure_reason: Option<String>,
}

impl Deploy {
    fn release(&self) -> Release {
        let first = |values: [&Value; 3]| {
            values
                .into_iter()
                .filter_map(Value::as_str)
                .find(|it| !it.is_empty())
                .unwrap_or(&self.id)
                .to_owned()
        };
        Release {
            revision: self.id.clone(),
            identity: first([&self.image["sha"], &self.commit["id"], &self.image["ref"]]),
            image: first([&self.image["ref"], &self.commit["id"], &self.image["sha"]]),
        }
    }

    fn is_rollback(&self) -> bool {
        self.rollback_of.as_ref().is_some_and(|it| !it.is_empty())
    }

    fn carries_out(&self, facts: &Facts) -> bool {
        if facts.is_rollback() {
            return self.rollback_of.as_ref() == Some(&facts.to.revision);
        }
        let builds_it =
            self.commit["id"].as_str().is_some_and(|it| it.starts_with(&facts.to.identity));
        !self.is_rollback() && (builds_it || self.image["ref"] == facts.to.identity)
    }

    fn is_queued(&self) -> bool {
        matches!(&*self.status, "created" | "queued")
    }

    fn is_open(&self) -> bool {
        self.is_queued() || self.status.ends_with("_in_progress")
    }

    fn was_live(&self) -> bool {
        matches!(&*self.status, "live" | "deactivated")
    }
}

fn read<T: for<'a> Deserialize<'a>>(value: Option<&Value>, tool: &str) -> Result<T, CallError> {
    value.and_then(|it| T::deserialize(it).ok()).ok_or_else(|| {
        CallError::Failed(format!(
            "the answer of {tool} does not have the shape that bex documents"
        ))
    })
}

/// Newest first. Older versions of bex wrap the list in an object.
fn listed(answer: &Output) -> Result<Vec<Deploy>, CallError> {
    read(answer.leading_json().as_ref().map(|it| it.get("deploys").unwrap_or(it)), "list_deploys")
}

async fn deploys(mcp: &Mcp, service: &str) -> Result<Vec<Deploy>, CallError> {
    listed(&mcp.read("list_deploys", object(Bex.look(service))).await?)
}

fn condition(current: &Deploy, deploys: &[Deploy]) -> (Condition, String) {
    match (deploys.iter().find(|it| it.is_open()), deploys.first()) {
        (Some(open), _) => (Condition::Deploying, format!("deploy {} is {}", open.id, open.status)),
        _ if current.status != "live" => (
            Condition::Unhealthy,
            format!("no deploy is live; {} is {}", current.id, current.status),
        ),
        (_, Some(newest)) if newest.id != current.id => (
            Condition::Healthy,
            format!("it is live; the newer deploy {} is {}", newest.id, newest.status),
        ),
        _ => (Condition::Healthy, "it passed bex's checks and is live".into()),
    }
}

/// A deploy that has moved on a step since the plan is shipping, and may be someone's hotfix.
fn state(deploys: &[Deploy]) -> Value {
    let open: Vec<_> = deploys
        .iter()
        .filter(|it| it.is_open())
        .map(|it| format!("{} {}", it.id, it.status))
        .collect();
    json!({ "latest": deploys.first().map(|it| &it.id), "live": deploys.iter().find(|it| it.status == "live").map(|it| &it.id), "open": open })
}

#[async_trait]
impl Platform for Bex {
    fn tools(&self, action: PlatformAction) -> &'static [&'static str] {
        match action {
            PlatformAction::Rollback => &["rollback_deploy", "list_deploys", "get_deploy"],
            PlatformAction::Release => &["trigger_deploy", "list_deploys", "get_deploy"],
            PlatformAction::Status => &["list_deploys"],
            PlatformAction::Logs => &["list_logs"],
        }
    }

    /// A branch could move after it was approved, so only a commit's hash is taken.
    fn more_input(&self, action: PlatformAction) -> Value {
        let commit = json!({ "type": "string", "pattern": "^[0-9a-f]{7,64}$", "description": "The hash of the commit to build, in place of an image" });
        if action == PlatformAction::Release { json!({ "commit": commit }) } else { json!({}) }
    }

    async fn try_reading(&self, mcp: &Mcp) -> Result<(), CallError> {
        mcp.read("list_services", Default::default()).await.map(drop)
    }

    fn look(&self, service: &str) -> Value {
        json!({ "serviceId": service, "limit": PAGE })
    }

    async fn survey_from(&self, _: &Mcp, service: &str, seen: Output) -> Result<Survey, CallError> {
        let deploys = listed(&seen)?;
        let at = deploys.iter().position(|it| it.status == "live").unwrap_or(0);
        let current = deploys
            .get(at)
            .ok_or_else(|| CallError::Failed("the service has no deploys".into()))?;
        let earlier: Vec<_> = deploys[at + 1..].iter().filter(|it| it.was_live()).collect();
        // What someone else rolled back from is no better than what we did.
        let successors = std::iter::once(current).chain(earlier.iter().copied());
        let left: Vec<_> = earlier
            .iter()
            .zip(successors)
            .filter(|(_, next)| next.is_rollback())
            .map(|(it, _)| it.release().identity)
            .collect();
        let health = |release: &Release| {
            let latest_return =
                deploys.iter().find(|it| it.rollback_of.as_ref() == Some(&release.revision));
            if left.contains(&release.identity) {
                Health::Bad("a rollback replaced it".into())
            } else if latest_return.is_some_and(|it| it.status.ends_with("_failed")) {
                Health::Bad("the last rollback to it failed".into())
            } else {
                Health::Shown(
                    "it passed bex's checks and was live until a newer deploy replaced it".into(),
                )
            }
        };
        let mut warnings = vec![
            "This leaves auto-deploy as it is. If it is on, the next push deploys over this."
                .to_owned(),
        ];
        warnings.extend(deploys.iter().filter(|it| it.is_open()).map(|it| {
            format!(
                "Deploy {} is {}; this will replace it, perhaps after queuing behind it.",
                it.id, it.status
            )
        }));
        Ok(Survey {
            state: state(&deploys),
            current: current.release(),
            condition: condition(current, &deploys),
            source: Value::Null,
            failed: deploys
                .iter()
                .filter(|it| it.status.ends_with("_failed"))
                .map(Deploy::release)
                .collect(),
            calls: earlier
                .iter()
                .map(|it| json!({ "serviceId": service, "deployId": it.id }))
                .collect(),
            earlier: earlier.iter().map(|it| (it.release(), health(&it.release()))).collect(),
            under_way: deploys
                .iter()
                .filter(|it| it.is_open())
                .filter_map(|it| it.rollback_of.clone())
                .collect(),
            warnings,
        })
    }

    fn release(&self, _: &Survey, input: &Value) -> Result<(Release, Value), Ending> {
        let (argument, wanted) =
            input.get("commit").map_or(("imageUrl", &input["image"]), |it| ("commitId", it));
        let name = wanted.as_str().unwrap_or_default();
        let release =
            Release { revision: String::new(), identity: name.into(), image: name.into() };
        Ok((release, json!({ "serviceId": input["service"], argument: wanted })))
    }

    async fn state(&self, mcp: &Mcp, service: &str) -> Result<Value, CallError> {
        Ok(state(&deploys(mcp, service).await?))
    }

    async fn find_job(
        &self,
        mcp: &Mcp,
        service: &str,
        facts: &Facts,
        answer: Option<&Output>,
    ) -> Result<Option<String>, CallError> {
        if let Ok(started) =
            read::<Deploy>(answer.and_then(Output::leading_json).as_ref(), "rollback_deploy")
        {
            return Ok(Some(started.id));
        }
        let since_plan = deploys(mcp, service)
            .await?
            .into_iter()
            .take_while(|it| facts.state["latest"] != *it.id);
        Ok(since_plan.filter(|it| it.carries_out(facts)).last().map(|it| it.id))
    }

    async fn progress(
        &self,
        mcp: &Mcp,
        service: &str,
        facts: &Facts,
        job: &str,
    ) -> Result<Progress, CallError> {
        let answer = mcp
            .read("get_deploy", object(json!({ "serviceId": service, "deployId": job })))
            .await?
            .leading_json();
        let deploy: Deploy = read(answer.as_ref(), "get_deploy")?;
        let superseded = || {
            Progress::Ended(
                Reason::ReleaseSuperseded,
                format!("A newer deploy replaced the {}, {job}", facts.noun()),
            )
        };
        Ok(match &*deploy.status {
            "live" => Progress::Live(deploy.id.clone()),
            "deactivated" => superseded(),
            "canceled"
                if deploys(mcp, service).await?.first().is_some_and(|newest| newest.id != job) =>
            {
                superseded()
            }
            "canceled" => Progress::Ended(
                Reason::ReleaseCanceled,
                format!("The {}, {job}, was canceled on bex", facts.noun()),
            ),
            status if status.ends_with("_failed") => Progress::Ended(
                Reason::ReleaseNotReady,
                format!(
                    "The release never became ready: {}",
                    deploy.failure_reason.as_deref().unwrap_or(status)
                ),
            ),
            _ if deploy.is_queued() => Progress::Queued,
            status => Progress::Rolling(format!("deploy {job} is {status}")),
        })
    }

    fn ask_for_logs(&self, input: &Value, lines: usize) -> Value {
        json!({ "resource": [input["service"]], "limit": lines.min(PAGE) })
    }

    fn read_logs(&self, answer: &Value) -> Logs {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let lines = answer["logs"].as_array().into_iter().flatten().map(|entry| Line {
            time: text(&entry["timestamp"]).parse().ok(),
            instance: text(&entry["labels"]["instance"]),
            text: text(&entry["message"]),
        });
        Logs { lines: lines.collect(), unreadable: Vec::new() }
    }
}
