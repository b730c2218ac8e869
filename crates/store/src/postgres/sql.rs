//! Helpers for building statements and reading their rows.

use countersign_engine::store::StoreError;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::pool::Pool;

/// Makes text safe to search for. PostgreSQL refuses NUL in a parameter, and no stored text has it.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub(super) fn unsigned(row: &Row, column: usize) -> u64 {
    row.get::<_, i64>(column) as u64
}

/// A limit as a `bigint`. One that is too large becomes the largest.
pub(super) fn bigint(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}

/// The clauses of a statement that depend on the query, and their parameters.
#[derive(Default)]
pub(super) struct Clauses {
    sql: String,
    values: Vec<Box<dyn ToSql + Send + Sync>>,
}

impl Clauses {
    /// Appends a clause that has no parameter.
    pub fn push(&mut self, clause: &str) -> &mut Self {
        self.sql += clause;
        self
    }

    /// Appends `clause` with `value` bound to its `?`. Does nothing if there is no value.
    pub fn bind(
        &mut self,
        clause: &str,
        value: Option<impl ToSql + Send + Sync + 'static>,
    ) -> &mut Self {
        if let Some(value) = value {
            self.values.push(Box::new(value));
            self.sql += &clause.replacen('?', &format!("${}", self.values.len()), 1);
        }
        self
    }

    /// Runs `select`, followed by the clauses.
    pub async fn query(&self, pool: &Pool, select: &str) -> Result<Vec<Row>, StoreError> {
        let values: Vec<_> =
            self.values.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
        pool.query(&format!("{select}{}", self.sql), &values).await
    }
}
