//! The fuzz targets. Each gives one input to every parser of one kind, and panics if any of them
//! misbehaves. `inputs/TARGET` holds the seeds and every failing input found, which the tests run
//! again.

mod gate;
mod grpc;
mod import;
mod json;
mod limits;
mod server;
mod targets;
mod text;

pub use self::targets::{TARGETS, Target};
