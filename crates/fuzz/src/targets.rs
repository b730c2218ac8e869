//! The targets by name, and the test that runs their kept inputs.

use crate::{gate, grpc, json, server, text};

pub type Target = (&'static str, fn(&[u8]));

pub const TARGETS: [Target; 5] = [
    ("gate", gate::run),
    ("grpc", grpc::run),
    ("json", json::run),
    ("server", server::run),
    ("text", text::run),
];

#[test]
fn every_kept_input_passes_its_target() {
    for (name, run) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", path.display());
            run(&std::fs::read(path).unwrap());
        }
    }
}
