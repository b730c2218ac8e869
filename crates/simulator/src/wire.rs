//! A wait for something outside a process. Every fault falls at one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::dice::{Fault, Kind, LONGEST_FAULT};
use crate::history::ProcessId;
use crate::machine::TICK;
use crate::paths::Path;
use crate::trace::About;
use crate::world::{REPLICAS, World};

/// The longest that a sender waits for an answer that never comes.
const PATIENCE: Duration = Duration::from_secs(10);

/// A process's way to the outside.
#[derive(Clone)]
pub struct Wire {
    pub world: Arc<World>,
    pub process: ProcessId,
    /// Unset for an actor, whom only faults of messages befall.
    pub replica: Option<usize>,
}

pub struct Wait {
    pub kind: Kind,
    /// What the trace calls it.
    pub name: &'static str,
    pub about: About,
}

impl Wait {
    pub fn new(kind: Kind, name: &'static str, about: About) -> Self {
        Self { kind, name, about }
    }

    fn is_for_store(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Write | Kind::Intent)
    }
}

impl Wire {
    pub fn of_actors(world: Arc<World>) -> Self {
        Self { world, process: 0, replica: None }
    }

    /// Has `work` done at the other end, and brings its answer back. With `None`, the sender cannot
    /// tell whether it was done, or still will be.
    pub async fn carry<T: Send + 'static>(
        &self,
        wait: Wait,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let world = &self.world;
        let fault = self.fault(&wait, |fault| match fault {
            Fault::Repeat => false,
            _ => self.replica.is_some() || !fault.is_of_process(),
        });
        let upset = fault.filter(|fault| fault.is_of_process());
        // A process is upset either before its request has arrived, or before the answer has.
        let is_early = upset.is_some() && world.one_in(2);
        self.travel(upset.filter(|_| is_early)).await;
        let answer = match fault {
            _ if self.is_cut_off(&wait) => None,
            Some(Fault::LostRequest) => None,
            Some(Fault::LateRequest) => return self.arrive_late(wait.kind, work).await,
            _ => Some(work()),
        };
        self.travel(upset.filter(|_| !is_early)).await;
        if fault == Some(Fault::LateAnswer) {
            sleep(world.length(LONGEST_FAULT)).await;
        }
        if answer.is_none() || fault == Some(Fault::LostAnswer) || self.is_cut_off(&wait) {
            sleep(world.length(PATIENCE)).await;
            return None;
        }
        answer
    }

    /// Whether a message is delivered twice.
    pub fn repeats(&self, wait: &Wait) -> bool {
        self.fault(wait, |fault| fault == Fault::Repeat).is_some()
    }

    /// Whether a connection that is open breaks now.
    pub fn breaks(&self, wait: &Wait) -> bool {
        self.fault(wait, |fault| fault == Fault::LostAnswer).is_some()
    }

    fn fault(&self, wait: &Wait, possible: impl Fn(Fault) -> bool) -> Option<Fault> {
        let fault = self.world.dice.lock().fault(wait.kind, possible)?;
        let (process, name) = (self.process, wait.name);
        self.world
            .note(wait.about.clone(), format_args!("{fault:?} at {name} of process {process}"));
        Some(fault)
    }

    async fn travel(&self, upset: Option<Fault>) {
        let world = &self.world;
        let mut latency = world.dice.lock().latency();
        if let Some((fault, replica)) = upset.zip(self.replica) {
            let length = world.length(LONGEST_FAULT);
            let cut = if fault == Fault::Outage { 0..REPLICAS } else { replica..replica + 1 };
            if matches!(fault, Fault::Outage | Fault::Partition) {
                let until = world.now() + length;
                world.cut_off.lock()[cut].iter_mut().for_each(|end| *end = until.max(*end));
            }
            world.upsets.lock().push((replica, fault, length));
            latency += TICK;
        }
        if !latency.is_zero() {
            sleep(latency).await;
        }
    }

    fn is_cut_off(&self, wait: &Wait) -> bool {
        let is_cut = |replica: usize| self.world.now() < self.world.cut_off.lock()[replica];
        wait.is_for_store() && self.replica.is_some_and(is_cut)
    }

    async fn arrive_late<T: Send + 'static>(
        &self,
        kind: Kind,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (world, (answer, answered)) = (self.world.clone(), oneshot::channel());
        self.world.spawn(async move {
            sleep(world.length(LONGEST_FAULT)).await;
            let place = world.place();
            let is_abandoned = answer.send(work()).is_err();
            let has_landed = kind == Kind::Intent && world.place() > place;
            world.reach(Path::AbandonedWriteLanded, is_abandoned && has_landed);
        });
        timeout(self.world.length(PATIENCE), answered).await.ok()?.ok()
    }
}
