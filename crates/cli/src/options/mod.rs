//! Options that several commands take, with the code that acts on them.

mod agent;
mod artifacts;
mod config_file;
mod follow;
mod parts;
mod since;
mod when;

pub use self::agent::Agent;
pub use self::artifacts::ArtifactChecks;
pub use self::config_file::ConfigFile;
pub use self::follow::Follow;
pub use self::parts::Parts;
pub use self::since::Since;
pub use self::when::When;
