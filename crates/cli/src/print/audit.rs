//! Audit records, written as they are read.

use std::io::{self, BufWriter, Stdout, Write};

use countersign_gate::display::visible::{escape, pretty};
use countersign_gate::evidence::audit::AuditRecord;
use countersign_protocol::json;
use serde::Serialize;

use super::{Output, line};

/// A later release may add columns, and only at the end.
const COLUMNS: [&str; 15] = [
    "number",
    "at",
    "kind",
    "tenant",
    "taskId",
    "by",
    "requester",
    "person",
    "skill",
    "target",
    "approvedBy",
    "state",
    "reason",
    "description",
    "details",
];

#[derive(Serialize)]
struct Numbered<'a> {
    number: u64,
    #[serde(flatten)]
    record: &'a AuditRecord,
}

pub struct AuditWriter {
    output: Output,
    out: BufWriter<Stdout>,
    is_empty: bool,
}

impl AuditWriter {
    pub fn begin(output: Output) -> io::Result<Self> {
        let mut writer = Self { output, out: BufWriter::new(io::stdout()), is_empty: true };
        match output {
            Output::Json => write!(writer.out, "[")?,
            Output::Csv => writer.row(COLUMNS)?,
            Output::Text | Output::Jsonl => {}
        }
        writer.out.flush().map(|()| writer)
    }

    pub fn write(&mut self, records: &[(u64, AuditRecord)]) -> io::Result<()> {
        for (number, record) in records {
            let numbered = Numbered { number: *number, record };
            match self.output {
                Output::Text => {
                    let task = record.task_id.as_deref().unwrap_or("-");
                    writeln!(
                        self.out,
                        "{number}: {} {task} {}",
                        record.at,
                        line(&description(record))
                    )?;
                }
                Output::Json => {
                    let comma = if self.is_empty { "" } else { "," };
                    let text = escape(&pretty(&numbered), &['\n']).replace('\n', "\n  ");
                    write!(self.out, "{comma}\n  {text}")?;
                }
                Output::Jsonl => writeln!(self.out, "{}", line(&json::to_string(&numbered)))?,
                Output::Csv => self.row(cells(*number, record).map(|text| inert(&text)))?,
            }
            self.is_empty = false;
        }
        self.out.flush()
    }

    pub fn end(mut self) -> io::Result<()> {
        if self.output == Output::Json {
            writeln!(self.out, "{}]", if self.is_empty { "" } else { "\n" })?;
        }
        self.out.flush()
    }

    fn row(&mut self, cells: [impl AsRef<[u8]>; COLUMNS.len()]) -> io::Result<()> {
        let mut row = csv::Writer::from_writer(Vec::new());
        row.write_record(cells)?;
        self.out.write_all(&row.into_inner().map_err(|error| error.into_error())?)
    }
}

fn description(record: &AuditRecord) -> String {
    let why = record.denial().map(|why| format!(": {why}")).unwrap_or_default();
    record.describe() + &why
}

fn cells(number: u64, record: &AuditRecord) -> [String; COLUMNS.len()] {
    COLUMNS.map(|column| match column {
        "number" => number.to_string(),
        "at" => record.at.to_string(),
        "kind" => record.kind.to_string(),
        "tenant" => record.tenant.clone(),
        "taskId" => record.task_id.clone().unwrap_or_default(),
        "by" => record.by.clone().unwrap_or_default(),
        "approvedBy" => record.approvers(),
        "description" => description(record),
        "details" => record.details.to_string(),
        detail => record.detail(detail).into(),
    })
}

/// A cell on one line that no spreadsheet takes for a formula. Some split at semicolons, whatever
/// the quotes, so what follows one is guarded too.
fn inert(text: &str) -> String {
    let guarded = |part: &str| {
        let first = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = first.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    Vec::from_iter(line(text).split(';').map(guarded)).join(";")
}

#[test]
fn no_cell_and_no_part_of_one_begins_as_a_formula_does() {
    for (text, expected) in [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("＋1", "'＋1"),
        ("a;-2;\"=3", "a;'-2;'\"=3"),
        ("\t=1\r\n=2", "\\u0009=1\\u000d\\n=2"),
        ("a = b", "a = b"),
    ] {
        assert_eq!(inert(text), expected);
    }
}
