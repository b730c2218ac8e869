//! The tables `counts` and `ended_counts`, which save counting tasks.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};

use crate::encoded::{HIDDEN, OPEN_STATES};
use crate::periods::{BITS, Since};

/// What a task is counted under.
#[derive(Clone, Copy)]
pub(super) struct Counted<'a> {
    pub tenant: &'a str,
    pub owner: &'a str,
    pub state: i64,
    pub updated: i64,
}

/// The changes of the open transaction, by tenant and owner. They are written once, at its end.
#[derive(Default)]
pub(super) struct CountChanges(BTreeMap<String, BTreeMap<String, Changes>>);

/// By state and, for a listed task that has ended, its shortest period.
type Changes = BTreeMap<(i64, Option<i64>), i64>;

/// The value under `key`. This copies the key only if it is new.
fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    if !map.contains_key(key) {
        map.insert(key.into(), T::default());
    }
    map.get_mut(key).expect("it has just been inserted")
}

pub(super) fn is_ended(state: i64) -> bool {
    state != HIDDEN && !OPEN_STATES.contains(&state)
}

impl CountChanges {
    pub fn add(&mut self, Counted { tenant, owner, state, updated }: Counted, change: i64) {
        let period = is_ended(state).then_some(updated >> BITS[0]);
        *entry(entry(&mut self.0, tenant), owner).entry((state, period)).or_default() += change;
    }

    /// How many of an owner's tasks have not ended, with these changes.
    pub fn open(&self, db: &Connection, tenant: &str, owner: &str) -> rusqlite::Result<i64> {
        let [working, input, auth] = OPEN_STATES;
        let sql = "SELECT coalesce(sum(tasks), 0) FROM counts
                   WHERE tenant = ? AND owner = ? AND state IN (?, ?, ?)";
        let stored: i64 = db
            .prepare_cached(sql)?
            .query_row(params![tenant, owner, working, input, auth], |row| row.get(0))?;
        let changes = self.0.get(tenant).and_then(|owners| owners.get(owner));
        let change = |state| changes?.get(&(state, None));
        Ok(stored + OPEN_STATES.into_iter().filter_map(change).sum::<i64>())
    }

    /// Writes the changes, and forgets them.
    pub fn write(&mut self, db: &Connection) -> rusqlite::Result<()> {
        for (tenant, owners) in std::mem::take(&mut self.0) {
            for (owner, changes) in owners {
                for (key, change) in changes.into_iter().filter(|(_, change)| *change != 0) {
                    write_change(db, [&tenant, &owner], key, change)?;
                }
            }
        }
        Ok(())
    }
}

fn write_change(
    db: &Connection,
    [tenant, owner]: [&str; 2],
    (state, period): (i64, Option<i64>),
    change: i64,
) -> rusqlite::Result<()> {
    let sql = "INSERT INTO counts VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT DO UPDATE SET tasks = tasks + ?4";
    db.prepare_cached(sql)?.execute(params![tenant, owner, state, change])?;
    let Some(shortest) = period else { return Ok(()) };
    for bits in BITS {
        let period = shortest >> (bits - BITS[0]);
        let sql = "INSERT INTO ended_counts VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT DO UPDATE SET tasks = tasks + ?6";
        db.prepare_cached(sql)?.execute(params![tenant, owner, state, bits, period, change])?;
        if change < 0 {
            let sql = "DELETE FROM ended_counts
                       WHERE (tenant, owner, state, bits, period, tasks) = (?, ?, ?, ?, ?, 0)";
            db.prepare_cached(sql)?.execute(params![tenant, owner, state, bits, period])?;
        }
    }
    Ok(())
}

/// How many of an owner's tasks have ended in this state since some time.
pub(super) fn ended(
    db: &Connection,
    [tenant, owner]: [&str; 2],
    state: i64,
    Since { start, periods }: Since,
) -> rusqlite::Result<i64> {
    let sql = "SELECT count(*) FROM tasks INDEXED BY tasks_by_state
               WHERE tenant = ? AND owner = ? AND state = ? AND updated >= ? AND updated < ?";
    let mut total: i64 = db
        .prepare_cached(sql)?
        .query_row(params![tenant, owner, state, start.start, start.end], |row| row.get(0))?;
    let sql = "SELECT coalesce(sum(tasks), 0) FROM ended_counts
               WHERE (tenant, owner, state, bits) = (?, ?, ?, ?) AND period >= ? AND period < ?";
    for (bits, range) in BITS.into_iter().zip(periods) {
        let params = params![tenant, owner, state, bits, range.start, range.end];
        total += db.prepare_cached(sql)?.query_row(params, |row| row.get::<_, i64>(0))?;
    }
    Ok(total)
}
