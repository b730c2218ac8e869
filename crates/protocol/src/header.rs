//! Names of the HTTP headers and gRPC metadata keys that A2A uses.

/// The protocol version that the caller speaks.
pub const VERSION: &str = "a2a-version";
/// The extensions that the caller asks for, or that the agent activated.
pub const EXTENSIONS: &str = "a2a-extensions";
/// The 0.3 name of [`EXTENSIONS`].
pub const LEGACY_EXTENSIONS: &str = "x-a2a-extensions";
/// The last event that a reconnecting reader saw.
pub const LAST_EVENT_ID: &str = "last-event-id";
/// The id of a gRPC stream's first event; each later event's id is one more.
pub const FIRST_EVENT_ID: &str = "first-event-id";
/// Countersign's own. With the value `auth-required`, a caller that is set to see a wait for
/// approval as working sees the task's true state instead.
pub const WAITING_STATE: &str = "countersign-waiting-state";
/// The two names under which implementations send a push config's token.
pub const NOTIFICATION_TOKENS: [&str; 2] = ["x-a2a-notification-token", "a2a-notification-token"];
