//! A reader's place in a task's log.

use std::sync::Arc;

use countersign_protocol::{Error, StreamResponse};

use super::engine::Engine;
use super::watchers::Watch;
use crate::{Entry, Head};

/// A reader holds at most one page, however far behind it is.
const PAGE_ENTRIES: u64 = 64;
const PAGE_BYTES: usize = 64 << 10;

pub struct Cursor {
    engine: Arc<Engine>,
    watch: Watch,
    task_id: String,
    context_id: String,
    seq: u64,
    page: std::vec::IntoIter<Entry>,
}

impl Cursor {
    /// A cursor whose first event is the one after entry `seq`.
    pub fn new(engine: &Arc<Engine>, head: &Head, seq: u64) -> Self {
        Self {
            engine: engine.clone(),
            watch: engine.watchers.watch(&head.id),
            task_id: head.id.clone(),
            context_id: head.context_id.clone(),
            seq,
            page: Default::default(),
        }
    }

    /// The next event and its number. It waits for ever after a task's last event.
    pub async fn next(&mut self) -> Result<(u64, StreamResponse), Error> {
        loop {
            if let Some(entry) = self.page.next() {
                self.seq += 1;
                return Ok((self.seq, entry.into_event(&self.task_id, &self.context_id)));
            }
            let last = self.seq + PAGE_ENTRIES;
            let page = self.engine.store().log(&self.task_id, self.seq, last, PAGE_BYTES);
            self.page = page.await?.into_iter();
            if self.page.len() == 0 {
                self.engine.changed(&mut self.watch).await?;
            }
        }
    }
}
