//! What the machines of one episode share. No lock here is held across a wait.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use countersign_engine::Entry;
use countersign_protocol::json;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::config::{Rules, Setup};
use crate::dice::{Dice, Fault};
use crate::history::History;
use crate::paths::Path;
use crate::tables::Tables;
use crate::trace::{About, Trace};

pub const REPLICAS: usize = 3;

pub struct World {
    pub setup: Setup,
    pub dice: Mutex<Dice>,
    /// The true time since the episode began. It is the database's clock, and moves by whole ticks.
    pub time: Mutex<Duration>,
    pub tables: Mutex<Tables>,
    /// The gate's config file, which a replica reads when it starts or reloads.
    pub rules: Mutex<Rules>,
    /// The fact of each target.
    pub loads: Mutex<BTreeMap<String, u64>>,
    /// Until when each replica cannot reach the store.
    pub cut_off: Mutex<[Duration; REPLICAS]>,
    /// The faults that befall replicas once the present tick is over, each with its length.
    pub upsets: Mutex<Vec<(usize, Fault, Duration)>>,
    pub history: Mutex<History>,
    pub trace: Mutex<Trace>,
    pub paths: Mutex<BTreeMap<Path, u64>>,
    pub violations: Mutex<Vec<(About, String)>>,
    /// The machine that no fault befalls. It runs the actors, and holds whatever is late.
    outside: Handle,
    /// What is running there.
    pub under_way: TaskTracker,
}

impl World {
    pub fn new(mut dice: Dice, outside: Handle) -> Self {
        Self {
            setup: Setup::new(&mut dice.rng),
            dice: dice.into(),
            time: Default::default(),
            tables: Default::default(),
            rules: Default::default(),
            loads: Default::default(),
            cut_off: Default::default(),
            upsets: Default::default(),
            history: Default::default(),
            trace: Default::default(),
            paths: Default::default(),
            violations: Default::default(),
            outside,
            under_way: TaskTracker::new(),
        }
    }

    pub fn now(&self) -> Duration {
        *self.time.lock()
    }

    /// How many records the audit trail has now.
    pub fn place(&self) -> usize {
        self.tables.lock().audit.len()
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.under_way.spawn_on(work, &self.outside);
    }

    pub fn one_in(&self, count: u32) -> bool {
        self.dice.lock().rng.u32(..count) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.dice.lock().rng.usize(..choices.len())]
    }

    pub fn length(&self, longest: Duration) -> Duration {
        self.dice.lock().length(longest)
    }

    pub fn note(&self, about: About, text: fmt::Arguments) {
        self.trace.lock().add(self.now(), about, text);
    }

    pub fn reach(&self, path: Path, is_reached: bool) {
        if is_reached {
            *self.paths.lock().entry(path).or_default() += 1;
        }
    }

    /// Reports `violation` unless what it denies `holds`.
    pub fn require(&self, holds: bool, about: &About, violation: &str) {
        if !holds {
            self.note(about.clone(), format_args!("VIOLATION: {violation}"));
            self.violations.lock().push((about.clone(), violation.into()));
        }
    }

    /// Checks an event at the moment that a client or a webhook gets it. `event` is unset where it
    /// is the whole task as of entry `seq`.
    pub fn require_stored(&self, task_id: &str, seq: u64, event: Option<&str>) {
        let tables = self.tables.lock();
        let about = About::Task(task_id.into());
        let task = tables.tasks.get(task_id);
        let entry = task.and_then(|task| task.log.get(seq as usize - 1));
        self.require(entry.is_some(), &about, "it was seen before it was stored");
        if let Some(((task, entry), event)) = task.zip(entry).zip(event) {
            let stored = Entry::clone(entry).into_event(task_id, &task.head.context_id);
            let is_same = json::to_string(&stored) == event;
            self.require(is_same, &about, "an event differs from the entry with its number");
        }
    }
}
