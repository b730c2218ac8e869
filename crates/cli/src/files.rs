//! Reading the files that people name, and making folders for secrets.

use std::fs::DirBuilder;
use std::path::Path;

use countersign_protocol::json;
use countersign_trust::KeySet;
use serde_json::Value;

use crate::failure::{Failure, Result};

/// Reads UTF-8 text, less the byte-order mark that some editors put first.
pub fn read_text(path: &Path) -> Result<String, String> {
    let is_content = looks_like_content(&path.to_string_lossy());
    read(path, is_content.then_some("a file whose name looks like a file's content"))
}

/// Whether a supposed path looks like a file's content, such as a pasted key or config.
pub fn looks_like_content(path: &str) -> bool {
    path.contains(['\n', '{']) || path.contains("-----BEGIN")
}

/// As `read_text`, for a file that holds a secret. The secret itself may have been pasted in place
/// of the path, so if there is no such file, the error quotes only `named_by`: the flag or key that
/// gave the path.
pub fn read_secret(path: &Path, named_by: &str) -> Result<String, String> {
    read(path, Some(&format!("the file that {named_by} names")))
}

/// If no file is at `path`, the error uses `description` instead of quoting the path.
fn read(path: &Path, description: Option<&str>) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        let name = description.filter(|_| !path.exists());
        format!("cannot read {}: {error}", name.map_or(path.to_string_lossy(), Into::into))
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn read_json(path: &Path) -> Result<Value> {
    let text = read_text(path).map_err(Failure::usage)?;
    json::parse(text.as_bytes(), json::DEFAULT_MAX_DEPTH)
        .map_err(|error| Failure::usage(format!("{}: {error}", path.display())))
}

pub fn read_keys(path: &Path) -> Result<KeySet, String> {
    KeySet::from_json(read_text(path)?.as_bytes())
        .map_err(|error| format!("{}: {error}", path.display()))
}

pub fn make_private_folder(folder: &Path) -> Result {
    let mut private = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
    private
        .recursive(true)
        .create(folder)
        .map_err(|error| Failure::other(format!("cannot make {}: {error}", folder.display())))
}
