//! Ids for tasks, contexts and messages.

/// A fresh id. Ids sort by creation time, which keeps a store's indexes append-only.
pub fn new_id() -> String {
    (crate::sources::current().new_id)()
}
