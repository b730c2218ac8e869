//! Adding and removing a task's webhooks.

use countersign_protocol::Error;

use super::Draft;
use crate::store::WebhookChange;

impl Draft<'_> {
    pub(super) fn put_webhook(&mut self, id: &str, sealed: &str, max: usize) -> Result<(), Error> {
        let head = &mut self.write.head;
        if head.webhooks.len() >= max && !head.webhooks.contains(id) {
            return Err(Error::invalid_field(
                "id",
                format!("the task has reached the limit of {max} push configs; delete one"),
            ));
        }
        head.webhooks.insert(id.into());
        // It gets the events of this very write. One that comes too late still gets the ending.
        let cursor =
            head.seq - (self.write.entries.len() as u64).max(head.state().is_terminal().into());
        self.write.webhooks.push(WebhookChange::Put {
            id: id.into(),
            sealed: sealed.into(),
            cursor,
        });
        Ok(())
    }

    pub(super) fn remove_webhook(&mut self, id: &str) {
        if self.head().webhooks.remove(id) {
            self.write.webhooks.push(WebhookChange::Remove { id: id.into() });
        }
    }
}
