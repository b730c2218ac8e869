//! The free-form part of the model.

/// Free-form members attached to a message, part, artifact or task. Empty when unset.
pub type Metadata = serde_json::Map<String, serde_json::Value>;
