//! One episode: a minute of faults on an empty store, then calm until everything has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_gate::evidence::audit;
use countersign_protocol::TaskState;
use countersign_server::Keys;

use crate::actors::{Front, operator, requester};
use crate::check;
use crate::config::{REQUESTERS, Skill};
use crate::dice::{Dice, Fault, LONGEST_FAULT};
use crate::fleet::Fleet;
use crate::machine::{self, Machine, TICK, wall_time};
use crate::paths::Path;
use crate::store::MemoryStore;
use crate::trace::About;
use crate::wire::Wire;
use crate::world::{REPLICAS, World};

/// How long faults fall for.
const STORM: Duration = Duration::from_secs(60);
/// How long after that everything must have ended. The last fault can take 40 s, and a webhook that
/// has been failing for all of that time waits as long again.
const LONGEST_CALM: Duration = Duration::from_secs(300);

pub struct Played {
    pub faults: BTreeMap<Fault, u64>,
    pub paths: BTreeMap<Path, u64>,
    pub tasks: usize,
    pub effects: usize,
    pub digest: String,
    pub violations: Vec<String>,
    /// The lines of the trace that bear on the first violation.
    pub story: Vec<String>,
}

struct Episode {
    world: Arc<World>,
    front: Front,
    fleet: Fleet,
    outside: Machine,
}

/// Plays an episode that has at most `max_faults`.
pub fn play(seed: u64, max_faults: u64) -> Played {
    machine::begin_episode();
    let outside = Machine::new();
    let world = Arc::new(World::new(Dice::new(seed, max_faults), outside.handle().clone()));
    let fleet = Fleet::new(world.clone());
    let front = Front { wire: Wire::of_actors(world.clone()), listening: fleet.listening.clone() };
    world.spawn(requester::keep_asking(front.clone(), STORM));
    world.spawn(operator::keep_changing(front.clone(), STORM));
    let mut episode = Episode { world: world.clone(), front, fleet, outside };

    episode.run_until(STORM, |_| false);
    world.dice.lock().budget = 0;
    world.note(About::Everything, format_args!("the faults stop"));
    let has_settled = episode.settle() && episode.serve_again();
    if has_settled {
        if world.one_in(8) {
            episode.weigh_paused_tasks();
        }
        episode.verify_audit();
    }
    check::all(&world);
    world.require(has_settled, &About::Everything, "the gate or its clients never came to rest");
    report(&world)
}

impl Episode {
    /// Runs until `is_done`, or for `longest`, and returns whether it was done.
    fn run_until(&mut self, longest: Duration, mut is_done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.world.now() + longest;
        while !is_done(self) {
            if self.world.now() >= end {
                return false;
            }
            self.outside.step(wall_time(self.world.now()));
            self.fleet.step();
            *self.world.time.lock() += TICK;
        }
        true
    }

    fn settle(&mut self) -> bool {
        self.run_until(LONGEST_CALM, |Self { world, fleet, .. }| {
            let tables = world.tables.lock();
            world.under_way.is_empty()
                && tables.open.is_empty()
                && tables.webhooks.values().all(|webhook| webhook.due.is_none())
                && fleet.is_well()
        })
    }

    fn serve_again(&mut self) -> bool {
        let front = self.front.clone();
        self.world.spawn(async move {
            operator::put_right(&front).await;
            requester::expect_success(&front).await;
        });
        self.settle()
    }

    /// The fewest tasks that the replicas hold during a second, so that passing work is left out.
    fn tasks_in_memory(&mut self) -> usize {
        let mut fewest = usize::MAX;
        self.run_until(Duration::from_secs(1), |episode| {
            fewest = fewest.min(episode.fleet.tasks_in_memory());
            false
        });
        fewest
    }

    /// A paused task holds nothing, so the replicas are as light with some as with none.
    fn weigh_paused_tasks(&mut self) {
        let (world, front) = (self.world.clone(), self.front.clone());
        // Whatever the faults have left behind has gone by then.
        self.run_until(LONGEST_FAULT + Duration::from_secs(10), |_| false);
        let add = |n| requester::add(&front, REQUESTERS[0], Skill::Gated, format!("spare-{n}"));
        let numbers: Vec<_> = (0..REPLICAS).map(add).collect();
        for &number in &numbers {
            let front = front.clone();
            world.spawn(async move { drop(requester::send(&front, number).await) });
        }
        let are_paused = self.run_until(Duration::from_secs(10), |_| {
            let tables = world.tables.lock();
            let states = tables.open.iter().map(|id| tables.tasks[id].head.state());
            world.under_way.is_empty() && states.eq([TaskState::AuthRequired; REPLICAS])
        });
        let with_paused = self.tasks_in_memory();
        for number in numbers {
            let (front, task_ids) =
                (front.clone(), world.history.lock().requests[number].task_ids.clone());
            world.spawn(async move {
                for task_id in task_ids {
                    requester::cancel(&front, number, &task_id).await;
                }
            });
        }
        self.settle();
        let is_as_light = with_paused <= self.tasks_in_memory();
        world.reach(Path::PausedTasksWeighed, are_paused);
        world.require(!are_paused || is_as_light, &About::Everything, "a paused task holds memory");
    }

    fn verify_audit(&mut self) {
        let (world, storage) = (self.world.clone(), MemoryStore::open(self.front.wire.clone()));
        self.world.spawn(async move {
            let keys = Keys::load(storage.clone()).await.expect("the faults have stopped");
            let verified = audit::verify(&storage, &keys.ring(), None, &|_| {}).await;
            for problem in verified.expect("the faults have stopped").problems {
                world.require(false, &About::Everything, &format!("the audit trail: {problem}"));
            }
        });
        self.settle();
    }
}

fn report(world: &World) -> Played {
    let violations = std::mem::take(&mut *world.violations.lock());
    let story = violations.first().map(|(about, _)| {
        let subjects = check::subjects(&world.tables.lock(), about);
        world.trace.lock().story(&subjects)
    });
    Played {
        faults: world.dice.lock().injected.clone(),
        paths: world.paths.lock().clone(),
        tasks: world.tables.lock().tasks.len(),
        effects: world.history.lock().requests.iter().map(|request| request.effects).sum(),
        digest: world.trace.lock().digest(),
        violations: violations.iter().map(|(about, text)| format!("{about}{text}")).collect(),
        story: story.unwrap_or_default(),
    }
}
