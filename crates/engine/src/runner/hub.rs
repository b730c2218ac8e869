//! Tells waiters that a task changed. It carries no events: readers get those from the store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(super) struct Hub(Arc<Mutex<HashMap<String, Watched>>>);

struct Watched {
    version: watch::Sender<u64>,
    /// The latest version that is known to be stored.
    confirmed: u64,
    watchers: usize,
}

impl Hub {
    /// Watch first and read second, so that no commit falls between the two.
    pub fn watch(&self, task_id: &str) -> Watch {
        let mut tasks = self.0.lock();
        let watched = tasks.entry(task_id.into()).or_insert_with(|| Watched {
            version: watch::Sender::new(0),
            confirmed: 0,
            watchers: 0,
        });
        watched.watchers += 1;
        Watch { hub: self.clone(), task_id: task_id.into(), version: watched.version.subscribe() }
    }

    pub fn watched(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Wakes the task's waiters, unless they have been told of this version. One that is not
    /// `is_stored` for sure always wakes them, and can be told of again.
    pub fn publish(&self, task_id: &str, version: u64, is_stored: bool) {
        if let Some(watched) = self.0.lock().get_mut(task_id).filter(|it| it.confirmed < version) {
            watched.confirmed = if is_stored { version } else { watched.confirmed };
            watched.version.send_modify(|latest| *latest = version.max(*latest));
        }
    }
}

pub(super) struct Watch {
    hub: Hub,
    task_id: String,
    version: watch::Receiver<u64>,
}

impl Watch {
    /// Waits for a commit that this watch has not seen, and returns the head's latest version.
    pub async fn changed(&mut self) -> u64 {
        // The sender lives as long as any watch does, so this cannot fail.
        let _ = self.version.changed().await;
        *self.version.borrow_and_update()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut tasks = self.hub.0.lock();
        if let Some(watched) = tasks.get_mut(&self.task_id) {
            watched.watchers -= 1;
            if watched.watchers == 0 {
                tasks.remove(&self.task_id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_commit_that_failed_does_not_hide_a_later_one_of_the_same_version() {
        let hub = Hub::default();
        let mut watch = hub.watch("a");
        let woken = [false, true, true].map(|is_stored| {
            hub.publish("a", 6, is_stored);
            watch.changed().now_or_never().is_some()
        });
        assert_eq!(woken, [true, true, false]);
    }
}
