//! `countersign backup`.

use std::fs::File;
use std::path::{Path, PathBuf};

use countersign_gate::admin::restore;
use countersign_store::{attach_sqlite, copy_sqlite};
use serde_json::json;

use crate::config;
use crate::failure::{Failure, Result};
use crate::options::ConfigFile;
use crate::print::{Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which must not exist
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(Args { file, config }: Args, format: Format) -> Result {
    let settings = config::load_store(&config.path)?;
    let store = settings.file().ok_or_else(|| {
        Failure::usage("this copies a SQLite store")
            .hint("use pg_dump, and after a restore start with `serve --restored`")
    })?;
    let key = settings.attach().await?.storage.key;
    let unwritable =
        |error: std::io::Error| Failure::other(format!("cannot write {}: {error}", file.display()));
    // The copy gets its name only once it is complete, and marked as a backup.
    let folder = config::folder_of(&file)?;
    let temporary = tempfile::NamedTempFile::new_in(&folder).map_err(unwritable)?;
    copy_sqlite(&store, temporary.path()).map_err(Failure::other)?;
    let copy = attach_sqlite(temporary.path(), key).map_err(Failure::other)?.store;
    restore::mark(&*copy).await.map_err(Failure::other)?;
    // Until this runs, the mark is only in the write-ahead log.
    copy.scrub().await.map_err(Failure::other)?;
    drop(copy);
    temporary.as_file().sync_all().map_err(unwritable)?;
    temporary.persist_noclobber(&file).map_err(|failed| unwritable(failed.error))?;
    sync_folder(&folder).map_err(unwritable)?;
    format.print(&json!({ "file": file.to_string_lossy() }), |_| {
        let mut fields = Fields::default();
        fields
            .field("Copied to", file.display())
            .field("Note", "the copy is of no use without the master key, which is not in it");
        fields
    });
    Ok(())
}

fn sync_folder(folder: &Path) -> std::io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
