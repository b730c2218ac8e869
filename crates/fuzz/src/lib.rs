//! Each target gives one input to every parser of one kind, and panics if any of them does wrong.
//! `inputs/TARGET` holds the seeds and whatever has been found, which the tests run again.

mod gate;
mod grpc;
mod json;
mod limits;
mod server;
mod targets;
mod text;

pub use self::targets::{TARGETS, Target};
