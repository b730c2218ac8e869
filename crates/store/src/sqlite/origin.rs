//! The store that a move leaves: its mark, and its rows.

use std::path::{Path, PathBuf};

use countersign_engine::store::Fingerprint;
use countersign_trust::digest;
use rusqlite::{Connection, OptionalExtension};

use super::message_index;
use super::open::{self, BoxError, FileLock, Role};
use crate::encoded::{MAX_SEQ, MOVING, SEQ_BITS};
use crate::rows::{Cell, Kind, Row, TABLES, Table};

/// Says where a store is going, or has gone.
pub(crate) struct Mark {
    /// The new store's id.
    pub id: String,
    /// Whether the new store may have begun to serve.
    pub is_released: bool,
}

impl Mark {
    pub fn of(path: &Path) -> rusqlite::Result<Option<Self>> {
        let db = open::reader(path)?;
        if version(&db)? < MOVING {
            return Ok(None);
        }
        let read = |row: &rusqlite::Row| Ok(Self { id: row.get(0)?, is_released: row.get(1)? });
        db.query_row("SELECT id, released FROM moved", [], read).optional()
    }
}

fn version(db: &Connection) -> rusqlite::Result<i32> {
    db.query_row("PRAGMA user_version", [], |row| row.get(0))
}

pub(crate) struct Origin {
    db: Connection,
    path: PathBuf,
    _lock: FileLock,
}

/// A query, and what turns each of its rows into rows of a PostgreSQL table.
type Query = (String, fn(Row) -> Vec<Row>);

fn queries(Table { name, columns, .. }: &Table) -> Vec<Query> {
    let plain =
        |columns: &str| -> Query { (format!("SELECT {columns} FROM {name}"), |row| vec![row]) };
    match *name {
        "tasks" => vec![plain(&columns.replace("epoch", "coalesce(head ->> 'epoch', 0)"))],
        "log" => vec![
            plain(&format!("key >> {SEQ_BITS}, key & {MAX_SEQ}, entry")),
            ("SELECT n, seq, short_log FROM tasks WHERE short_log IS NOT NULL".into(), inline_log),
        ],
        // The table of that name may lack the newest keys, and the tasks' own rows have them all.
        "messages" => vec![("SELECT messages, x'', n FROM tasks".into(), messages)],
        _ => vec![plain(columns)],
    }
}

fn inline_log(row: Row) -> Vec<Row> {
    let [task, Cell::Integer(Some(last)), Cell::Text(log)] = &row[..] else { return Vec::new() };
    let entry = |(line, seq): (&str, _)| {
        vec![task.clone(), Cell::Integer(Some(seq)), Cell::Text(line.into())]
    };
    log.split('\n').zip(1..=*last).map(entry).collect()
}

fn messages(row: Row) -> Vec<Row> {
    let [Cell::Bytes(all), _, task] = &row[..] else { return Vec::new() };
    let message = |[key, content]: &[Fingerprint; 2]| {
        vec![Cell::Bytes(key.into()), Cell::Bytes(content.into()), task.clone()]
    };
    message_index::decode(all).map(message).collect()
}

impl Origin {
    /// Keeps any server off the store. This changes nothing in it.
    pub fn lock(path: &Path) -> Result<Self, BoxError> {
        let lock = FileLock::take(path)?;
        Ok(Self { db: open::reader(path)?, path: path.into(), _lock: lock })
    }

    pub fn mark(&self) -> rusqlite::Result<Option<Mark>> {
        Mark::of(&self.path)
    }

    /// Tells this store from others, by its sealed signing keys.
    pub fn fingerprint(&self) -> rusqlite::Result<String> {
        let sql = "SELECT value FROM records WHERE key = 'server/keys'";
        Ok(digest::of(&self.db.query_row(sql, [], |row| row.get::<_, String>(0)).optional()?))
    }

    /// Migrates the store if it is of an earlier release, and marks it.
    pub fn leave_for(&mut self, id: &str) -> Result<(), BoxError> {
        self.db = open::writer(&self.path, Role::Mover)?;
        let marking =
            self.db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        if let format @ ..MOVING = version(&marking)? {
            marking.pragma_update(None, "user_version", MOVING + format)?;
            marking.execute_batch(
                "CREATE TABLE moved (id TEXT NOT NULL, released INTEGER NOT NULL) STRICT;
                 INSERT INTO moved VALUES ('', 0)",
            )?;
            // A command such as `freeze` may have the file open already. Its write must fail, or it
            // would be left behind.
            for Table { name, .. } in &TABLES {
                for change in ["INSERT", "UPDATE", "DELETE"] {
                    marking.execute_batch(&format!(
                        "CREATE TRIGGER moved_{name}_{change} BEFORE {change} ON {name}
                         BEGIN SELECT raise(ABORT, 'the store has been moved'); END"
                    ))?;
                }
            }
        }
        marking.execute("UPDATE moved SET id = ?", [id])?;
        Ok(marking.commit()?)
    }

    pub fn release(&self) -> rusqlite::Result<()> {
        self.db.execute("UPDATE moved SET released = 1", []).map(drop)
    }

    /// How many times [`read`](Self::read) will call back, for all tables together.
    pub fn count_rows(&self) -> rusqlite::Result<i64> {
        let count = |(sql, _): Query| {
            self.db
                .query_row(&format!("SELECT count(*) FROM ({sql})"), [], |row| row.get::<_, i64>(0))
        };
        TABLES.iter().flat_map(queries).map(count).sum()
    }

    /// The highest version that any record has had.
    pub fn newest_record_version(&self) -> rusqlite::Result<i64> {
        let sql = "SELECT max(version) FROM
            (SELECT version FROM records UNION ALL SELECT version FROM deleted_records)";
        self.db.query_row(sql, [], |row| row.get(0))
    }

    /// Reads what belongs in one table, a stored row at a time.
    pub async fn read(
        &self,
        table: &Table,
        take: &mut impl AsyncFnMut(Vec<Row>) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        for (sql, expand) in queries(table) {
            let mut select = self.db.prepare(&sql)?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                let cells = table.kinds.iter().enumerate().map(|(column, kind)| match kind {
                    Kind::Integer => row.get(column).map(Cell::Integer),
                    Kind::Text => row.get(column).map(Cell::Text),
                    Kind::Flag => row.get(column).map(Cell::Flag),
                    Kind::Bytes => row.get(column).map(Cell::Bytes),
                });
                take(expand(cells.collect::<Result<_, _>>()?)).await?;
            }
        }
        Ok(())
    }
}
