//! The `${…}` in a client's values. The gate's config has no templates, so each is either filled in
//! now, or is the whole value and becomes `{ env = "NAME" }`.

use std::env;
use std::path::{MAIN_SEPARATOR_STR, Path};

/// Variables that say where things are, and are no secret.
const HARMLESS: [&str; 5] = ["HOME", "USER", "USERPROFILE", "PWD", "PATH"];

pub enum Filled {
    /// The gate reads it from this variable when it starts.
    Variable(String),
    Text {
        text: String,
        has_secret: bool,
    },
}

/// The variable that a reference with no default stands for. What VS Code would prompt for has no
/// value to import, so it becomes a variable too.
fn variable(reference: &str) -> Option<String> {
    let is_name = |name: &&str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match reference.split_once(':') {
        Some(("env", name)) => Some(name).filter(is_name).map(Into::into),
        Some(("input", id)) => {
            Some(id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
        }
        Some(_) => None,
        None => Some(reference).filter(is_name).map(Into::into),
    }
}

fn built_in(reference: &str, project: &Path) -> Option<String> {
    let path = match reference {
        "workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR" => project.into(),
        "workspaceFolderBasename" => project.file_name()?.into(),
        "userHome" => dirs::home_dir()?,
        "pathSeparator" | "/" => MAIN_SEPARATOR_STR.into(),
        _ => return None,
    };
    Some(path.to_string_lossy().into())
}

/// The error names a variable, and never a value.
pub fn fill(template: &str, project: &Path) -> Result<Filled, String> {
    let whole = template.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    let whole = whole.filter(|only| !only.contains('}') && built_in(only, project).is_none());
    if let Some(name) = whole.and_then(variable).filter(|name| !HARMLESS.contains(&&**name)) {
        return Ok(Filled::Variable(name));
    }
    let (mut text, mut rest, mut has_secret) = (String::new(), template, false);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        let (named, default) =
            reference.split_once(":-").map_or((reference, None), |(name, or)| (name, Some(or)));
        let name = variable(named);
        let value = name.as_ref().and_then(|name| env::var(name).ok());
        text += before;
        text += &match (built_in(reference, project), value, name, default) {
            (Some(path), ..) => path,
            (_, Some(value), Some(name), _) => {
                has_secret |= !HARMLESS.contains(&&*name);
                value
            }
            (.., Some(default)) => default.into(),
            (.., Some(name), _) if named.contains(':') => {
                return Err(format!(
                    "part of a value comes from the variable {name}; set it, and import again"
                ));
            }
            // It may be meant for a shell that the command starts.
            _ => format!("${{{reference}}}"),
        };
        rest = after;
    }
    Ok(Filled::Text { text: text + rest, has_secret })
}
