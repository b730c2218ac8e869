//! Reading releases in one namespace.

use countersign_backend::{CallError, Output, PickError, ReadTool};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::commands::{END_OF_HOOKS, GET, HISTORY, LIST, STATUS, STATUS_ON_HELM_3};
use super::history::{Entry, Revision};
use super::readiness::{self, Workload};
use crate::action::AnyBackend;
use crate::action::catalog::Catalog;
use crate::action::deploy::json::{object, text};
use crate::action::deploy::listings::MAX_HISTORY;
use crate::model::ConfigError;

/// The current revision, and as many before it as a status shows. Each costs a run of `helm`.
const MAX_REVISIONS: usize = 1 + MAX_HISTORY;
const RUNS_AT_ONCE: usize = 4;

pub(crate) struct Helm {
    pub(super) namespace: String,
    list: ReadTool,
    history: ReadTool,
    get: ReadTool,
    status: ReadTool,
    status_on_helm_3: ReadTool,
}

/// A release's newest revision, as it is now.
pub(super) struct Live {
    pub entry: Entry,
    pub workloads: Vec<Workload>,
}

impl Helm {
    pub fn new(namespace: &str, catalog: &Catalog) -> Result<Self, ConfigError> {
        Ok(Self {
            namespace: namespace.into(),
            list: catalog.platform_read(LIST)?,
            history: catalog.platform_read(HISTORY)?,
            get: catalog.platform_read(GET)?,
            status: catalog.platform_read(STATUS)?,
            status_on_helm_3: catalog.platform_read(STATUS_ON_HELM_3)?,
        })
    }

    pub(super) fn in_namespace(&self, mut arguments: Value) -> Value {
        arguments["namespace"] = self.namespace.as_str().into();
        arguments
    }

    async fn run(
        &self,
        backend: &AnyBackend,
        tool: &ReadTool,
        arguments: Value,
    ) -> Result<Output, CallError> {
        backend.read(tool, object(self.in_namespace(arguments))).await
    }

    pub(super) async fn list_one(&self, backend: &AnyBackend) -> Result<Output, CallError> {
        self.run(backend, &self.list, json!({ "max": 1 })).await
    }

    /// Newest first, and never empty.
    pub(super) async fn history(
        &self,
        backend: &AnyBackend,
        release: &str,
    ) -> Result<Vec<Entry>, CallError> {
        entries(&self.run(backend, &self.history, history_arguments(release)).await?)
    }

    /// Adds each entry's hooks and manifest.
    pub(super) async fn revisions(
        &self,
        backend: &AnyBackend,
        release: &str,
        entries: Vec<Entry>,
    ) -> Result<Vec<Revision>, CallError> {
        let read = async |entry: Entry| {
            let arguments = json!({ "release": release, "revision": entry.revision });
            let printed = self.run(backend, &self.get, arguments).await?.data().unwrap_or_default();
            let (hooks, manifest) =
                text(&printed).split_once(END_OF_HOOKS).ok_or_else(|| unreadable(GET))?;
            Ok(Revision { entry, hooks: hooks.into(), manifest: manifest.into() })
        };
        stream::iter(entries).map(read).buffered(RUNS_AT_ONCE).try_collect().await
    }

    /// The error can quote the manifest.
    pub(super) async fn live(
        &self,
        backend: &AnyBackend,
        release: &str,
    ) -> Result<Live, CallError> {
        let arguments = json!({ "release": release });
        let mut status = self.run(backend, &self.status, arguments.clone()).await?;
        if status.pick("/info/resources", 0) == Err(PickError::Absent) {
            status = self.run(backend, &self.status_on_helm_3, arguments).await.unwrap_or(status);
        }
        // The whole has every pod too, and can be too large to parse.
        let part = |pointer: &str| match status.pick(pointer, usize::MAX) {
            Err(PickError::TooLarge) => Err(unreadable(STATUS)),
            picked => Ok(picked.unwrap_or_default()),
        };
        let entry = Entry {
            revision: part("/version")?.as_u64().ok_or_else(|| unreadable(STATUS))?,
            status: text(&part("/info/status")?).into(),
            updated: text(&part("/info/last_deployed")?).into(),
            ..Entry::default()
        };
        let mut objects = Vec::new();
        for kind in readiness::KINDS {
            objects.push(part(&format!("/info/resources/v1~1{kind}"))?);
        }
        Ok(Live { entry, workloads: readiness::workloads(text(&part("/manifest")?), &objects) })
    }
}

pub(super) fn history_arguments(release: &str) -> Value {
    json!({ "release": release, "max": MAX_REVISIONS })
}

fn unreadable(tool: &str) -> CallError {
    CallError::failed(format!("the output of {tool} is too large, or is not as expected"))
}

/// Parses the output of `helm history`. Newest first, and never empty.
pub(super) fn entries(output: &Output) -> Result<Vec<Entry>, CallError> {
    let parsed = output.leading_json().and_then(|json| serde_json::from_value(json).ok());
    let mut entries: Vec<Entry> =
        parsed.filter(|all: &Vec<_>| !all.is_empty()).ok_or_else(|| unreadable(HISTORY))?;
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.revision));
    Ok(entries)
}
