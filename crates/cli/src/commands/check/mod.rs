//! `countersign check`: a contract test for any A2A agent.

mod card;
mod interface;
mod verdict;

use std::time::Duration;

use countersign_client::{ClientBuilder, ClientError, VerifiedCard};
use countersign_protocol::{Binding, ErrorKind, Part, Task, Version, json, new_id};
use serde_json::Value;

use self::interface::Interface;
use self::verdict::{Results, Verdict, fail, skip};
use crate::failure::{Failure, Result};
use crate::options::{Agent, Parts};
use crate::print::Format;
use crate::print::findings::Findings;

/// How long one check may take, unless `--timeout` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_PROBE: &str =
    "This is a test of the A2A protocol. Please answer briefly, and take no action.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    probe: Parts,
    /// The skill that the probe asks for
    #[arg(long, value_name = "ID")]
    skill: Option<String>,
    #[command(flatten)]
    agent: Agent,
}

pub async fn run(args: Args, format: Format) -> Result {
    let probe = Some(args.probe.read()?)
        .filter(|parts| !parts.is_empty())
        .unwrap_or_else(|| vec![Part::text(DEFAULT_PROBE)]);
    eprintln!(
        "This sends real messages to the agent, several on each interface. Choose them with \
         --text or --data."
    );
    let mut results = Results::default();
    match args.agent.anonymous()?.card().await {
        Ok(found) => {
            results.add("", "discovery", "8.2", card::required_members(&found));
            results.add("", "signature", "8.4.3", card::signature(&found));
            let caching = card::caching(&found, &args.agent.tls()?, DEFAULT_TIMEOUT).await;
            results.add("", "caching", "8.6.1", caching);
            args.check_interfaces(&found, &probe, &mut results).await?;
        }
        // No message, and no credential, goes to an agent whose card is not trusted.
        Err(error @ ClientError::Untrusted(_)) => {
            results.add("", "signature", "8.4.3", fail(error))
        }
        Err(error @ (ClientError::Unreachable(_) | ClientError::Setup(_))) => {
            return Err(error.into());
        }
        Err(error) => results.add("", "discovery", "8.2", fail(error)),
    }
    format.print(&results.0, Findings::describe);
    if results.0.failures == 0 {
        Ok(())
    } else {
        Err(Failure::after_result(format!("{} checks failed", results.0.failures)))
    }
}

impl Args {
    async fn check_interfaces(
        &self,
        card: &VerifiedCard,
        probe: &[Part],
        results: &mut Results,
    ) -> Result {
        let mut compared = Vec::new();
        let mut shared_task = None;
        for offered in &card.card().supported_interfaces {
            let name = format!("{} {}", offered.protocol_binding, offered.protocol_version);
            let spoken = Binding::from_name(&offered.protocol_binding)
                .zip(Version::from_name(&offered.protocol_version));
            let Some((binding, version)) =
                spoken.filter(|pair| matches!(pair, (Binding::JsonRpc, _) | (_, Version::V1_0)))
            else {
                results.add(&name, "interface", "8.3.1", skip("this client does not speak it"));
                continue;
            };
            let Some(agent) = self.agent.for_interface(binding, version) else { continue };
            let required = card
                .card()
                .capabilities
                .extensions
                .iter()
                .filter(|extension| extension.required)
                .map(|extension| &extension.uri);
            let [authenticated, anonymous] = [agent.builder().await?, agent.anonymous()?]
                .map(|builder| required.clone().fold(builder, ClientBuilder::extension));
            let client = match authenticated.clone().connect().await {
                Ok(client) => client,
                Err(error) => {
                    results.add(&name, "interface", "8.3.1", fail(error));
                    continue;
                }
            };
            // Without a credential that the agent accepts, every check would fail through no fault
            // of the agent's.
            if let Ok(Err(error)) =
                tokio::time::timeout(DEFAULT_TIMEOUT, client.get_task(new_id())).await
                && error.kind() == Some(ErrorKind::Unauthenticated)
            {
                return Err(error.into());
            }
            let skill = self.skill.as_deref();
            let time_limit = agent.timeout().unwrap_or(DEFAULT_TIMEOUT);
            let interface =
                Interface { name, client, authenticated, anonymous, probe, skill, time_limit };
            let task = interface.check(results).await;
            // 0.3 cannot say all that 1.0 can, so it is not compared.
            if version == Version::V1_0 {
                shared_task = shared_task.or(task);
                compared.push(interface);
            }
        }
        results.add("", "agreement", "5.1", agreement(&compared, shared_task).await);
        Ok(())
    }
}

async fn agreement(interfaces: &[Interface<'_>], task_id: Option<String>) -> Verdict {
    let (Some(task_id), [first, others @ ..]) = (task_id, interfaces) else {
        return skip("there is no task to compare");
    };
    if others.is_empty() {
        return skip("there is only one 1.0 interface");
    }
    let view = async |interface: &Interface<'_>| {
        let read = async {
            interface
                .client
                .get_task(&task_id)
                .await
                .or_else(|error| fail(format!("on {}: {error}", interface.name)))
        };
        interface.within(read).await.map(comparable)
    };
    let expected = view(first).await?;
    for other in others {
        if view(other).await? != expected {
            return fail(format!(
                "{} and {} show different states or artifacts for one task",
                first.name, other.name
            ));
        }
    }
    Ok("every 1.0 interface shows the same task".into())
}

/// What every interface must show alike of a task. Numbers become doubles, as gRPC carries them.
fn comparable(task: Task) -> Value {
    let mut view = json::to_value(&(task.context_id, task.status.state, task.artifacts));
    json::for_each_number(&mut view, &mut |number| {
        *number = number.as_f64().and_then(serde_json::Number::from_f64).unwrap_or(0.into())
    });
    view
}
