//! Tests that hold the source to `docs/architecture.md`. This crate has nothing else.
#![cfg(test)]

mod checks;
mod circles;
mod source;
