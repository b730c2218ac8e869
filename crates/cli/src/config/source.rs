//! A file that people write, and errors that point into it.
//!
//! No error quotes a line or a value, since either could hold a secret.

use std::path::{Path, PathBuf};

use countersign_gate::settings::{Mistake, suggest};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::failure::{Failure, Result};

pub struct Source {
    path: PathBuf,
    pub text: String,
}

/// Reads UTF-8 text, less the byte-order mark that some editors put first.
pub fn read_text(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, String> {
        Ok(Self { path: path.into(), text: read_text(path)? })
    }

    /// `FILE:LINE:COLUMN`.
    pub fn place(&self, offset: usize) -> String {
        let before = self.text.get(..offset).unwrap_or_default();
        let (line, column) = (
            before.matches('\n').count() + 1,
            before.chars().rev().take_while(|c| *c != '\n').count() + 1,
        );
        format!("{}:{line}:{column}", self.path.display())
    }

    pub fn error_at(&self, offset: usize, problem: &str, advice: &str) -> Failure {
        Failure::ours("CONFIG", format!("{}: {problem}", self.place(offset))).hint(advice)
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let ((problem, advice), offset) =
                (explain(error.message()), error.span().map_or(0, |span| span.start));
            self.error_at(offset, &problem, &self.pasted_by_mistake(offset).unwrap_or(advice))
        })
    }

    /// Advice for what copying from a web page leaves behind, which is hard to see.
    fn pasted_by_mistake(&self, offset: usize) -> Option<String> {
        let line = self.text.split('\n').nth(self.text.get(..offset)?.matches('\n').count())?;
        let odd =
            line.chars().find(|c| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(*c)));
        let odd = odd.map(|c| {
            format!(
                "this line has the character U+{:04X}; use a plain space or quote",
                u32::from(c)
            )
        });
        odd.or(line.starts_with("```").then(|| "remove the Markdown fence".into()))
    }

    /// Points at the deepest key of the mistake's path that the file has.
    pub fn locate(&self, mistake: &Mistake) -> Failure {
        let root = DeTable::parse(&self.text).map(|it| it.into_inner()).unwrap_or_default();
        let (mut table, mut offset) = (Some(&root), 0);
        for name in &mistake.path {
            let Some((key, value)) =
                table.and_then(|it| it.iter().find(|(key, _)| key.get_ref() == name))
            else {
                break;
            };
            offset = key.span().start;
            table = DeValue::as_table(value.get_ref());
        }
        self.error_at(offset, &mistake.problem, &mistake.advice)
    }
}

/// Splits serde's message into a problem and advice.
fn explain(message: &str) -> (String, String) {
    let names: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match names.split_first() {
        Some((name, known)) if message.starts_with("unknown field") => {
            // `[skills.files.write]` is the table `write` inside the skill `files`.
            let dotted = if known.contains(&"mcp") && known.contains(&"tool") {
                "; an id with a dot needs quotes, as in [skills.\"a.b\"]"
            } else {
                ""
            };
            let advice = suggest(name, known);
            (
                format!("unknown key `{name}`"),
                if advice.ends_with('?') { advice } else { advice + dotted },
            )
        }
        Some((name, known)) if message.starts_with("unknown variant") => {
            (format!("unknown value `{name}`"), suggest(name, known))
        }
        Some((name, _)) if message.starts_with("missing field") => {
            (format!("`{name}` is missing"), format!("add `{name}` to this table"))
        }
        _ => {
            match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid type"))
            {
                Some((_, expected)) => (
                    "this value has the wrong type".into(),
                    format!("write {}", expected.replace("a sequence", "a list, in [brackets]")),
                ),
                None => (message.into(), "docs/gate.md shows each key with an example".into()),
            }
        }
    }
}
