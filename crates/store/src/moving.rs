//! Moving a SQLite store into PostgreSQL, so that no plan can ever run from both.
//!
//! 1. The new store is made, in a form that no server opens. It gets an id.
//! 2. The old store is marked with that id, after which no server opens it either.
//! 3. Every row is copied, and then read back and compared.
//! 4. The old store is marked as released. From now on it can go to no other database.
//! 5. The new store is opened to servers.
//!
//! Each step is one commit, and a move that was interrupted at any of them can be run again.

use std::path::Path;

use countersign_trust::http::root_cause;

use crate::OpenError;
use crate::postgres::{Arrival, Destination};
use crate::rows::{TABLES, Tally};
use crate::sqlite::{Mark, Origin};

type BoxError = Box<dyn std::error::Error>;

/// The share of a move that the copy takes, against reading it back.
const COPY_SHARE: f64 = 0.8;

/// What a move has copied. `None` if an earlier run had finished it.
pub type Moved = Option<Counts>;

/// How many of each were copied.
pub struct Counts {
    /// With those that are kept only to recognise a repeated message.
    pub tasks: u64,
    /// Audit records.
    pub audit: u64,
}

/// Moves the store in the file at `path`, whose server must be stopped, to the database at `url`.
/// `progress` is told about how much is done, from 0 to 1.
pub async fn move_store(
    path: &Path,
    url: &str,
    progress: &dyn Fn(f64),
) -> Result<Moved, OpenError> {
    let failed = |error: BoxError| {
        // The server's detail lines can quote a row.
        let cause = root_cause(&*error);
        OpenError(format!("cannot move the store: {}", cause.lines().next().unwrap_or_default()))
    };
    try_move(path, url, progress).await.map_err(failed)
}

async fn try_move(path: &Path, url: &str, progress: &dyn Fn(f64)) -> Result<Moved, BoxError> {
    let (mut old, mut new) = (Origin::lock(path)?, Destination::connect(url).await?);
    new.lock().await?;
    let (released_to, source) = (old.mark()?.filter(|mark| mark.is_released), old.fingerprint()?);
    let id = match (new.arrival().await?, released_to.map(|mark| mark.id)) {
        (Arrival::Finished { id }, Some(ours)) if id == ours => return Ok(None),
        (Arrival::Unfinished { id, .. }, Some(ours)) if id == ours => id,
        (_, Some(_)) => return Err("it has been moved to another database already".into()),
        (Arrival::Empty, None) => new.begin(&source).await?,
        (Arrival::Unfinished { id, source: theirs }, None) if theirs == source => id,
        _ => {
            return Err("that database has another store; choose an empty one, or if a gate has \
                        only just started on it, stop that and drop the database"
                .into());
        }
    };
    old.leave_for(&id)?;

    let (total, mut done) = (old.count_rows()? as f64, 0.0);
    let mut tallies = Vec::new();
    new.empty().await?;
    for table in &TABLES {
        let (mut copy, mut tally) = (new.copy_into(table).await?, Tally::default());
        let mut take = async |rows: Vec<_>| -> Result<(), BoxError> {
            for row in &rows {
                tally.add(row);
                copy.write(row).await?;
            }
            done += 1.0;
            progress(COPY_SHARE * done / total);
            Ok(())
        };
        old.read(table, &mut take).await?;
        copy.finish().await?;
        tallies.push(tally);
    }
    for ((table, sent), place) in TABLES.iter().zip(&tallies).zip(1..) {
        if new.tally(table).await? != *sent {
            return Err(format!("the copy of its {} differs from the original", table.name).into());
        }
        progress(COPY_SHARE + (1.0 - COPY_SHARE) * f64::from(place) / TABLES.len() as f64);
    }
    let newest_version = old.newest_record_version()?;
    old.release()?;
    new.finish(newest_version).await?;
    let rows_of = |name| TABLES.iter().zip(&tallies).find(|(table, _)| table.name == name);
    let [tasks, audit] =
        ["tasks", "audit"].map(|name| rows_of(name).map_or(0, |(_, sent)| sent.rows));
    Ok(Some(Counts { tasks, audit }))
}

/// Why the database at `url` lacks what the SQLite store at `path` has, if there is such a store.
/// This completes a sentence about that store.
pub async fn left_behind(path: &Path, url: &str) -> Option<&'static str> {
    if !path.exists() {
        return None;
    }
    let Ok(Some(Mark { id: ours, is_released: true })) = Mark::of(path) else {
        return Some("has not been moved there");
    };
    // A database that is down is another error's to report.
    match Destination::connect(url).await.ok()?.arrival().await.ok()? {
        Arrival::Finished { id } | Arrival::Unfinished { id, .. } if id == ours => None,
        _ => Some("was moved to another database"),
    }
}
