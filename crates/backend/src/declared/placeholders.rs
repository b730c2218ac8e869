//! An operator's text in which `{NAME}` stands for an argument.

use serde_json::{Map, Value};

use super::invocation::as_text;

#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Argument(String),
}

impl Piece {
    /// The argument's name, if this is a placeholder.
    pub fn argument(&self) -> Option<&str> {
        match self {
            Self::Argument(name) => Some(name),
            Self::Text(_) => None,
        }
    }
}

/// `None` if a brace has no partner, or a pair holds no name.
pub fn pieces(mut text: &str) -> Option<Vec<Piece>> {
    let without_braces = |part: &str| (!part.contains(['{', '}'])).then(|| part.to_owned());
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once('{') {
        let (name, after) = rest.split_once('}').filter(|(name, _)| !name.is_empty())?;
        pieces
            .extend([Piece::Text(without_braces(before)?), Piece::Argument(without_braces(name)?)]);
        text = after;
    }
    pieces.push(Piece::Text(without_braces(text)?));
    Some(pieces)
}

/// The text, with each argument's value in its place as `escape` writes it.
pub fn render(
    pieces: &[Piece],
    arguments: &Map<String, Value>,
    escape: impl Fn(&str) -> String,
) -> String {
    let text = |piece: &Piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Argument(name) => escape(&arguments.get(name).map(as_text).unwrap_or_default()),
    };
    pieces.iter().map(text).collect()
}
