//! Helpers for building statements and reading their rows.

use countersign_protocol::Timestamp;
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

use super::error::QueryError;
use crate::codec::decode;

/// Runs a query, and maps each of its rows with `read`.
pub(super) fn select<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl Fn(&Row) -> Result<T, QueryError>,
) -> Result<Vec<T>, QueryError> {
    db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

/// Builds ` AND condition` for each filter that has a value, and returns that with the values.
pub(super) fn conditions<const N: usize>(filters: [(&str, Option<Sql>); N]) -> (String, Vec<Sql>) {
    filters
        .into_iter()
        .filter_map(|(condition, value)| Some((format!(" AND {condition}"), value?)))
        .unzip()
}

pub(super) fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str, QueryError> {
    Ok(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?)
}

pub(super) fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, QueryError> {
    Ok(decode(text(row, column)?)?)
}

pub(super) fn unsigned(row: &Row, column: usize) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(column)? as u64)
}

pub(super) fn optional_time(row: &Row, column: usize) -> rusqlite::Result<Option<Timestamp>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(Timestamp::from_millis))
}
