//! A backend's tools, and which of them may be used without approval.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::declared::Declaration;
use crate::normal_form::normal_form;

/// A tool as its backend describes it. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub input_schema: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// The backend's own hints, such as `readOnlyHint`. The gate allows nothing by them.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub annotations: Value,
    /// Its title, its icons and whatever else the gate only passes on.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
    /// Set if the config declares it.
    #[serde(skip)]
    pub declaration: Option<Arc<Declaration>>,
}

impl Tool {
    pub(crate) fn declared(name: &str, declaration: Arc<Declaration>) -> Self {
        Self {
            name: name.into(),
            description: declaration.description.clone(),
            input_schema: declaration.input.schema().clone(),
            declaration: Some(declaration),
            ..Self::default()
        }
    }

    /// Changes when what the tool's input or output schema accepts does, and not when the same
    /// schema is only written in another way.
    pub fn schema_digest(&self) -> String {
        digest::of(&(normal_form(&self.input_schema), self.output_schema.as_ref().map(normal_form)))
    }

    /// Whether a plan's digest is of this tool's schemas. A plan from store format 1 has the digest
    /// of the schemas as they were written.
    pub fn has_schema(&self, digest: &str) -> bool {
        self.schema_digest() == digest
            || digest::of(&(&self.input_schema, &self.output_schema)) == digest
    }
}

/// A backend's tools in the order of its list, each name once.
#[derive(Debug, Default, PartialEq)]
pub struct ToolList {
    tools: Vec<Tool>,
    places: HashMap<String, usize>,
}

impl ToolList {
    pub fn named(&self, name: &str) -> Option<&Tool> {
        self.places.get(name).map(|place| &self.tools[*place])
    }
}

/// Of two tools with one name, the first is kept.
impl Extend<Tool> for ToolList {
    fn extend<T: IntoIterator<Item = Tool>>(&mut self, tools: T) {
        for tool in tools {
            if !self.places.contains_key(&tool.name) {
                self.places.insert(tool.name.clone(), self.tools.len());
                self.tools.push(tool);
            }
        }
    }
}

impl FromIterator<Tool> for ToolList {
    fn from_iter<T: IntoIterator<Item = Tool>>(tools: T) -> Self {
        let mut list = Self::default();
        list.extend(tools);
        list
    }
}

impl Deref for ToolList {
    type Target = [Tool];

    fn deref(&self) -> &[Tool] {
        &self.tools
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

/// The name of a tool that passed [`ChangingTools::check_read`] when its skill was set up.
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
