//! Holds both stores to one model of the rules of a write.
//!
//! The rules are written twice: in Rust for SQLite, and in PL/pgSQL for PostgreSQL. This test makes
//! up sequences of writes that collide on purpose, and applies each to a store and to a plain
//! in-memory model. Every result must agree, and so must everything that can be read back.
//!
//! | File | Its job |
//! |---|---|
//! | `run` | The tests, and the proof that they reach every rule |
//! | `compare` | Reading a store back |
//! | `generate` | The random writes |
//! | `rules` | The model |

mod compare;
mod generate;
mod rules;
mod run;
