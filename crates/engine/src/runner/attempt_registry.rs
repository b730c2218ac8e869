//! Which tasks have an attempt in this process, so that recovery leaves them alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct AttemptRegistry {
    /// How many guards each task has.
    guards: Mutex<HashMap<Arc<str>, usize>>,
    /// The tasks whose attempt this process gave up. Resuming them does not count as a crash.
    handed_over: Mutex<HashSet<Arc<str>>>,
    on_hand_over: Notify,
}

impl AttemptRegistry {
    /// Registers an attempt at a task's turn. Call this before the commit that begins the attempt.
    pub fn register(self: &Arc<Self>, task_id: &str) -> AttemptGuard {
        let task_id: Arc<str> = task_id.into();
        *self.guards.lock().entry(task_id.clone()).or_default() += 1;
        AttemptGuard { registry: self.clone(), task_id, is_armed: true }
    }

    pub fn is_registered(&self, task_id: &str) -> bool {
        self.guards.lock().contains_key(task_id)
    }

    pub fn is_handed_over(&self, task_id: &str) -> bool {
        self.handed_over.lock().contains(task_id)
    }

    /// The tasks whose attempt this process gave up.
    pub fn handed_over(&self) -> HashSet<Arc<str>> {
        self.handed_over.lock().clone()
    }

    pub fn forget_handed_over(&self, task_ids: &HashSet<Arc<str>>) {
        self.handed_over.lock().retain(|task_id| !task_ids.contains(task_id));
    }

    /// Resolves once an attempt is given up, or at once if one has been since the last wait.
    pub async fn next_hand_over(&self) {
        self.on_hand_over.notified().await;
    }
}

/// Keeps an attempt registered.
///
/// Dropping it without [`disarm`](Self::disarm) hands the turn over: recovery wakes, and reads the
/// store to learn whether there is a turn to resume.
pub(super) struct AttemptGuard {
    registry: Arc<AttemptRegistry>,
    task_id: Arc<str>,
    is_armed: bool,
}

impl AttemptGuard {
    /// Unregisters an attempt that is known to have left no turn in the store to resume.
    pub fn disarm(mut self) {
        self.is_armed = false;
    }
}

impl Drop for AttemptGuard {
    fn drop(&mut self) {
        if self.is_armed {
            self.registry.handed_over.lock().insert(self.task_id.clone());
        }
        let mut guards = self.registry.guards.lock();
        match guards.get_mut(&self.task_id) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(guards.remove(&self.task_id)),
        }
        if self.is_armed {
            self.registry.on_hand_over.notify_one();
        }
    }
}
