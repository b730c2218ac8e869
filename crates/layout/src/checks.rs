//! What must hold of the workspace.

use crate::circles::Modules;
use crate::source::{rust_files, words, workspace};

/// rustfmt's own limit. It leaves a whole statement as it is if one line of it cannot fit.
const MAX_WIDTH: usize = 100;

fn assert_none(faults: impl IntoIterator<Item = String>, what: &str) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "{what}:\n{}", faults.join("\n"));
}

/// Every Rust file of the project, by its path in the workspace.
fn all_files() -> impl Iterator<Item = (String, String)> {
    ["crates", "bench", "real-parts/rust"].into_iter().flat_map(|folder| {
        rust_files(folder).into_iter().map(move |(name, text)| (format!("{folder}/{name}"), text))
    })
}

#[test]
#[ignore = "some crates do not hold to this yet"]
fn no_crate_has_an_import_circle() {
    let folders = std::fs::read_dir(workspace().join("crates")).unwrap();
    let faults = folders.flat_map(|folder| {
        let src = format!("crates/{}/src", folder.unwrap().file_name().display());
        let circles = Modules::new(&rust_files(&src)).circles();
        circles.into_iter().map(move |imports| format!("{src}: {}", imports.join(", ")))
    });
    assert_none(faults, "these imports form circles; move what they share into a file below them");
}

#[test]
#[ignore = "some crates do not hold to this yet"]
fn no_line_is_too_long_for_rustfmt() {
    let faults = all_files().flat_map(|(name, text)| {
        let long = text.lines().zip(1..).filter(|(line, _)| line.chars().count() > MAX_WIDTH);
        long.map(|(_, number)| format!("{name}:{number}")).collect::<Vec<_>>()
    });
    assert_none(faults, "break these lines up");
}

#[test]
#[ignore = "some crates do not hold to this yet"]
fn no_variable_is_called_it() {
    let faults = all_files().filter(|(_, text)| words(text).iter().any(|word| word == "it"));
    assert_none(faults.map(|(name, _)| name), "name `it` after what it holds in these files");
}
