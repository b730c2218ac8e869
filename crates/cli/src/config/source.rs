//! A file that people write, and errors that point into it.
//!
//! No error quotes a line or a value, since either could hold a secret.

use std::path::{Path, PathBuf};

use countersign_gate::settings::{ConfigError, explain};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::failure::{Failure, Result};
use crate::files::read_text;

pub struct Source {
    path: PathBuf,
    pub text: String,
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
    pub fn locate(&self, mistake: &ConfigError) -> Failure {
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
