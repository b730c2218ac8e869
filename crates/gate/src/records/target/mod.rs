//! What the gate remembers of each target, so that changes to one take turns and none is repeated.

mod history;
mod lock;
pub mod reservation;

pub use self::history::History;
pub use self::lock::{PREFIX, Target, key_names};
