//! Whether a plan may run, and who must approve it first.
//!
//! Everything here is pure. It takes values and the time, and returns a ruling. It is never async,
//! and reads no store and no clock; a test in `crates/layout` holds it to that.
//!
//! | File | Answers |
//! |---|---|
//! | `seats` | Which approvals are needed, and which of them do these voters leave open? |
//! | `roster` | What rights does this person have today? |
//! | `profile` | What do the rules know of a skill? |
//! | `policy` | Does the policy permit this plan, and which seats does it ask for? |
//! | `rulebook` | All of the above, as they stand at one moment |
//! | `prospect` | Could this caller ever use this skill? |
//! | `guards` | Does a cooldown, a budget or the freeze stop this change, or add seats? |
//! | `case` | What has been decided about this request so far? |
//! | `quorum` | Which of its votes still count, and which seats are open? |
//! | `ruling` | May it run now? Only this makes an [`Approved`]. |
//! | `count` | May this person vote, and what does the vote change? |

mod case;
pub mod count;
pub mod guards;
pub mod policy;
mod profile;
pub mod prospect;
mod quorum;
mod roster;
mod rulebook;
pub mod ruling;
mod seats;
#[cfg(test)]
mod tests;

pub(crate) use self::case::{AgentTask, CachedSeats, Case, Grounds};
pub use self::guards::Hold;
pub(crate) use self::profile::{SkillProfile, SkillProfiles};
pub use self::profile::{is_known, scope_of, stands_for, wildcard_of};
pub(crate) use self::quorum::Quorum;
pub(crate) use self::roster::Roster;
pub use self::roster::{APPROVE_SCOPE, BreakGlass, Member, OBSERVE_SCOPE, Supervisor};
pub(crate) use self::rulebook::Rulebook;
pub(crate) use self::ruling::Approved;
pub(crate) use self::seats::{ANYONE, Seats, Voter};
