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
    pub(super) path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, String> {
        Ok(Self { path: path.into(), text: read_text(path)? })
    }

    /// `FILE:LINE:COLUMN`.
    pub fn position(&self, offset: usize) -> String {
        let before = self.text.get(..offset).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!("{}:{line}:{column}", self.path.display())
    }

    pub fn error_at(&self, offset: usize, problem: &str, advice: &str) -> Failure {
        Failure::with_code("CONFIG", format!("{}: {problem}", self.position(offset))).hint(advice)
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let (problem, advice) = explain(error.message());
            let offset = error.span().map_or(0, |span| span.start);
            self.syntax_error(offset, &problem, advice)
        })
    }

    /// `advice` is used unless the line shows the signs of having been pasted.
    pub fn syntax_error(&self, offset: usize, problem: &str, advice: String) -> Failure {
        // The error is at the first such line end, or just after it.
        let so_far = self.text.get(..self.text.ceil_char_boundary(offset.saturating_add(2)));
        if so_far.is_some_and(|text| {
            text.match_indices('\r').any(|(at, _)| !self.text[at..].starts_with("\r\n"))
        }) {
            let problem = "a line ends with a carriage return (CR) alone";
            return self.error_at(offset, problem, "save the file with LF or CRLF line ends");
        }
        self.error_at(offset, problem, &self.paste_advice(offset).unwrap_or(advice))
    }

    /// Advice for a line with what copying from a web page leaves behind and is hard to see: a
    /// curly quote, an unusual space or a Markdown fence.
    fn paste_advice(&self, offset: usize) -> Option<String> {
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

    /// Turns an error into a failure that points at its key. If the file lacks that key, it points
    /// at the nearest table above it.
    pub fn locate(&self, error: &ConfigError) -> Failure {
        let root = DeTable::parse(&self.text).map(|root| root.into_inner()).unwrap_or_default();
        let (mut table, mut offset) = (Some(&root), 0);
        for name in &error.path {
            let Some((key, value)) =
                table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == name))
            else {
                break;
            };
            offset = key.span().start;
            table = DeValue::as_table(value.get_ref());
        }
        self.error_at(offset, &error.problem, &error.advice)
    }
}

/// Parses a config file. Also returns its text, and the folder that it is in.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, Source, PathBuf)> {
    let source = Source::read(path).map_err(|problem| {
        Failure::with_code("CONFIG", problem).hint("-c names the config file, which is UTF-8 text")
    })?;
    Ok((source.parse_toml()?, source, folder_of(path)?))
}

/// The folder that the paths in a config file are relative to.
pub fn folder_of(path: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(path).map_err(Failure::other)?;
    folder.pop();
    Ok(folder)
}
