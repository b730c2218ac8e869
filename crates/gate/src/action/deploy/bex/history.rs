//! Reading releases and their health out of a service's deploys. No I/O.

use std::collections::HashMap;

use countersign_backend::{CallError, Output};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::action::deploy::choice::{PastHealth, Release};
use crate::action::deploy::json::{count, text};
use crate::action::deploy::platform::{CurrentHealth, ServiceState};

/// The triggers of a deploy that applies new settings.
const SETTINGS_TRIGGERS: [&str; 2] = ["service_updated", "blueprint_sync"];
/// Separates the two halves of an identity: what runs, and the deploy that last changed its
/// settings.
const WITH_SETTINGS: char = '+';

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Deploy {
    pub id: String,
    pub status: String,
    #[serde(default)]
    trigger: String,
    pub rollback_of: Option<String>,
    #[serde(default)]
    image: Value,
    #[serde(default)]
    commit: Value,
    pub failure_reason: Option<String>,
    /// The deploy that last changed the settings that this one runs with. `history` fills it in.
    #[serde(skip)]
    pub settings: Option<String>,
}

impl Deploy {
    /// The image's name as it was asked for. Empty for a build.
    pub fn reference(&self) -> &str {
        text(&self.image["ref"])
    }

    /// The digest that the reference resolved to. Empty until the deploy has been live.
    pub fn digest(&self) -> &str {
        text(&self.image["sha"])
    }

    pub fn commit(&self) -> &str {
        text(&self.commit["id"])
    }

    /// Whether the image goes by a tag, which a registry can point elsewhere.
    pub fn has_tag(&self) -> bool {
        self.commit().is_empty() && !self.reference().is_empty() && !self.reference().contains('@')
    }

    fn release(&self) -> Release {
        let first = |names: [&str; 3]| {
            names.into_iter().find(|name| !name.is_empty()).unwrap_or(&self.id).to_owned()
        };
        let runs = first([self.digest(), self.commit(), self.reference()]);
        Release {
            revision: self.id.clone(),
            identity: match &self.settings {
                Some(settings) => format!("{runs}{WITH_SETTINGS}{settings}"),
                None => runs.clone(),
            },
            image: first([self.reference(), self.commit(), self.digest()]),
            aliases: vec![runs, first([self.commit(), self.reference(), ""])],
        }
    }

    pub fn is_rollback(&self) -> bool {
        self.rollback_of.as_ref().is_some_and(|target| !target.is_empty())
    }

    pub fn changes_settings(&self) -> bool {
        SETTINGS_TRIGGERS.contains(&&*self.trigger)
    }

    pub fn is_queued(&self) -> bool {
        matches!(&*self.status, "created" | "queued")
    }

    pub fn is_open(&self) -> bool {
        self.is_queued() || self.status.ends_with("_in_progress")
    }

    pub fn has_failed(&self) -> bool {
        self.status.ends_with("_failed")
    }

    fn was_live(&self) -> bool {
        matches!(&*self.status, "live" | "deactivated")
    }
}

/// The digest of a release's image, where bex has told it.
pub(super) fn digest_of(release: &Release) -> Option<&str> {
    release.identity.split(WITH_SETTINGS).next().filter(|runs| runs.starts_with("sha256:"))
}

pub(super) fn parse<T: for<'a> Deserialize<'a>>(
    value: Option<&Value>,
    tool: &str,
) -> Result<T, CallError> {
    value.and_then(|value| T::deserialize(value).ok()).ok_or_else(|| {
        CallError::failed(format!(
            "the answer of {tool} does not have the shape that bex documents"
        ))
    })
}

/// A list that some versions of bex wrap in an object, under `name`.
pub(super) fn parse_list(answer: &Output, name: &str) -> Result<Vec<Value>, CallError> {
    parse(
        answer.leading_json().as_ref().map(|json| json.get(name).unwrap_or(json)),
        &format!("list_{name}"),
    )
}

/// Parses a service's deploys, which are newest first, and works out the settings that each ran
/// with.
///
/// A change of settings stays saved even if its deploy fails, and every later deploy applies it.
/// The exception is a rollback, which runs with the settings of its target.
pub(super) fn history(records: &[Value]) -> Result<Vec<Deploy>, CallError> {
    let deploys = records.iter().map(|record| parse(Some(record), "list_deploys"));
    let mut deploys: Vec<Deploy> = deploys.collect::<Result<_, _>>()?;
    let mut saved = None;
    let mut ran_with = HashMap::new();
    for deploy in deploys.iter_mut().rev() {
        if deploy.changes_settings() {
            saved = Some(deploy.id.clone());
        }
        deploy.settings = match deploy.rollback_of.as_ref().filter(|_| deploy.is_rollback()) {
            Some(target) => ran_with.get(target).cloned().flatten(),
            None => saved.clone(),
        };
        ran_with.insert(deploy.id.clone(), deploy.settings.clone());
    }
    Ok(deploys)
}

