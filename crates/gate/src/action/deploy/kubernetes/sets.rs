//! Reading a Deployment's ReplicaSets, however many there are.
//!
//! The server's JSON lists leave out annotations and templates, so these are read as YAML. It fails
//! on an answer over 1 MiB, so a list that is too long is read in parts.

use std::cmp::Reverse;

use serde_json::Value;

use super::objects::{HASH, revisions, survives_yaml};
use super::reads::{GET, Kubernetes};
use crate::action::AnyBackend;
use crate::action::deploy::json::{items, object, text};
use countersign_backend::CallError;

/// How many sets the first part asks for.
const LARGEST_PART: usize = 128;

impl Kubernetes {
    /// Newest first.
    pub(super) async fn replica_sets(
        &self,
        backend: &AnyBackend,
        deployment: &Value,
    ) -> Result<Vec<Value>, CallError> {
        let selector = selector(deployment);
        let mut sets = if survives_yaml(deployment) {
            match self.sets_at_once(backend, &selector).await {
                Err(CallError::Failed(_)) => {
                    self.sets_in_parts(backend, &selector, LARGEST_PART).await?
                }
                all => all?,
            }
        } else {
            self.sets_in_parts(backend, &selector, 1).await?
        };
        sets.retain(|set| {
            items(&set["metadata"]["ownerReferences"])
                .any(|owner| owner["uid"] == deployment["metadata"]["uid"])
        });
        sets.sort_by_cached_key(|set| Reverse(revisions(set).pop()));
        Ok(sets)
    }

    async fn list(
        &self,
        backend: &AnyBackend,
        selector: &str,
        output: &str,
    ) -> Result<Value, CallError> {
        let query = self.query("replicaset", ("labelSelector", selector), output);
        backend
            .read(&self.get, object(query))
            .await?
            .data()
            .map_err(|_| CallError::Failed(format!("the answer of {GET} is too large")))
    }

    async fn sets_at_once(
        &self,
        backend: &AnyBackend,
        selector: &str,
    ) -> Result<Vec<Value>, CallError> {
        parse_list(text(&self.list(backend, selector, "yaml").await?))
    }

    /// Halves a part that fails, down to one set, which is read by name and as JSON. A failure that
    /// has nothing to do with the sets fails the list of their names first.
    async fn sets_in_parts(
        &self,
        backend: &AnyBackend,
        selector: &str,
        largest: usize,
    ) -> Result<Vec<Value>, CallError> {
        let listed = self.list(backend, selector, "name").await?;
        let names: Vec<_> =
            text(&listed).lines().filter_map(|line| line.rsplit('/').next()).collect();
        let (mut sets, mut left, mut size) = (Vec::new(), &names[..], largest);
        while !left.is_empty() {
            let (part, rest) = left.split_at(size.min(left.len()));
            if let [name] = part {
                sets.push(self.get(backend, "replicaset", name).await?);
                (left, size) = (rest, largest);
                continue;
            }
            let hashes: Vec<_> = part.iter().filter_map(|name| name.rsplit('-').next()).collect();
            let narrower = format!("{selector},{HASH} in ({})", hashes.join(","));
            match self.sets_at_once(backend, &narrower).await {
                Err(CallError::Failed(_)) => size = part.len() / 2,
                found => {
                    // Another Deployment's set can have the same hash, and be in another part.
                    let is_asked_for = |set: &Value| part.contains(&text(&set["metadata"]["name"]));
                    sets.extend(found?.into_iter().filter(is_asked_for));
                    left = rest;
                }
            }
        }
        Ok(sets)
    }
}

/// The parser's error is not quoted, since it shows the text around the fault.
fn parse_list(yaml: &str) -> Result<Vec<Value>, CallError> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let mut list: Value = serde_saphyr::from_str_with_options(yaml, options).unwrap_or_default();
    match list.get_mut("items").map(Value::take) {
        Some(Value::Array(sets)) => Ok(sets),
        _ => Err(CallError::Failed(format!("{GET} did not answer with a list in YAML"))),
    }
}

/// The Deployment's selector, as kubectl takes one.
fn selector(deployment: &Value) -> String {
    let selector = &deployment["spec"]["selector"];
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let expressions = items(&selector["matchExpressions"]).map(|expression| {
        let key = text(&expression["key"]);
        let values = items(&expression["values"]).map(text).collect::<Vec<_>>().join(",");
        match text(&expression["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.into(),
        }
    });
    let labels = labels.map(|(name, value)| format!("{name}={}", text(value)));
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}
