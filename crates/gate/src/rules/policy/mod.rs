//! Cedar policy, with `@approval` and `@channels`.
//!
//! `load` reads a policy file, `check` holds it against the skills, and `question` asks it about a
//! request. The other files serve those three.

mod check;
mod condition;
pub(crate) mod context;
mod evaluate;
mod load;
mod parsed;
mod question;

pub(crate) use self::evaluate::{Forecast, PolicyAnswer, denial};
pub use self::load::{KnownNames, PolicyError};
pub(crate) use self::parsed::version;
pub use self::parsed::{Finding, Policy};
pub(crate) use self::question::Question;
