//! The lifecycle of a task, as pure transitions.
//!
//! A transition changes a draft, which is a [`TaskWrite`](crate::store::TaskWrite) that has not
//! been committed. It is handed the time, and reads no clock, store or id source. A transition that
//! returns an error has changed nothing.
//!
//! | File | Holds |
//! |---|---|
//! | `command` | [`apply`], for changes from outside a turn. The next four files have its rules. |
//! | `message` | [`open`], and a client's later messages |
//! | `cancel` | Canceling |
//! | `wake` | Signals, timers and restarts |
//! | `webhook` | Adding and removing webhooks |
//! | `turn_command` | Changes by the running turn: progress, artifacts, intents and its outcome |
//! | `draft` | The valid changes of state, and the steps that all the others are made of |

mod cancel;
mod command;
mod draft;
mod message;
mod turn_command;
mod wake;
mod webhook;

#[cfg(test)]
mod tests;

pub use self::command::{Command, apply};
pub use self::draft::is_valid;
pub use self::message::open;
pub(crate) use self::turn_command::{Ack, TurnCommand, apply_from_turn};
