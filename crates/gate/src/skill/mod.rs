//! A skill is an action on a backend. All that can be checked of it is checked when the config is
//! loaded, against the tools that the backend really has.

mod backends;
mod example;
mod prepared;
mod tool_name;

pub(crate) use self::backends::Backends;
#[cfg(feature = "fuzz")]
pub(crate) use self::example::sample;
pub(crate) use self::prepared::{Skill, Skills, profiles};
pub use self::tool_name::{CANCEL_TOOL, STATUS_TOOL};
pub(crate) use self::tool_name::{check_tool_names, tool_name};
