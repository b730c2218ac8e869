//! Listing tasks.

use countersign_engine::store::{TaskPage, TaskQuery};
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, params_from_iter};

use super::counts::{ended, is_ended};
use super::error::QueryError;
use super::sql::{conditions, json, select};
use crate::encoded::HIDDEN;
use crate::periods::Since;

/// Each state that has tasks, and how many, going only by the query's tenant, owner and state.
fn count_by_state(db: &Connection, query: &TaskQuery) -> Result<Vec<(i64, i64)>, QueryError> {
    let (filter, values) = conditions([
        ("tenant = ?", Some(Sql::from(query.tenant.clone()))),
        ("owner = ?", query.owner.clone().map(Sql::from)),
    ]);
    let sql = format!(
        "SELECT state, sum(tasks) FROM counts
         WHERE state <> {HIDDEN} AND tasks > 0{filter} GROUP BY state"
    );
    let mut counts: Vec<(i64, i64)> =
        select(db, &sql, params_from_iter(values), |row| Ok(row.try_into()?))?;
    counts.retain(|(state, _)| query.state.is_none() || states(query).any(|one| one == *state));
    Ok(counts)
}

fn states(query: &TaskQuery) -> impl Iterator<Item = i64> {
    query.state.into_iter().chain(query.or_state).map(|state| state as i64)
}

pub(super) fn page(db: &Connection, query: &TaskQuery) -> Result<TaskPage, QueryError> {
    // All the reads share one snapshot, so that the total agrees with the page.
    let db = &db.unchecked_transaction()?;
    let counts = count_by_state(db, query)?;
    // The planner has no statistics, so the index is named. Where the index sorts by state before
    // time, each state is read as a range of its own, and the ranges are merged below.
    let each_state = || counts.iter().map(|(state, _)| Some(*state)).collect();
    let (index, ranges) = match (&query.owner, &query.context_id) {
        (Some(_), Some(_)) => (
            format!("tasks_by_context WHERE state <> {HIDDEN}"),
            if query.state.is_some() { each_state() } else { vec![None] },
        ),
        (Some(_), None) => ("tasks_by_state WHERE true".into(), each_state()),
        (None, _) => ("open_tasks WHERE open = 1".into(), each_state()),
    };
    let must_count = query.context_id.is_some() || query.updated_from.is_some();
    let mut total = if must_count { 0 } else { counts.iter().map(|(_, tasks)| tasks).sum() };
    let mut latest = Vec::<(i64, i64)>::new();
    for state in ranges {
        let (filter, mut values) = conditions([
            ("tenant = ?", Some(Sql::from(query.tenant.clone()))),
            ("owner = ?", query.owner.clone().map(Sql::from)),
            ("context = ?", query.context_id.clone().map(Sql::from)),
            ("state = ?", state.map(Sql::from)),
            ("updated >= ?", query.updated_from.map(|from| Sql::from(from.as_millis()))),
        ]);
        let mut from = format!("FROM tasks INDEXED BY {index}{filter}");
        if let Some((owner, state)) = query.owner.as_ref().zip(state)
            && must_count
            && query.context_id.is_none()
            && is_ended(state)
        {
            total += ended(db, [&query.tenant, owner], state, Since::new(query.updated_from))?;
        } else if must_count {
            let mut count = db.prepare_cached(&format!("SELECT count(*) {from}"))?;
            total += count.query_row(params_from_iter(&values), |row| row.get::<_, i64>(0))?;
        }
        if let Some((updated, id)) = &query.after {
            from += " AND (updated, n) < (?, coalesce((SELECT n FROM tasks WHERE id = ?), 0))";
            values.extend([updated.as_millis().into(), id.clone().into()]);
        }
        values.push((query.limit as i64).into());
        let sql = format!("SELECT updated, n {from} ORDER BY updated DESC, n DESC LIMIT ?");
        latest.append(&mut select(db, &sql, params_from_iter(values), |row| Ok(row.try_into()?))?);
    }
    latest.sort_unstable_by(|a, b| b.cmp(a));
    let mut heads = Vec::new();
    for (_, task) in latest.into_iter().take(query.limit) {
        let sql = "SELECT head FROM tasks WHERE n = ?";
        heads.append(&mut select(db, sql, [task], |row| json(row, 0))?);
    }
    Ok(TaskPage { heads, total: total as u64 })
}
