//! Listing tasks.

use countersign_engine::store::{StoreError, TaskPage, TaskQuery};
use countersign_protocol::Timestamp;

use super::pool::Pool;
use super::sql::{Clauses, bigint, unsigned, without_nul};
use crate::codec::decode;
use crate::encoded::HIDDEN;
use crate::periods::{BITS, Since};

pub(super) async fn page(pool: &Pool, query: &TaskQuery) -> Result<TaskPage, StoreError> {
    let total = total(query).query(pool, "SELECT ").await?;
    let mut clauses = Clauses::default();
    matching(&mut clauses, query);
    if let Some((updated, id)) = &query.after {
        let row_number = ", coalesce((SELECT n FROM countersign_tasks WHERE id = ?), 0))";
        clauses
            .bind(" AND (updated, n) < (?", Some(updated.as_millis()))
            .bind(row_number, Some(without_nul(id)));
    }
    clauses.bind(" ORDER BY updated DESC, n DESC LIMIT ?", Some(bigint(query.limit)));
    let rows = clauses.query(pool, "SELECT head").await?;
    let heads = rows.iter().map(|row| decode(row.get(0))).collect::<Result<_, _>>()?;
    Ok(TaskPage { heads, total: unsigned(&total[0], 0) })
}

/// Appends the `FROM` and the `WHERE` of the query's tasks.
fn matching<'a>(clauses: &'a mut Clauses, query: &TaskQuery) -> &'a mut Clauses {
    // Naming `open` lets the planner use the partial index of open tasks.
    let in_state = match (query.state, query.or_state) {
        (_, Some(other)) => &format!(" AND open AND state IN (?, {})", other as i64),
        (Some(state), _) if !state.is_terminal() => " AND open AND state = ?",
        _ => " AND state = ?",
    };
    clauses
        .push(&format!(" FROM countersign_tasks WHERE state <> {HIDDEN}"))
        .bind(" AND tenant = ?", Some(without_nul(&query.tenant)))
        .bind(" AND owner = ?", query.owner.as_deref().map(without_nul))
        .bind(" AND context = ?", query.context_id.as_deref().map(without_nul))
        .bind(in_state, query.state.map(|state| state as i64))
        .bind(" AND updated >= ?", query.updated_from.map(Timestamp::as_millis))
}

/// An expression for how many tasks match. It reads no ended task that a period has counted.
fn total(query: &TaskQuery) -> Clauses {
    let mut sum = Clauses::default();
    let has_ended = query.state.is_none_or(|state| state.is_terminal());
    let Some(owner) = query.owner.as_ref().filter(|_| has_ended && query.context_id.is_none())
    else {
        matching(sum.push("count(*)"), query);
        return sum;
    };
    let Since { start, periods } = Since::new(query.updated_from);
    matching(sum.push("((SELECT count(*)"), query)
        .bind(" AND NOT open AND updated >= ?", Some(start.start))
        .bind(" AND updated < ?)", Some(start.end));
    if query.state.is_none() {
        matching(sum.push(" + (SELECT count(*)"), query).push(" AND open)");
    }
    for (bits, range) in BITS.into_iter().zip(periods) {
        sum.push(" + (SELECT coalesce(sum(tasks), 0) FROM countersign_ended_counts")
            .bind(" WHERE tenant = ?", Some(without_nul(&query.tenant)))
            .bind(" AND owner = ?", Some(without_nul(owner)))
            .bind(" AND state = ?", query.state.map(|state| state as i64))
            .bind(&format!(" AND bits = {bits} AND period >= ?"), Some(range.start))
            .bind(" AND period < ?)", Some(range.end));
    }
    sum.push(")::bigint");
    sum
}
