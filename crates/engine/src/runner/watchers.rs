//! Wakes those who wait for a task to change. They get only its version, and read the rest from
//! the store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub(super) struct Watchers(Arc<Mutex<HashMap<String, Watched>>>);

/// A `watch` channel would do, but it wakes its receivers in a random order, which the simulator
/// could not repeat.
#[derive(Default)]
struct Watched {
    woken: Arc<Notify>,
    /// How often that has been notified, and the latest version that it was notified of.
    wakes: u64,
    latest: u64,
    /// The latest version that is known to be stored.
    confirmed: u64,
    watches: usize,
}

impl Watchers {
    /// Starts watching a task. Call this before reading the task, so that no commit is missed.
    pub fn watch(&self, task_id: &str) -> Watch {
        let mut tasks = self.0.lock();
        let watched = tasks.entry(task_id.into()).or_default();
        watched.watches += 1;
        let (woken, wakes) = (watched.woken.clone(), watched.wakes);
        Watch { watchers: self.clone(), task_id: task_id.into(), woken, wakes }
    }

    pub fn task_ids(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Wakes the task's watchers, unless this version or a later one is already confirmed.
    ///
    /// Pass `is_stored: false` for a commit that may have failed. That does not confirm the
    /// version, so a later commit of the same version wakes them again.
    pub fn notify(&self, task_id: &str, version: u64, is_stored: bool) {
        if let Some(watched) = self.0.lock().get_mut(task_id)
            && watched.confirmed < version
        {
            if is_stored {
                watched.confirmed = version;
            }
            watched.latest = version.max(watched.latest);
            watched.wakes += 1;
            watched.woken.notify_waiters();
        }
    }
}

pub(super) struct Watch {
    watchers: Watchers,
    task_id: String,
    woken: Arc<Notify>,
    /// How many wakes it has seen.
    wakes: u64,
}

impl Watch {
    /// Waits for a commit that this watch has not seen, and returns the head's latest version.
    pub async fn changed(&mut self) -> u64 {
        loop {
            // This hears of every wake from now on, even before it is awaited.
            let woken = self.woken.notified();
            if let Some(watched) = self.watchers.0.lock().get(&self.task_id)
                && std::mem::replace(&mut self.wakes, watched.wakes) != watched.wakes
            {
                return watched.latest;
            }
            woken.await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut tasks = self.watchers.0.lock();
        if let Some(watched) = tasks.get_mut(&self.task_id) {
            watched.watches -= 1;
            if watched.watches == 0 {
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
        let watchers = Watchers::default();
        let mut watch = watchers.watch("a");
        let woken = [false, true, true].map(|is_stored| {
            watchers.notify("a", 6, is_stored);
            watch.changed().now_or_never().is_some()
        });
        assert_eq!(woken, [true, true, false]);
    }
}
