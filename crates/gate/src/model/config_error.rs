//! Errors in the config, with advice on how to fix them.

use countersign_backend::declared::Mistake;

const MANUAL: &str = "docs/gate.md shows each key with an example";

/// An error in the config. `path` is the key that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct ConfigError {
    pub path: Vec<String>,
    pub problem: String,
    pub advice: String,
}

impl ConfigError {
    pub fn new(path: &[&str], problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|&key| key.into()).collect(),
            problem: problem.into(),
            advice: advice.into(),
        }
    }

    /// Puts `parents` in front of the path.
    pub fn under(mut self, parents: &[&str]) -> Self {
        self.path.splice(..0, parents.iter().map(|&key| key.into()));
        self
    }
}

impl From<Mistake> for ConfigError {
    fn from(Mistake { key, problem, advice }: Mistake) -> Self {
        Self { path: key, problem, advice }
    }
}

/// Checks a name that the operator has chosen. `what` is such as "a skill's id".
pub fn check_name(name: &str, what: &str) -> Result<(), ConfigError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=64).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    let advice = "use up to 64 letters, digits, `.`, `_` and `-`";
    Err(ConfigError::new(&[], format!("{name:?} cannot be {what}"), advice))
}

/// Advice for a name that is not among the known ones.
pub fn suggest(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().into()).collect();
    let likeness =
        |other: &String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there are none to choose from; define one first".into(),
    }
}

/// Splits serde's message into a problem and advice.
pub fn explain(message: &str) -> (String, String) {
    let names: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match names.split_first() {
        Some((name, known)) if message.starts_with("unknown field") => {
            // `[skills.files.write]` is the table `write` inside the skill `files`.
            let dotted = if known.contains(&"mcp") && known.contains(&"tool") {
                "; an id with a dot needs quotes, as in [skills.\"a.b\"]"
            } else {
                ""
            };
            let mut advice = suggest(name, known);
            if !advice.ends_with('?') {
                advice += dotted;
            }
            (format!("unknown key `{name}`"), advice)
        }
        Some((name, known)) if message.starts_with("unknown variant") => {
            (format!("unknown value `{name}`"), suggest(name, known))
        }
        Some((name, _)) if message.starts_with("missing field") => {
            (format!("`{name}` is missing"), format!("add `{name}` to this table"))
        }
        _ => match message.rsplit_once(", expected ") {
            Some((lead, expected)) if lead.starts_with("invalid ") => {
                let problem = match lead.starts_with("invalid type") {
                    true => "this value has the wrong type",
                    false => "this value is out of range",
                };
                (problem.into(), format!("write {}", in_users_words(expected)))
            }
            _ if message.starts_with("wanted ") => {
                ("this value has the wrong type".into(), MANUAL.into())
            }
            _ => (message.into(), MANUAL.into()),
        },
    }
}

/// What to write, given what serde expects.
fn in_users_words(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more, with no quotes",
        "i32" | "i64" => "a whole number, with no quotes",
        "f32" | "f64" => "a number, with no quotes",
        "a boolean" => "true or false, with no quotes",
        "a string" | "string or map" => "text, in \"quotes\"",
        "path string" => "a file's path, in \"quotes\"",
        "socket address" => "an address and a port, such as \"127.0.0.1:8440\"",
        "a sequence" => "a list, in [brackets]",
        _ if expected.starts_with("a nonzero ") => "a whole number, 1 or more, with no quotes",
        _ if expected == "a map" || expected.starts_with("struct ") => {
            "a table, as { key = value } or under a [heading]"
        }
        _ => expected,
    }
}
