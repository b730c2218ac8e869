//! A skill is an action on a backend. All that can be checked of it is checked when the config is
//! loaded, against the tools that the backend really has. An exposed backend also has a skill for
//! each of its other tools, which comes and goes with the tool. A fronted agent is one skill.

mod backends;
mod example;
mod exposed;
mod fronted;
mod patterns;
mod prepared;
mod setup;
mod tool_name;

pub(crate) use self::backends::Backends;
#[cfg(feature = "fuzz")]
pub(crate) use self::example::sample;
pub(crate) use self::exposed::{Exposed, MAX_NAME_BYTES, Offered};
pub(crate) use self::fronted::Fronted;
pub(crate) use self::patterns::Patterns;
#[cfg(feature = "fuzz")]
pub(crate) use self::patterns::check_normal_form;
pub(crate) use self::prepared::{Skill, Skills, profiles};
pub use self::tool_name::{CANCEL_TOOL, STATUS_TOOL};
pub(crate) use self::tool_name::{check_tool_names, tool_name};
