//! What both config files say of a mistake.

use super::source::Source;
use super::{gate, monitor};

/// Tries each key in the snapshot of both files with a value of each type.
#[test]
fn no_error_names_a_type_as_rust_does() {
    const JARGON: [&str; 16] = [
        "u8", "u16", "u32", "u64", "usize", "i64", "f64", "struct", "enum", "variant", "map",
        "sequence", "nonzero", "element", "wanted", "Table",
    ];
    let keys = include_str!("../../../../surface/config.txt").lines();
    let keys = keys.filter_map(|line| line.split_once(": ")?.0.split_once('.'));
    let mut errors = std::collections::BTreeMap::new();
    for (file, key) in keys {
        for value in
            ["-1", "0", "99999999999", "1.5", "true", "'x'", "[]", "[1]", "{}", "{ a = 1, b = 2 }"]
        {
            let key = key.replace('*', "x");
            let line = match key.split_once("[]") {
                Some((list, "")) => format!("{list} = [{value}]"),
                Some((list, member)) => format!("{list} = [{{ {} = {value} }}]", &member[1..]),
                None => format!("{key} = {value}"),
            };
            let source = Source { path: "f".into(), text: line.clone() };
            let parsed = match file {
                "gate" => source.parse_toml::<gate::File>().map(drop),
                _ => source.parse_toml::<monitor::File>().map(drop),
            };
            let Err(failure) = parsed else { continue };
            let problem = failure.to_string().split_once(' ').unwrap().1.to_owned();
            errors.insert(format!("{problem}; {}", failure.advice().unwrap()), line);
        }
    }
    assert!(errors.keys().any(|error| error.contains("write a whole number")));
    errors.retain(|error, _| {
        let mut words = error.split(|c: char| !c.is_alphanumeric());
        words.any(|word| {
            JARGON.iter().any(|one| word == *one || *one == "Table" && word.ends_with(one))
        })
    });
    assert!(errors.is_empty(), "{errors:#?}");
}
