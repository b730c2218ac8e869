//! The limits that the targets give to the parsers.

pub const MAX_DEPTH: usize = 16;
