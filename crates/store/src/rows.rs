//! Rows as a move carries them, in the shape of PostgreSQL's tables.
//!
//! The search index is not among them, since the gate builds it again from the trail. Nor are
//! leases, which SQLite does not have.

use countersign_trust::digest::sha256;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Integer,
    Text,
    Flag,
    Bytes,
}

#[derive(Clone)]
pub(crate) enum Cell {
    Integer(Option<i64>),
    Text(String),
    Flag(bool),
    Bytes(Vec<u8>),
}

pub(crate) type Row = Vec<Cell>;

pub(crate) struct Table {
    /// Without the prefix that it has in PostgreSQL.
    pub name: &'static str,
    pub columns: &'static str,
    pub kinds: &'static [Kind],
}

pub(crate) const TABLES: [Table; 7] = {
    use Kind::{Bytes as B, Flag as F, Integer as I, Text as T};
    const fn table(name: &'static str, columns: &'static str, kinds: &'static [Kind]) -> Table {
        Table { name, columns, kinds }
    }
    [
        table(
            "tasks",
            "n, id, tenant, owner, context, version, seq, epoch, state, open, updated, timer, head",
            &[I, T, T, T, T, I, I, I, I, F, I, I, T],
        ),
        table("log", "task, seq, entry", &[I, I, T]),
        table("messages", "key, content, task", &[B, B, I]),
        table("webhooks", "task, id, sealed, cursor, due, failing_since", &[I, T, T, I, I, I]),
        table("records", "key, version, value, holder, outlasts, due", &[T, I, T, I, F, I]),
        table("audit", "n, checkpoint, record", &[I, I, T]),
        table("checkpoints", "number, statement", &[I, T]),
    ]
};

/// A digest of a set of rows, whatever their order.
#[derive(Default, PartialEq)]
pub(crate) struct Tally {
    pub rows: u64,
    sum: u128,
}

impl Tally {
    pub fn add(&mut self, row: &Row) {
        let mut bytes = Vec::new();
        for cell in row {
            let content: &[u8] = match cell {
                Cell::Integer(None) => &[],
                Cell::Integer(Some(number)) => &number.to_be_bytes(),
                Cell::Text(text) => text.as_bytes(),
                Cell::Flag(flag) => &[u8::from(*flag)],
                Cell::Bytes(bytes) => bytes,
            };
            bytes.extend(content.len().to_be_bytes());
            bytes.extend(content);
        }
        let hash = sha256(&bytes);
        self.sum = self.sum.wrapping_add(u128::from_be_bytes(std::array::from_fn(|at| hash[at])));
        self.rows += 1;
    }
}
