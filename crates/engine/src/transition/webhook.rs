//! Adding and removing a task's webhooks.

use countersign_protocol::Error;

use super::draft::Draft;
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
        // A new webhook gets the events of this write. If the task has already ended, it gets the
        // last event, so that it still learns of the ending.
        let events = (self.write.entries.len() as u64).max(head.state().is_terminal().into());
        let cursor = head.seq - events;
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
