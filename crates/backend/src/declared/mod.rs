//! Tools that the config declares, for a backend that cannot list its own. No I/O.
//!
//! A [`Declaration`] has the tool's `input`, and a [`Template`] that turns arguments into an
//! [`Invocation`]. A plan shows what that template makes, and the backend runs what it makes.

mod input;
mod invocation;
mod mistake;
mod placeholders;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use countersign_trust::digest;
use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use self::input::Input;
pub use self::invocation::{Invocation, as_text, quoted};
pub use self::mistake::Mistake;
pub use self::placeholders::{TemplatePart, render, template_parts};
use crate::CallError;

/// Where each argument goes in a command line or a request.
pub trait Template: Send + Sync {
    /// Refuses a value that fits its schema and would not arrive as the text that it is.
    /// `is_listed` says whether the operator wrote this argument's value in its schema.
    fn check(
        &self,
        arguments: &Map<String, Value>,
        is_listed: &dyn Fn(&str) -> bool,
    ) -> Result<(), String>;

    /// It takes any arguments, even masked ones.
    fn invocation(&self, arguments: &Map<String, Value>) -> Invocation;
}

pub struct Declaration<T: ?Sized = dyn Template> {
    pub(crate) description: Option<String>,
    pub(crate) input: Input,
    digest: String,
    pub(crate) template: T,
}

impl<T> Declaration<T> {
    /// `written` is the template as the operator wrote it.
    pub(crate) fn new(
        description: Option<String>,
        input: Input,
        written: &impl Serialize,
        template: T,
    ) -> Self {
        let digest = digest::of(&(&description, input.schema(), written));
        Self { description, input, digest, template }
    }
}

impl<T: Template + ?Sized> Declaration<T> {
    /// Changes with any edit to the tool's table.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The values of the arguments that may be left out.
    pub fn defaults(&self) -> &Map<String, Value> {
        self.input.defaults()
    }

    /// Adds the defaults to a call's arguments, and checks them all. The error quotes no value.
    pub fn complete(&self, arguments: Map<String, Value>) -> Result<Map<String, Value>, String> {
        let arguments = self.input.complete(arguments)?;
        self.template.check(&arguments, &|name| self.input.lists(name, &arguments[name]))?;
        Ok(arguments)
    }

    /// What a call with these arguments runs or sends, as a plan shows it.
    pub fn invocation(&self, arguments: &Map<String, Value>) -> Invocation {
        self.template.invocation(arguments)
    }
}

impl PartialEq for Declaration {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.digest)
    }
}

/// The arguments with these names.
pub(crate) fn select(arguments: &Map<String, Value>, names: &[String]) -> Map<String, Value> {
    names.iter().filter_map(|name| Some((name.clone(), arguments.get(name)?.clone()))).collect()
}

/// A tool's template, and a call's arguments once they are [complete](Declaration::complete).
pub(crate) fn checked<'a, T: Template>(
    tools: &'a BTreeMap<String, Arc<Declaration<T>>>,
    name: &str,
    arguments: Map<String, Value>,
) -> Result<(&'a T, Map<String, Value>), CallError> {
    let tool = tools.get(name).ok_or_else(|| CallError::Refused("There is no such tool".into()))?;
    let refuse = |fault| CallError::Refused(format!("The tool {name} was not called: {fault}"));
    Ok((&tool.template, tool.complete(arguments).map_err(refuse)?))
}
