//! Each target gives one input to every parser of one kind, and panics if any of them does wrong.
//! `inputs/TARGET` holds the seeds and whatever has been found, which the tests run again.

mod gate;
mod grpc;
mod json;
mod server;
mod text;

pub type Target = (&'static str, fn(&[u8]));

pub const TARGETS: [Target; 5] = [
    ("gate", gate::run),
    ("grpc", grpc::run),
    ("json", json::run),
    ("server", server::run),
    ("text", text::run),
];

const DEPTH: usize = 16;

#[test]
fn every_kept_input_passes_its_target() {
    for (name, run) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
        for path in folder.read_dir().unwrap().map(|it| it.unwrap().path()) {
            println!("{}", path.display());
            run(&std::fs::read(path).unwrap());
        }
    }
}
