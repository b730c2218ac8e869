//! The free-form members of the model's types.

/// Free-form members attached to a message, part, artifact or task. Empty when unset.
pub type Metadata = serde_json::Map<String, serde_json::Value>;
