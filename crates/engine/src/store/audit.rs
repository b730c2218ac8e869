//! The audit trail, as a store holds it.

#[derive(Clone, Debug, Default)]
pub struct AuditQuery {
    pub task_id: Option<String>,
    pub tenant: Option<String>,
    pub kind: Option<String>,
    /// Text that the record's JSON must hold, whatever the case of its ASCII letters.
    pub contains: Option<String>,
    pub coverage: Option<Coverage>,
    pub newest_first: bool,
    /// The number of the previous page's last row.
    pub after: Option<u64>,
    pub limit: usize,
}

/// Which checkpoint an audit row is under.
#[derive(Clone, Copy, Debug)]
pub enum Coverage {
    None,
    By(u64),
    /// None of the first so many.
    Beyond(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AuditRow {
    /// Rises with time, and may have gaps.
    pub number: u64,
    pub checkpoint: Option<u64>,
    /// The record's JSON as it is stored, which an intruder may have edited.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// Counts from 1, with no gaps.
    pub number: u64,
    pub statement: String,
}
