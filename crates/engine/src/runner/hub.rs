//! Tells waiters that a task changed. It carries no events: readers get those from the store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(super) struct Hub(Arc<Mutex<HashMap<String, Watched>>>);

struct Watched {
    version: watch::Sender<u64>,
    watchers: usize,
}

impl Hub {
    /// Watch first and read second, so that no commit falls between the two.
    pub fn watch(&self, task_id: &str) -> Watch {
        let mut tasks = self.0.lock();
        let watched = tasks
            .entry(task_id.into())
            .or_insert_with(|| Watched { version: watch::Sender::new(0), watchers: 0 });
        watched.watchers += 1;
        Watch { hub: self.clone(), task_id: task_id.into(), version: watched.version.subscribe() }
    }

    pub fn watched(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Wakes the task's waiters, unless they know of this version.
    pub fn hear(&self, task_id: &str, version: u64) {
        if let Some(watched) = self.0.lock().get(task_id) {
            watched.version.send_if_modified(|latest| {
                std::mem::replace(latest, version.max(*latest)) < version
            });
        }
    }

    /// Wakes the task's waiters.
    pub fn publish(&self, task_id: &str, version: u64) {
        if let Some(watched) = self.0.lock().get(task_id) {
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
