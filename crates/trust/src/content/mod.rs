//! Checks on the artifacts and messages that an agent produces.

mod clamd;
mod inspection;
mod policy;
mod refused;

pub use self::inspection::Inspection;
pub use self::policy::ArtifactPolicy;
pub use self::refused::Refused;
