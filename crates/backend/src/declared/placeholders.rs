//! An operator's text in which `{NAME}` stands for an argument.

use serde_json::{Map, Value};

use super::invocation::as_text;

#[derive(Debug, PartialEq)]
pub enum TemplatePart {
    Text(String),
    Argument(String),
}

impl TemplatePart {
    /// The argument's name, if this is a placeholder.
    pub fn argument(&self) -> Option<&str> {
        match self {
            Self::Argument(name) => Some(name),
            Self::Text(_) => None,
        }
    }
}

/// `None` if a brace has no partner, or a pair holds no name.
pub fn template_parts(mut text: &str) -> Option<Vec<TemplatePart>> {
    let without_braces = |part: &str| (!part.contains(['{', '}'])).then(|| part.to_owned());
    let mut template_parts = Vec::new();
    while let Some((before, rest)) = text.split_once('{') {
        let (name, after) = rest.split_once('}').filter(|(name, _)| !name.is_empty())?;
        template_parts.extend([
            TemplatePart::Text(without_braces(before)?),
            TemplatePart::Argument(without_braces(name)?),
        ]);
        text = after;
    }
    template_parts.push(TemplatePart::Text(without_braces(text)?));
    Some(template_parts)
}

/// The text, with each argument's value in its place as `escape` writes it.
pub fn render(
    template_parts: &[TemplatePart],
    arguments: &Map<String, Value>,
    escape: impl Fn(&str) -> String,
) -> String {
    let text = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => text.clone(),
        TemplatePart::Argument(name) => {
            escape(&arguments.get(name).map(as_text).unwrap_or_default())
        }
    };
    template_parts.iter().map(text).collect()
}
