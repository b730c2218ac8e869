//! Cedar policy, with `@approval`, `@channels` and `@grant`.
//!
//! `load` reads a policy file, `check` holds it against the skills, and `question` asks it about a
//! request. The other files serve those three: `types` and `reachable` find what `check` reports of
//! a rule that always errs or never matches, and `syntax` reads Cedar's JSON form of a rule.

mod check;
mod condition;
pub(crate) mod context;
mod evaluate;
mod load;
mod parsed;
mod question;
mod reachable;
mod schemas;
mod syntax;
mod types;

pub(crate) use self::evaluate::{Forecast, GrantAllowed, PolicyAnswer, denial};
pub use self::load::{KnownNames, PolicyError};
pub(crate) use self::parsed::version;
pub use self::parsed::{Finding, Policy};
pub(crate) use self::question::Question;
