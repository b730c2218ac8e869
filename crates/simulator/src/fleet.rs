//! The replicas' machines, and what faults do to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use countersign_protocol::Timestamp;
use parking_lot::Mutex;

use crate::dice::Fault;
use crate::history::ProcessId;
use crate::machine::{Machine, TICK, wall_time};
use crate::process::Process;
use crate::trace::About;
use crate::wire::Wire;
use crate::world::{REPLICAS, World};

/// How long a replica stays down that has stopped by itself, or could not start.
const RESTART_PAUSE: Duration = Duration::from_millis(500);

/// Each replica's process, while it listens. That of a frozen replica does not answer.
pub type Listening = Arc<Mutex<[Option<Arc<Process>>; REPLICAS]>>;

pub struct Fleet {
    world: Arc<World>,
    pub listening: Listening,
    replicas: [Replica; REPLICAS],
    last_process: ProcessId,
}

#[derive(Default)]
struct Replica {
    running: Option<Running>,
    /// It is down or frozen until then.
    idle_until: Duration,
    /// Whether its monotonic clock stands still meanwhile.
    is_suspended: bool,
    skew_millis: i64,
}

struct Running {
    process: ProcessId,
    machine: Machine,
    has_exited: Arc<AtomicBool>,
}

impl Fleet {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, listening: Arc::default(), replicas: Default::default(), last_process: 0 }
    }

    /// Runs each replica for a tick.
    pub fn step(&mut self) {
        for index in 0..REPLICAS {
            self.step_one(index);
            let upsets = std::mem::take(&mut *self.world.upsets.lock());
            for (index, fault, length) in upsets {
                self.upset(index, fault, length);
            }
        }
    }

    /// Whether every replica listens, and can reach the store.
    pub fn is_well(&self) -> bool {
        let now = self.world.now();
        self.listening.lock().iter().all(Option::is_some)
            && self.replicas.iter().all(|replica| replica.idle_until <= now)
            && self.world.cut_off.lock().iter().all(|until| *until <= now)
    }

    /// How many tasks the replicas' runtimes hold.
    pub fn tasks_in_memory(&self) -> usize {
        let running = self.replicas.iter().flat_map(|replica| &replica.running);
        running.map(|running| running.machine.handle().metrics().num_alive_tasks()).sum()
    }

    fn step_one(&mut self, index: usize) {
        let now = self.world.now();
        if self.replicas[index].running.is_none() && self.replicas[index].idle_until <= now {
            self.replicas[index].running = Some(self.start(index));
        }
        let replica = &mut self.replicas[index];
        let Some(Running { machine, has_exited, .. }) = &mut replica.running else { return };
        if now < replica.idle_until {
            machine.owed += if replica.is_suspended { Duration::ZERO } else { TICK };
            return;
        }
        machine.step(Timestamp::from_millis(wall_time(now).as_millis() + replica.skew_millis));
        if has_exited.load(Relaxed) {
            self.kill(index, RESTART_PAUSE);
        }
    }

    fn start(&mut self, index: usize) -> Running {
        self.last_process += 1;
        let (world, process) = (self.world.clone(), self.last_process);
        world.note(About::Everything, format_args!("replica {index} starts process {process}"));
        let (machine, has_exited) = (Machine::new(), Arc::<AtomicBool>::default());
        let (listening, exited) = (self.listening.clone(), has_exited.clone());
        machine.handle().spawn(async move {
            let wire = Wire { world: world.clone(), process, replica: Some(index) };
            match Process::start(wire).await {
                Ok(started) => listening.lock()[index] = Some(started.into()),
                Err(error) => {
                    world.note(About::Everything, format_args!("process {process} exits: {error}"));
                    exited.store(true, Relaxed);
                }
            }
        });
        Running { process, machine, has_exited }
    }

    fn kill(&mut self, index: usize, downtime: Duration) {
        self.replicas[index].running = None;
        self.replicas[index].idle_until = self.world.now() + downtime;
        self.listening.lock()[index] = None;
    }

    fn upset(&mut self, index: usize, fault: Fault, length: Duration) {
        let (world, replica) = (&self.world, &mut self.replicas[index]);
        let Some(Running { process, has_exited, .. }) = &replica.running else { return };
        world.note(About::Everything, format_args!("{fault:?} of process {process}, {length:?}"));
        match fault {
            Fault::Crash => self.kill(index, length / 8),
            Fault::Restart => {
                let Some(stopping) = self.listening.lock()[index].take() else { return };
                let exited = has_exited.clone();
                stopping.runtime.clone().spawn(async move {
                    stopping.stop(length).await;
                    exited.store(true, Relaxed);
                });
            }
            Fault::Freeze | Fault::Suspend => {
                replica.idle_until = world.now() + length;
                replica.is_suspended = fault == Fault::Suspend;
            }
            Fault::ClockStep => {
                let mut dice = world.dice.lock();
                let worst = dice.worst_skew.as_millis() as i64;
                replica.skew_millis = dice.rng.i64(-worst..=worst);
            }
            // The wires see to the rest.
            _ => {}
        }
    }
}

/// A process holds its machine's handle, so neither would be freed otherwise.
impl Drop for Fleet {
    fn drop(&mut self) {
        (0..REPLICAS).for_each(|index| self.kill(index, Duration::ZERO));
    }
}
