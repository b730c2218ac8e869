//! What an operator does to a gate, and what a gate does to its own store in the background.

pub mod changes;
pub mod doctor;
pub mod freeze;
mod reconsidering;
pub mod rehearsal;
mod remarks;
pub mod restore;
pub mod serving;
pub mod trial;
mod unanswered;
mod upkeep;
