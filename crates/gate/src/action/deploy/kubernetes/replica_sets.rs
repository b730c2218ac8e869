//! Reading a Deployment's ReplicaSets, however many there are.
//!
//! The MCP server's JSON lists leave out annotations and templates, so lists are read as YAML. The
//! server fails on an answer over 1 MiB, so a list that is too long is read in batches.

use std::cmp::Reverse;

use countersign_backend::CallError;
use serde_json::Value;

use super::objects::{HASH, revisions, survives_yaml};
use super::reads::{GET, Kubernetes};
use crate::action::AnyBackend;
use crate::action::deploy::json::{items, object, text};

/// How many ReplicaSets the first batch asks for.
const LARGEST_BATCH: usize = 128;

impl Kubernetes {
    /// The ReplicaSets that the Deployment owns, newest first.
    pub(super) async fn replica_sets(
        &self,
        backend: &AnyBackend,
        deployment: &Value,
    ) -> Result<Vec<Value>, CallError> {
        let selector = selector(deployment);
        let mut sets = if survives_yaml(deployment) {
            match self.sets_at_once(backend, &selector).await {
                Err(CallError::Failed(_)) => {
                    self.sets_in_batches(backend, &selector, LARGEST_BATCH).await?
                }
                all => all?,
            }
        } else {
            self.sets_in_batches(backend, &selector, 1).await?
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
            .map_err(|_| CallError::failed(format!("the answer of {GET} is too large")))
    }

    async fn sets_at_once(
        &self,
        backend: &AnyBackend,
        selector: &str,
    ) -> Result<Vec<Value>, CallError> {
        parse_list(text(&self.list(backend, selector, "yaml").await?))
    }

    /// Lists the names, and then reads the ReplicaSets in batches. A batch that fails is halved,
    /// down to a single ReplicaSet, which is read by name and as JSON. A failure that has nothing
    /// to do with their size or contents shows in the list of names, before any halving.
    async fn sets_in_batches(
        &self,
        backend: &AnyBackend,
        selector: &str,
        largest: usize,
    ) -> Result<Vec<Value>, CallError> {
        let listed = self.list(backend, selector, "name").await?;
        let names: Vec<_> =
            text(&listed).lines().filter_map(|line| line.rsplit('/').next()).collect();
        let mut sets = Vec::new();
        let mut left = &names[..];
        let mut size = largest;
        while !left.is_empty() {
            let (batch, rest) = left.split_at(size.min(left.len()));
            if let [name] = batch {
                sets.push(self.get(backend, "replicaset", name).await?);
                left = rest;
                size = largest;
                continue;
            }
            let hashes: Vec<_> = batch.iter().filter_map(|name| name.rsplit('-').next()).collect();
            let narrower = format!("{selector},{HASH} in ({})", hashes.join(","));
            match self.sets_at_once(backend, &narrower).await {
                Err(CallError::Failed(_)) => size = batch.len() / 2,
                found => {
                    // Another Deployment's ReplicaSet can have the same hash, and be in another
                    // batch.
                    let is_asked_for =
                        |set: &Value| batch.contains(&text(&set["metadata"]["name"]));
                    sets.extend(found?.into_iter().filter(is_asked_for));
                    left = rest;
                }
            }
        }
        Ok(sets)
    }
}

/// The items of a list in YAML. The parser's error is dropped, since it quotes the text around the
/// fault.
fn parse_list(yaml: &str) -> Result<Vec<Value>, CallError> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let mut list: Value = serde_saphyr::from_str_with_options(yaml, options).unwrap_or_default();
    match list.get_mut("items").map(Value::take) {
        Some(Value::Array(sets)) => Ok(sets),
        _ => Err(CallError::failed(format!("{GET} did not answer with a list in YAML"))),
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
