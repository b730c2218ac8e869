//! Showing a request to people. The console, Slack, webhooks and the command line all use this.

pub mod brief;
pub mod diff;
pub mod fields;
pub mod grant;
pub mod standing;
pub mod visible;

/// Where the console is, below the gate's base URL.
pub const CONSOLE_PATH: &str = "/console";

/// Ends the status of a returned request. A channel with no tasks puts its own advice in its place.
pub const SEND_A_CORRECTION: &str =
    "Send a corrected request to this task; it gets a new plan, with no votes.";

/// The console's page of one request.
pub fn request_url(gate_url: &str, task_id: &str) -> String {
    format!("{gate_url}{CONSOLE_PATH}/requests/{task_id}")
}

/// An error's words as a sentence, with a capital and a full stop.
pub fn sentence(words: &impl std::fmt::Display) -> String {
    let mut words = format!("{words}.");
    if let Some(first) = words.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    words
}
