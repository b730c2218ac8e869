//! What must hold of the workspace.

use crate::circles::Modules;
use crate::source::{Names, rust_files, words, workspace};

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
fn no_line_is_too_long_for_rustfmt() {
    let faults = all_files().flat_map(|(name, text)| {
        let long = text.lines().zip(1..).filter(|(line, _)| line.chars().count() > MAX_WIDTH);
        long.map(|(_, number)| format!("{name}:{number}")).collect::<Vec<_>>()
    });
    assert_none(faults, "break these lines up");
}

#[test]
fn no_variable_is_called_it() {
    let faults = all_files().filter(|(_, text)| words(text).iter().any(|word| word == "it"));
    assert_none(faults.map(|(name, _)| name), "name `it` after what it holds in these files");
}

/// The words in a file of `rules/` that show it to be impure.
fn impurities(source: &str) -> Vec<String> {
    const WORDS: [&str; 9] = [
        "async",
        "await",
        "tokio",
        "countersign_engine",
        "countersign_server",
        "countersign_store",
        "Backend",
        "Instant",
        "SystemTime",
    ];
    let words = words(source).into_iter().filter(|word| WORDS.contains(&word.as_str()));
    let paths = Names::of(source).used.into_iter().map(|path| path.join("::")).filter(|path| {
        let is_io = ["fs", "net", "env", "process"]
            .iter()
            .any(|io| path.starts_with(&format!("std::{io}")));
        is_io || path.ends_with("::now")
    });
    words.chain(paths).collect()
}

/// `model` is all that `rules` may import of the gate, so it is held to the same.
#[test]
fn the_rules_use_no_async_no_store_and_no_clock() {
    let faults = ["rules", "model"].into_iter().flat_map(|folder| {
        let files = rust_files(&format!("crates/gate/src/{folder}")).into_iter();
        files.flat_map(move |(name, text)| {
            impurities(&text).into_iter().map(move |word| format!("{folder}/{name}: {word}"))
        })
    });
    assert_none(faults, "a rule is handed values and the time; read them in request/");
}

#[test]
fn impurity_is_found_in_code_and_not_in_words() {
    for source in [
        "async fn rule() {}",
        "use countersign_engine::gate_api::store::Store;",
        "fn rule() { let now = Timestamp::now(); }",
        "fn rule() { println!(\"{}\", Timestamp::now()); }",
        "use std::{fmt, fs};",
    ] {
        assert_eq!(impurities(source).len(), 1, "{source}");
    }
    assert!(impurities("/// Never async.\nfn rule(now: Timestamp) { _ = \"await\"; }").is_empty());
}

#[test]
fn each_module_of_the_gate_imports_only_from_those_that_its_map_lists_before_it() {
    let files = rust_files("crates/gate/src");
    let map = &files.iter().find(|(name, _)| name == "lib.rs").unwrap().1;
    let rows = map.lines().filter_map(|line| line.strip_prefix("//! |")?.split('`').nth(1));
    let order: Vec<_> = rows.chain(["fuzz"]).collect();
    let place = |module: &String| {
        order.iter().position(|listed| listed == module).unwrap_or_else(|| {
            panic!("the map in the gate's lib.rs lacks {module}");
        })
    };
    let imports = Modules::new(&files).imports().into_iter();
    let upward = imports.filter(|(from, to)| place(&to[0]) > place(&from[0]));
    let faults = upward.map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")));
    assert_none(faults, "these imports run upward");
    assert_eq!(order[..2], ["model", "rules"], "the rules may import only the model");
}

#[test]
fn the_gate_reaches_the_engine_only_through_its_named_interface() {
    let faults = rust_files("crates/gate/src").into_iter().filter(|(_, text)| {
        let words = words(text);
        words.windows(2).any(|pair| pair[0] == "countersign_engine" && pair[1] != "gate_api")
    });
    assert_none(faults.map(|(name, _)| name), "import from countersign_engine::gate_api");
}

/// A hidden item is still public, though the docs do not promise it. Put internals in a function or
/// a type that the library does not re-export. A conversion into a public type cannot be moved
/// there, so it alone may be hidden.
#[test]
fn nothing_but_a_conversion_is_hidden_from_the_documentation() {
    let faults = all_files().filter(|(_, text)| {
        let words = words(text);
        words.windows(4).any(|run| run[..2] == ["doc", "hidden"] && run[2..] != ["impl", "From"])
    });
    assert_none(faults.map(|(name, _)| name), "these files hide an item");
}

#[test]
fn every_source_file_that_the_architecture_page_names_exists() {
    let page = std::fs::read_to_string(workspace().join("docs/architecture.md")).unwrap();
    let named: Vec<_> =
        page.split('`').skip(1).step_by(2).filter(|code| code.ends_with(".rs")).collect();
    assert!(!named.is_empty());
    let spellings = |path: String| [format!("/{}", path.replace("/src/", "/")), format!("/{path}")];
    let paths: Vec<_> = all_files().flat_map(|(path, _)| spellings(path)).collect();
    let exists = |name: &&str| paths.iter().any(|path| path.ends_with(&format!("/{name}")));
    assert_none(named.into_iter().filter(|name| !exists(name)).map(Into::into), "these have moved");
}
