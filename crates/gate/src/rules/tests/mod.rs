//! The rules' cases, as tables and as seeded properties. None of them needs a store or a runtime.

mod checking;
mod granted;
mod grants;
mod guards;
mod policy;
mod quorum;
mod ruling;
mod scene;
mod seats;
mod time;
mod votes;