/// A plan's snapshot of the deploys. It includes the status of each open one, so the plan goes
/// stale if one advances: that deploy is shipping, and may be someone's hotfix.
pub(super) fn snapshot(deploys: &[Deploy]) -> Value {
    let open: Vec<_> = deploys
        .iter()
        .filter(|deploy| deploy.is_open())
        .map(|deploy| format!("{} {}", deploy.id, deploy.status))
        .collect();
    json!({
        "latest": deploys.first().map(|deploy| &deploy.id),
        "live": live(deploys).map(|deploy| &deploy.id),
        "open": open,
    })
}

pub(super) fn live(deploys: &[Deploy]) -> Option<&Deploy> {
    deploys.iter().find(|deploy| deploy.status == "live")
}

fn current_health(current: &Deploy, deploys: &[Deploy]) -> (CurrentHealth, String) {
    match (deploys.iter().find(|deploy| deploy.is_open()), deploys.first()) {
        (Some(open), _) => {
            (CurrentHealth::Deploying, format!("deploy {} is {}", open.id, open.status))
        }
        _ if current.status != "live" => (
            CurrentHealth::Unhealthy,
            format!("no deploy is live; {} is {}", current.id, current.status),
        ),
        (_, Some(newest)) if newest.id != current.id => (
            CurrentHealth::Healthy,
            format!("it is live; the newer deploy {} is {}", newest.id, newest.status),
        ),
        _ => (CurrentHealth::Healthy, "it passed bex's checks and is live".into()),
    }
}

/// The release whose instances are starting beside the live one's.
fn incoming(deploys: &[Deploy]) -> Option<Release> {
    let live = live(deploys)?.release();
    let deploy = deploys
        .iter()
        .find(|deploy| deploy.status == "update_in_progress" && !deploy.is_rollback())?;
    let mut release = deploy.release();
    // It has no digest yet, so its identity would be the image's name. Abandoning that name would
    // abandon the live release too, so use the deploy's id.
    if release.image == live.image {
        release.identity = deploy.id.clone();
    }
    Some(release)
}

/// Builds a service's state from bex's records. `service` is null for a status, which reads only
/// the deploys.
pub(super) fn service_state(
    service: Value,
    records: Vec<Value>,
) -> Result<ServiceState, CallError> {
    let deploys = history(&records)?;
    let at = deploys.iter().position(|deploy| deploy.status == "live").unwrap_or(0);
    let current = deploys.get(at).ok_or_else(|| CallError::failed("the service has no deploys"))?;
    let earlier: Vec<_> = deploys[at + 1..].iter().filter(|deploy| deploy.was_live()).collect();
    // A release that anyone rolled back from counts as bad, as it would if the gate had done so.
    let successors = std::iter::once(current).chain(earlier.iter().copied());
    let rolled_back_from: Vec<_> = earlier
        .iter()
        .zip(successors)
        .filter(|(_, next)| next.is_rollback())
        .map(|(deploy, _)| deploy.release().identity)
        .collect();
    let past_health = |release: &Release| {
        let latest_rollback =
            deploys.iter().find(|deploy| deploy.rollback_of.as_ref() == Some(&release.revision));
        if rolled_back_from.contains(&release.identity) {
            PastHealth::Bad("a rollback replaced it".into())
        } else if latest_rollback.is_some_and(Deploy::has_failed) {
            PastHealth::Bad("the last rollback to it failed".into())
        } else {
            PastHealth::Shown(
                "it passed bex's checks and was live until a newer deploy replaced it".into(),
            )
        }
    };
    let open = deploys.iter().filter(|deploy| deploy.is_open());
    let (health, health_detail) = current_health(current, &deploys);
    Ok(ServiceState {
        name: None,
        current: current.release(),
        health,
        health_detail,
        incoming: incoming(&deploys),
        replicas: replicas(&service),
        earlier: earlier
            .iter()
            .map(|deploy| (deploy.release(), past_health(&deploy.release())))
            .collect(),
        failed: deploys.iter().filter(|deploy| deploy.has_failed()).map(Deploy::release).collect(),
        rollbacks_under_way: open.filter_map(|deploy| deploy.rollback_of.clone()).collect(),
        raw_service: service,
        raw_releases: records,
    })
}

pub(super) fn replicas(service: &Value) -> u64 {
    count(service["serviceDetails"].get("numInstances").unwrap_or(&service["replicas"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_still_matches_the_identities_that_were_stored_without_its_settings_or_digest() {
        let record = json!({
            "id": "dep-2",
            "status": "live",
            "trigger": "service_updated",
            "image": { "ref": "web:1", "sha": "sha256:a" },
        });
        let release = history(&[record]).ok().unwrap()[0].release();
        for (stored, matches) in [
            ("sha256:a", true),
            ("web:1", true),
            ("sha256:a+dep-2", true),
            ("sha256:a+dep-1", false),
        ] {
            assert_eq!(release.is_among(&[stored.into()]), matches, "{stored}");
        }
    }
}
