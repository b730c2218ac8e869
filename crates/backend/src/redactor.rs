//! Keeping the gate's credentials out of what a backend says.

use std::sync::Arc;

use serde_json::Value;

pub trait Redactor: Send + Sync {
    /// The text with every known secret replaced.
    fn redact(&self, text: &str) -> String;

    /// The same for every name and value in some JSON.
    fn redact_json(&self, value: Value) -> Value;

    /// Adds a token that the gate has just been issued to the known secrets.
    fn learn(&self, token: &Arc<str>);
}
