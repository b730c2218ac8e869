//! The library, used as its users use it, over real sockets.

mod artifacts;
mod behaviour;
mod credentials;
mod discovery;
mod durability;
mod limits;
mod model;
mod other_agents;
mod push;
mod sdks;
mod streams;
mod support;
mod wire;
