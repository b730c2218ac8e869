//! Reading a Deployment's ReplicaSets, however many there are.
//!
//! The server's JSON lists leave out annotations and templates, so these are read as YAML. It fails
//! on an answer over 1 MiB, so a list that is too long is read in parts.

use std::cmp::Reverse;

use serde_json::Value;

use super::objects::{HASH, revisions};
use super::{GET, Kubernetes};
use crate::action::deploy::{items, object, text};
use crate::mcp::{CallError, Mcp};

/// How many sets the first part asks for.
const LARGEST_PART: usize = 128;

impl Kubernetes {
    /// Newest first.
    pub(super) async fn replica_sets(
        &self,
        mcp: &Mcp,
        deployment: &Value,
    ) -> Result<Vec<Value>, CallError> {
        let selector = selector(deployment);
        let mut sets = match self.owned_sets(mcp, deployment, &selector).await {
            Err(CallError::Failed(_)) => {
                self.owned_sets_in_parts(mcp, deployment, &selector).await?
            }
            all => all?,
        };
        sets.sort_by_cached_key(|set| Reverse(revisions(set).pop()));
        Ok(sets)
    }

    async fn list(&self, mcp: &Mcp, selector: &str, output: &str) -> Result<Value, CallError> {
        let query = self.query("replicaset", ("labelSelector", selector), output);
        Ok(mcp.read(GET, object(query)).await?.data())
    }

    async fn owned_sets(
        &self,
        mcp: &Mcp,
        deployment: &Value,
        selector: &str,
    ) -> Result<Vec<Value>, CallError> {
        let mut sets = parse_list(text(&self.list(mcp, selector, "yaml").await?))?;
        sets.retain(|set| {
            items(&set["metadata"]["ownerReferences"])
                .any(|owner| owner["uid"] == deployment["metadata"]["uid"])
        });
        Ok(sets)
    }

    /// A failure that has nothing to do with size fails the short list of names too.
    async fn owned_sets_in_parts(
        &self,
        mcp: &Mcp,
        deployment: &Value,
        selector: &str,
    ) -> Result<Vec<Value>, CallError> {
        let names = self.list(mcp, selector, "name").await?;
        let mut hashes: Vec<_> =
            text(&names).lines().filter_map(|name| Some(name.rsplit_once('-')?.1)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let (mut sets, mut left, mut size) = (Vec::new(), &hashes[..], LARGEST_PART);
        while !left.is_empty() {
            let (part, rest) = left.split_at(size.min(left.len()));
            let narrower = format!("{selector},{HASH} in ({})", part.join(","));
            match self.owned_sets(mcp, deployment, &narrower).await {
                Err(CallError::Failed(_)) if part.len() > 1 => size = part.len() / 2,
                found => {
                    sets.extend(found?);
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
