//! The eleven operations of A2A, implemented once for all bindings. Start reading at `dispatch`.

mod context;
mod dispatch;
mod ids;
mod media;
mod push_configs;
mod send;
mod skills;
mod state;
mod stream;
mod tasks;

pub(crate) use self::context::Context;
pub(crate) use self::dispatch::CallOutput;
pub use self::skills::{RequestedSkill, check_requested_skill};
pub use self::state::PassCancelOn;
pub(crate) use self::state::{Mount, Service};
pub(crate) use self::stream::{Event, Events};
