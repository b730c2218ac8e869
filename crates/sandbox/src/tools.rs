//! What each of the platform's tools does.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::Timestamp;
use serde_json::{Value, json};

use crate::model::Source;
use crate::{Deploy, Deploys};

/// Each tool's name, description and required arguments.
pub(crate) const TOOLS: [(&str, &str, &[&str]); 10] = [
    ("list_services", "Lists the services", &[]),
    ("get_service", "Gets one service", &["serviceId"]),
    ("list_deploys", "Lists a service's deploys, newest first", &["serviceId"]),
    ("get_deploy", "Gets one deploy", &["serviceId", "deployId"]),
    ("list_logs", "Reads the latest lines of services' logs", &[]),
    ("trigger_deploy", "Deploys an image, or a commit", &["serviceId"]),
    ("rollback_deploy", "Deploys an earlier deploy's image again", &["serviceId", "deployId"]),
    ("cancel_deploy", "Ends a deploy that is not yet live", &["serviceId", "deployId"]),
    ("restart_service", "Deploys the live release again", &["serviceId"]),
    ("scale_service", "Sets `numInstances`", &["serviceId"]),
];

/// How far back a read of logs goes if it has no `startTime`.
const DEFAULT_LOG_WINDOW: Duration = Duration::from_secs(3600);

/// One call of a tool. Its errors are the messages that the caller gets.
pub(crate) struct ToolCall<'a> {
    pub deploys: &'a Arc<Deploys>,
    pub arguments: Value,
}

impl ToolCall<'_> {
    pub fn run(&self, tool: &str, may_write: bool) -> Result<String, String> {
        let deploys = self.deploys;
        let answer = match tool {
            "list_services" => {
                let services = deploys.names().into_iter().map(|name| deploys.describe(&name));
                json!({ "services": services.collect::<Value>() })
            }
            "get_service" => deploys.describe(&self.service()?),
            "list_deploys" => return self.list_deploys(),
            "get_deploy" => self.deploy()?.to_json(),
            "list_logs" => self.list_logs()?,
            _ if !may_write => return Err("this credential is read-only".into()),
            "trigger_deploy" => {
                let commit = self.text("commitId").map(|id| Source::Commit(id.into()));
                let source =
                    commit.or(self.text("imageUrl").map(|url| Source::Image(url.into())))?;
                deploys.queue_source(&self.service()?, source, "api", None, None).0.to_json()
            }
            "rollback_deploy" => self.roll_back()?,
            "cancel_deploy" => {
                deploys.cancel(&self.deploy()?.id).ok_or("the deploy has already ended")?.to_json()
            }
            "restart_service" => self.restart()?,
            "scale_service" => {
                let wanted = self.arguments["numInstances"]
                    .as_u64()
                    .filter(|count| (1..=100).contains(count));
                deploys.scale(&self.service()?, wanted.ok_or("numInstances must be 1 to 100")?);
                deploys.describe(&self.service()?)
            }
            _ => return Err(format!("there is no tool {tool:?}")),
        };
        Ok(answer.to_string())
    }

    fn text(&self, name: &str) -> Result<&str, String> {
        self.arguments[name].as_str().ok_or(format!("{name} is required"))
    }

    fn limit(&self, default: u64) -> usize {
        self.arguments["limit"].as_u64().unwrap_or(default).clamp(1, 100) as usize
    }

    fn name_of(&self, id_or_name: &str) -> Result<String, String> {
        self.deploys.name_of(id_or_name).ok_or(format!("there is no service {id_or_name:?}"))
    }

    fn service(&self) -> Result<String, String> {
        self.name_of(self.text("serviceId")?)
    }

    fn history(&self) -> Result<impl Iterator<Item = Deploy>, String> {
        let service = self.service()?;
        Ok(self.deploys.all().into_iter().filter(move |deploy| deploy.service == service))
    }

    fn deploy(&self) -> Result<Deploy, String> {
        let id = self.text("deployId")?;
        self.history()?.find(|deploy| deploy.id == id).ok_or(format!("there is no deploy {id:?}"))
    }

    fn list_deploys(&self) -> Result<String, String> {
        let page: Vec<_> = self.history()?.take(self.limit(10)).collect();
        let listed: Value = page.iter().map(Deploy::to_json).collect();
        Ok(format!("{listed}\n\ncursor: {}", page.last().map_or("", |deploy| &deploy.id)))
    }

    fn list_logs(&self) -> Result<Value, String> {
        let name =
            self.name_of(self.arguments["resource"][0].as_str().ok_or("resource is required")?)?;
        let start = match self.text("startTime") {
            Ok(time) => time.parse().map_err(|_| "startTime is not a time")?,
            Err(_) => Timestamp::now() - DEFAULT_LOG_WINDOW,
        };
        let lines = self
            .deploys
            .with_service(&name, |service| service.log_since(&name, start, self.limit(20)));
        Ok(json!({ "logs": lines }))
    }

    /// Deploys an earlier deploy again: its image is pulled by the same name, and runs with its
    /// settings.
    fn roll_back(&self) -> Result<Value, String> {
        match self.deploy()? {
            Deploy { status: "deactivated", id, service, source, settings, .. } => {
                let (queued, _) = self.deploys.queue_source(
                    &service,
                    source,
                    "rollback",
                    Some(id),
                    Some(settings),
                );
                Ok(queued.to_json())
            }
            Deploy { status: "live", .. } => Err("that deploy is the live one".into()),
            _ => Err("only a deploy that has been live can be rolled back to".into()),
        }
    }

    /// Deploys the live image again, pinned by its digest. Returns the service, and not the deploy.
    fn restart(&self) -> Result<Value, String> {
        let live = self.deploys.live(&self.service()?).ok_or("no deploy is live")?;
        let source = match (live.source, live.digest) {
            (Source::Image(name), Some(digest)) if !name.contains('@') => {
                Source::Image(format!("{name}@{digest}"))
            }
            (source, _) => source,
        };
        self.deploys.queue_source(&live.service, source, "api", None, Some(live.settings));
        Ok(self.deploys.describe(&live.service))
    }
}
