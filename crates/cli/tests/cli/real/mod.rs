//! Tests against real programs. `real-parts/run` installs them and runs these.

mod cluster;
mod filesystem;
mod kubernetes;
mod oauth;

use std::path::{Path, PathBuf};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn part(path: &str) -> PathBuf {
    let path = repository(".real-parts").join(path);
    assert!(path.exists(), "{} is missing; run real-parts/run", path.display());
    path
}
