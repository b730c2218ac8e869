//! A2A 0.3 on JSON-RPC and HTTP+JSON, as rewrites of JSON to and from 1.0.
//!
//! A rewrite leaves alone whatever does not have the shape that it expects, so that the 1.0
//! reader reports it.

pub mod card;
mod down;
mod methods;
pub mod rest;
mod rewrite;
mod up;

pub use self::down::{call as write_call, event as write_event, reply as write_reply};
pub use self::methods::{method, operation};
pub use self::up::{call as read_call, reply as read_reply};
