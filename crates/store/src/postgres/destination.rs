//! The store that a move fills.

use std::pin::{Pin, pin};

use countersign_trust::random_token;
use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::types::{ToSql, Type};

use super::address::Address;
use super::migrate::{self, FORMAT, LOCK, MIGRATIONS};
use super::pool::SETTINGS;
use crate::encoded::MOVING;
use crate::rows::{Cell, Kind, Row, TABLES, Table, Tally};

type BoxError = Box<dyn std::error::Error>;
type Result<T = (), E = BoxError> = std::result::Result<T, E>;

/// What a database has of a move. `id` is the move's, and `source` tells which store it is from.
pub(crate) enum Arrival {
    Empty,
    Unfinished {
        id: String,
        source: String,
    },
    Finished {
        id: String,
    },
    /// A store that began there, or that another release is moving.
    Other,
}

pub(crate) struct Destination(Client);

pub(crate) struct Copying(Pin<Box<BinaryCopyInWriter>>);

fn types(table: &Table) -> Vec<Type> {
    let of = |kind: &Kind| match kind {
        Kind::Integer => Type::INT8,
        Kind::Text => Type::TEXT,
        Kind::Flag => Type::BOOL,
        Kind::Bytes => Type::BYTEA,
    };
    table.kinds.iter().map(of).collect()
}

impl Destination {
    pub async fn connect(url: &str) -> Result<Self> {
        let client =
            migrate::connect(&Address::parse(url)?).await.map_err(|error| error as BoxError)?;
        client.batch_execute(&format!("{SETTINGS}; SET statement_timeout = 0")).await?;
        Ok(Self(client))
    }

    /// Keeps other moves and migrations out for as long as this is connected.
    pub async fn lock(&self) -> Result {
        Ok(self.0.batch_execute(&format!("SELECT pg_advisory_lock({LOCK})")).await?)
    }

    pub async fn arrival(&self) -> Result<Arrival> {
        let version = migrate::version(&self.0).await.map_err(|error| error as BoxError)?;
        if version == 0 {
            return Ok(Arrival::Empty);
        }
        let has_moved = "SELECT to_regclass('countersign_move') IS NOT NULL";
        if !self.0.query_one(has_moved, &[]).await?.get::<_, bool>(0) {
            return Ok(Arrival::Other);
        }
        let moved = self.0.query_one("SELECT id, source FROM countersign_move", &[]).await?;
        Ok(match version - MOVING {
            ..0 => Arrival::Finished { id: moved.get(0) },
            FORMAT => Arrival::Unfinished { id: moved.get(0), source: moved.get(1) },
            _ => Arrival::Other,
        })
    }

    /// Makes an empty store that no server opens, and returns its id.
    pub async fn begin(&mut self, source: &str) -> Result<String> {
        let (making, id) = (self.0.transaction().await?, random_token());
        let own = "CREATE TABLE countersign_move (id text NOT NULL, source text NOT NULL)";
        for sql in MIGRATIONS.iter().chain([&own]) {
            making.batch_execute(sql).await?;
        }
        making.execute("INSERT INTO countersign_move VALUES ($1, $2)", &[&id, &source]).await?;
        making.execute("UPDATE countersign_format SET version = $1", &[&(MOVING + FORMAT)]).await?;
        making.commit().await?;
        Ok(id)
    }

    /// Removes what an earlier try has copied.
    pub async fn empty(&self) -> Result {
        Ok(self.0.batch_execute(&format!("TRUNCATE {}", table_names())).await?)
    }

    pub async fn copy_into(&self, table: &Table) -> Result<Copying> {
        let sql = format!("COPY countersign_{} ({}) FROM STDIN BINARY", table.name, table.columns);
        Ok(Copying(Box::pin(BinaryCopyInWriter::new(self.0.copy_in(&sql).await?, &types(table)))))
    }

    /// Reads a table back.
    pub async fn tally(&self, table: &Table) -> Result<Tally> {
        let sql = format!("COPY countersign_{} ({}) TO STDOUT BINARY", table.name, table.columns);
        let mut rows = pin!(BinaryCopyOutStream::new(self.0.copy_out(&sql).await?, &types(table)));
        let mut tally = Tally::default();
        while let Some(row) = rows.try_next().await? {
            let cells = table.kinds.iter().enumerate().map(|(column, kind)| match kind {
                Kind::Integer => row.try_get(column).map(Cell::Integer),
                Kind::Text => row.try_get(column).map(Cell::Text),
                Kind::Flag => row.try_get(column).map(Cell::Flag),
                Kind::Bytes => row.try_get(column).map(Cell::Bytes),
            });
            tally.add(&cells.collect::<Result<_, _>>()?);
        }
        Ok(tally)
    }

    /// Has new rows and versions count on from the copied ones, and lets servers in.
    pub async fn finish(&self, newest_record_version: i64) -> Result {
        let count_on = ["tasks", "audit"].map(|name| {
            format!(
                "SELECT setval(pg_get_serial_sequence('countersign_{name}', 'n'), max(n))
                 FROM countersign_{name};"
            )
        });
        let sql = format!(
            "ANALYZE {};
             {}
             SELECT countersign_recount();
             SELECT setval('countersign_record_versions', greatest({newest_record_version}, 1));
             UPDATE countersign_format SET version = {FORMAT}",
            table_names(),
            count_on.concat(),
        );
        Ok(self.0.batch_execute(&sql).await?)
    }
}

fn table_names() -> String {
    TABLES.map(|table| format!("countersign_{}", table.name)).join(", ")
}

impl Copying {
    pub async fn write(&mut self, row: &Row) -> Result {
        let values = row.iter().map(|cell| -> &(dyn ToSql + Sync) {
            match cell {
                Cell::Integer(number) => number,
                Cell::Text(text) => text,
                Cell::Flag(flag) => flag,
                Cell::Bytes(bytes) => bytes,
            }
        });
        Ok(self.0.as_mut().write_raw(values).await?)
    }

    pub async fn finish(mut self) -> Result {
        Ok(self.0.as_mut().finish().await.map(drop)?)
    }
}
