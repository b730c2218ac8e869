//! Saving an artifact's files under names that another agent chose.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use countersign_protocol::{Artifact, Content};

/// The longest file name. It leaves room for a numeric prefix within the 255 bytes that file
/// systems allow.
const MAX_NAME_BYTES: usize = 200;

/// Writes an artifact's files into `folder`, which is made if need be, and returns their paths.
///
/// A part counts as a file if it has bytes or a file name. A part with no name is appended to the
/// file before it. Whatever its name, a file is written directly in `folder`, is not hidden, and
/// neither replaces a file nor follows a link: a name that is taken gets a number. URLs are not
/// fetched.
pub fn save_files(artifact: &Artifact, folder: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
    let folder = folder.as_ref();
    fs::create_dir_all(folder)?;
    let mut paths = Vec::new();
    let mut open = None;
    for part in &artifact.parts {
        let is_named = !part.filename.is_empty();
        let bytes = match &part.content {
            Content::Raw(bytes) => bytes.clone(),
            Content::Text(text) if is_named => text.clone().into_bytes(),
            Content::Data(data) if is_named => data.to_string().into_bytes(),
            _ => continue,
        };
        let (name, mut file) = match open.take() {
            Some((name, file)) if !is_named || name == &part.filename => (name, file),
            _ => {
                let name = if is_named { &part.filename } else { &artifact.name };
                let (path, file) = create(folder, &safe_name(name))?;
                paths.push(path);
                (name, file)
            }
        };
        file.write_all(&bytes)?;
        open = Some((name, file));
    }
    Ok(paths)
}

pub(crate) fn safe_name(given: &str) -> String {
    let last = given.rsplit(['/', '\\']).next().unwrap_or_default();
    // `sanitize_filename` does not replace the DEL character.
    let last = last.replace('\x7f', "_");
    let options = sanitize_filename::Options { windows: true, truncate: true, replacement: "_" };
    let name = sanitize_filename::sanitize_with_options(
        &last[..last.floor_char_boundary(MAX_NAME_BYTES)],
        options,
    );
    Some(name.trim_start_matches(['.', '-', ' ']))
        .filter(|name| !name.is_empty())
        .unwrap_or("file")
        .into()
}

fn create(folder: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    let mut path = folder.join(name);
    let mut number = 1;
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|file| (path, file)),
        }
        path = folder.join(format!("{number}-{name}"));
    }
}
