//! Slack: one message for each plan, kept up to date, with buttons to vote on it.
//!
//! | Module | What it does |
//! |---|---|
//! | `follower` | Posts and edits the messages as a task changes |
//! | `socket` | Receives clicks on their buttons, and counts them as votes |
//! | `message` | Lays the messages out |
//! | `api` | Calls Slack's Web API |

mod api;
mod follower;
mod message;
mod socket;

pub use self::api::{Channel, Settings, Slack, SlackError};
