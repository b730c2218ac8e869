//! Reading objects in one namespace, with `kubectl_get`.

use countersign_backend::{CallError, Output, ReadTool};
use serde_json::{Value, json};

use crate::action::AnyBackend;
use crate::action::catalog::Catalog;
use crate::action::deploy::json::object;
use crate::model::ConfigError;

pub(super) const GET: &str = "kubectl_get";

pub(crate) struct Kubernetes {
    pub(super) namespace: String,
    pub(super) get: ReadTool,
}

impl Kubernetes {
    pub fn new(namespace: &str, catalog: &Catalog) -> Result<Self, ConfigError> {
        Ok(Self { namespace: namespace.into(), get: catalog.platform_read(GET)? })
    }

    /// The arguments of a `kubectl_get`. `filter` is the argument that selects objects, and its
    /// value.
    pub(super) fn query(&self, kind: &str, filter: (&str, &str), output: &str) -> Value {
        json!({
            "resourceType": kind,
            "namespace": self.namespace,
            "output": output,
            filter.0: filter.1,
        })
    }

    pub(super) async fn get(
        &self,
        backend: &AnyBackend,
        kind: &str,
        name: &str,
    ) -> Result<Value, CallError> {
        resource(&backend.read(&self.get, object(self.query(kind, ("name", name), "json"))).await?)
    }

    pub(super) async fn deployment(
        &self,
        backend: &AnyBackend,
        name: &str,
    ) -> Result<Value, CallError> {
        self.get(backend, "deployment", name).await
    }
}

pub(super) fn resource(answer: &Output) -> Result<Value, CallError> {
    answer
        .leading_json()
        .filter(Value::is_object)
        .ok_or_else(|| CallError::failed(format!("{GET} did not answer with JSON")))
}
