//! A backend's tools, and which of them may be used without approval.

use std::collections::BTreeSet;

use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A tool as its backend describes it. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub input_schema: Value,
    pub output_schema: Option<Value>,
    /// The backend's own hints, such as `readOnlyHint`. The gate decides nothing by them.
    #[serde(default)]
    pub annotations: Value,
}

impl Tool {
    /// Changes when the tool's input or output schema does.
    pub fn schema_digest(&self) -> String {
        digest::of(&(&self.input_schema, &self.output_schema))
    }
}

/// The tools of one backend that are known to change things.
pub struct ChangingTools(BTreeSet<String>);

impl ChangingTools {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }

    /// The tool as a read, unless it is one of these. This is the only way to make a [`ReadTool`].
    pub fn check_read(&self, name: &str) -> Option<ReadTool> {
        (!self.0.contains(name)).then(|| ReadTool(name.into()))
    }
}

/// The name of a tool that passed [`ChangingTools::check_read`] when the config was loaded.
///
/// ```
/// # use countersign_backend::{ChangingTools, ReadTool};
/// let changing = ChangingTools::new(["delete"]);
/// assert!(changing.check_read("get").is_some() && changing.check_read("delete").is_none());
/// ```
///
/// A name alone does not make one:
///
/// ```compile_fail,E0423
/// # use countersign_backend::{ChangingTools, ReadTool};
/// let unchecked = ReadTool("delete".into());
/// ```
#[derive(Clone, Debug)]
pub struct ReadTool(String);

impl ReadTool {
    pub fn name(&self) -> &str {
        &self.0
    }
}
