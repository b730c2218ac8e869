//! Telling others about waiting requests.
//!
//! | Module | Whom it tells | What comes back |
//! |---|---|---|
//! | [`slack`] | A Slack channel | Votes, as clicks on buttons |
//! | [`supervisor`] | A supervising agent | Its review, as a vote |
//! | [`webhook`] | Any chat or paging tool | Nothing |
//!
//! Each is a [`Follower`](countersign_gate::approvals::outbox::Follower) of the gate's outbox.
//!
//! Internal to Countersign: use the `countersign` binary.

mod follow;
pub mod slack;
pub mod supervisor;
pub mod webhook;
