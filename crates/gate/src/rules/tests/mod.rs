//! The rules' cases, as tables and as seeded properties. None of them needs a store or a runtime.

mod guards;
mod policy;
mod quorum;
mod ruling;
mod scene;
mod seats;
mod votes;
