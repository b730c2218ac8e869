//! What every approval channel calls: the console, the API, Slack and supervising agents.
//!
//! A channel shows requests with the methods in `views` and `history`, votes with those in
//! `service`, lists and revokes with those in `grants`,
//! and hears of changes by being an [`outbox::Follower`].

mod grants;
mod history;
pub mod outbox;
mod reindex;
mod review;
mod service;
mod views;

pub use self::grants::Grants;
pub use self::history::EndedTasks;
pub use self::review::PendingReview;
pub use self::service::{Approvals, require_reader};
pub use self::views::{Inbox, RequestDetails, RequestSummary, TaskView};
pub use crate::model::{Ballot, Channel, Decision, GrantLimit, GrantTerms, Vote};
pub use crate::records::outbox::supervisor_follower;
pub use crate::request::vote::Counted;
pub use crate::rules::count::{MAX_NOTE_BYTES, Refusal};
pub use crate::rules::grants::SIGN_IN_LIFETIME;
pub use crate::rules::{APPROVE_SCOPE, OBSERVE_SCOPE};
