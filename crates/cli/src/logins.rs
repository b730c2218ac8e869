//! Saved sign-ins. Each agent's origin has one private file, and its token is sent only to that
//! origin.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use countersign_protocol::json;
use countersign_trust::login::Login;
use tempfile::NamedTempFile;
use url::form_urlencoded::byte_serialize;

use crate::failure::{Failure, Result};
use crate::files::{make_private_folder, read_text};
use crate::print;

fn file_of(origin: &str) -> Option<PathBuf> {
    let name: String = byte_serialize(origin.as_bytes()).collect();
    Some(dirs::config_dir()?.join("countersign/logins").join(format!("{name}.json")))
}

pub fn save(origin: &str, login: &Login) -> Result<PathBuf> {
    let file = file_of(origin)
        .ok_or_else(|| Failure::other("there is no home folder to keep the sign-in in"))?;
    let folder = file.parent().unwrap_or(&file);
    make_private_folder(folder)?;
    // A temporary file is readable only by its owner, and replaces the old file atomically.
    let write = || -> io::Result<File> {
        let mut temporary = NamedTempFile::new_in(folder)?;
        temporary.write_all(json::to_string(login).as_bytes())?;
        Ok(temporary.persist(&file)?)
    };
    write().map_err(|error| Failure::other(format!("cannot write {}: {error}", file.display())))?;
    Ok(file)
}

pub fn exists(origin: &str) -> bool {
    file_of(origin).is_some_and(|file| file.exists())
}

pub fn read(origin: &str) -> Result<Option<Login>> {
    let Some(file) = file_of(origin).filter(|file| file.exists()) else { return Ok(None) };
    serde_json::from_str(&read_text(&file).map_err(Failure::other)?).map(Some).map_err(|_| {
        Failure::other(format!("{} is damaged", file.display()))
            .hint("run `countersign login` again")
    })
}

pub fn forget(origin: &str) -> Result {
    match file_of(origin).map(fs::remove_file) {
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            Err(Failure::other(format!("cannot remove the sign-in: {error}")))
        }
        _ => Ok(()),
    }
}

/// The saved token for this origin, renewed if it has run out.
pub async fn token(origin: &str) -> Result<Option<String>> {
    let Some(file) = file_of(origin) else { return Ok(None) };
    // Lock out other runs, since an identity provider may treat a second use of one refresh token
    // as theft.
    let lock =
        File::create(file.with_extension("lock")).and_then(|lock| lock.lock().map(|()| lock));
    let _guard =
        lock.map_err(|error| Failure::other(format!("cannot lock {}: {error}", file.display())))?;
    let Some(login) = read(origin)? else { return Ok(None) };
    match login.renewed().await {
        Ok(Some(renewed)) => return save(origin, &renewed).map(|_| Some(renewed.access_token)),
        Ok(None) => {}
        Err(error) => print::warn(format!("cannot renew the sign-in: {error}")),
    }
    Ok(Some(login.access_token))
}
