//! [`AuditStore`] in memory.

use async_trait::async_trait;
use countersign_engine::store::{
    AuditQuery, AuditRow, AuditStore, Checkpoint, Coverage, StoreError,
};

use super::MemoryStore;
use crate::tables::{AuditEntry, Tables};

#[async_trait]
impl AuditStore for MemoryStore {
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError> {
        self.read("a read of the audit trail", move |tables| rows(tables, &query)).await
    }

    async fn checkpoint(&self, number: Option<u64>) -> Result<Option<Checkpoint>, StoreError> {
        let read = self.read("a read of a checkpoint", move |tables| match number {
            Some(number) => tables.checkpoints.get(&number).cloned(),
            None => tables.checkpoints.values().next_back().cloned(),
        });
        read.await
    }

    async fn put_checkpoint(
        &self,
        checkpoint: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError> {
        let put = self.write("a checkpoint", move |_, tables| {
            if tables.checkpoints.contains_key(&checkpoint.number) {
                return Err(StoreError::RecordChanged);
            }
            let indexes = rows.iter().filter_map(|number| (*number as usize).checked_sub(1));
            for index in indexes {
                if let Some(entry) = tables.audit.get_mut(index) {
                    entry.checkpoint = Some(checkpoint.number);
                }
            }
            tables.checkpoints.insert(checkpoint.number, checkpoint);
            Ok(())
        });
        put.await?
    }
}

fn rows(tables: &Tables, query: &AuditQuery) -> Vec<AuditRow> {
    let numbered = tables.audit.iter().enumerate().map(|(index, entry)| (index as u64 + 1, entry));
    let found = numbered.filter(|(number, entry)| {
        let is_past = |after| if query.newest_first { *number < after } else { *number > after };
        query.after.is_none_or(is_past) && matches(entry, query)
    });
    let row = |(number, entry): (u64, &AuditEntry)| AuditRow {
        number,
        checkpoint: entry.checkpoint,
        text: entry.record.to_string(),
    };
    match query.newest_first {
        true => found.rev().take(query.limit).map(row).collect(),
        false => found.take(query.limit).map(row).collect(),
    }
}

fn matches(AuditEntry { record, checkpoint, .. }: &AuditEntry, query: &AuditQuery) -> bool {
    let is_covered = |coverage| match coverage {
        Coverage::None => checkpoint.is_none(),
        Coverage::By(number) => *checkpoint == Some(number),
        Coverage::Beyond(last) => checkpoint.is_none_or(|number| !(1..=last).contains(&number)),
    };
    let has = |member: &str, wanted: &Option<String>| {
        wanted.as_ref().is_none_or(|wanted| record[member].as_str().unwrap_or_default() == wanted)
    };
    let holds = |text: &String| {
        record.to_string().to_ascii_lowercase().contains(&text.to_ascii_lowercase())
    };
    query.coverage.is_none_or(is_covered)
        && has("taskId", &query.task_id)
        && has("tenant", &query.tenant)
        && has("kind", &query.kind)
        && query.contains.as_ref().is_none_or(holds)
}
