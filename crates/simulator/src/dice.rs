//! The seeded choices: which faults an episode has, and where each falls.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use strum::{EnumCount, IntoStaticStr, VariantArray};

/// The longest that anything is frozen, down or late. It is well past a lease and a plan's life.
pub const LONGEST_FAULT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    LostRequest,
    LostAnswer,
    /// It arrives late, perhaps after its sender has given up or died.
    LateRequest,
    LateAnswer,
    /// A request arrives twice where that is meant to be safe, and otherwise its answer does.
    Repeat,
    Crash,
    /// A clean stop and start, as in a deploy.
    Restart,
    /// As by SIGSTOP.
    Freeze,
    /// A freeze during which the monotonic clock stops too, as on a paused virtual machine.
    Suspend,
    /// One replica cannot reach the store.
    Partition,
    /// None can.
    Outage,
    ClockStep,
}

impl Fault {
    /// Whether it befalls the waiting process, and not only what it waits for.
    pub fn is_of_process(self) -> bool {
        self >= Self::Crash
    }
}

/// What is waited for.
#[derive(Clone, Copy, Debug, PartialEq, EnumCount)]
pub enum Kind {
    Read,
    Write,
    /// A commit that has an intent or its withdrawal.
    Intent,
    /// A request to the MCP server that changes nothing, or to the supervisor.
    Question,
    /// The gated call.
    Call,
    Push,
    /// A client's request to the gate.
    Visit,
}

pub struct Dice {
    pub rng: Rng,
    /// For each kind of wait, the chance of each fault, as a running total.
    chances: [Vec<(f32, Fault)>; Kind::COUNT],
    longest_latency: u64,
    /// How far a replica's clock can be from the true time.
    pub worst_skew: Duration,
    /// How many more faults may fall.
    pub budget: u64,
    pub injected: BTreeMap<Fault, u64>,
}

impl Dice {
    /// Each episode leaves out some faults and some places, so that the rest can pile up.
    pub fn new(seed: u64, budget: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut weight = || [0.0, 0.3, 1.0, 1.0, 3.0][rng.usize(..5)];
        let faults: Vec<_> = Fault::VARIANTS.iter().map(|fault| (weight(), *fault)).collect();
        let chances = std::array::from_fn(|kind| {
            // These waits are few, and it is around them that a call could be made twice.
            let is_crucial = kind == Kind::Intent as usize || kind == Kind::Call as usize;
            let (of_message, of_process) = if is_crucial { (0.04, 0.015) } else { (0.03, 0.0002) };
            let (here, mut total) = (weight(), 0.0);
            let add = |&(weight, fault): &(f32, Fault)| {
                total +=
                    here * weight * if fault.is_of_process() { of_process } else { of_message };
                (total, fault)
            };
            faults.iter().map(add).collect()
        });
        let longest_latency = [2, 10, 30][rng.usize(..3)];
        let worst_skew = Duration::from_millis([100, 500, 3000][rng.usize(..3)]);
        Self { rng, chances, longest_latency, worst_skew, budget, injected: BTreeMap::new() }
    }

    /// No faults, and no waiting.
    pub fn calm() -> Self {
        Self { longest_latency: 0, ..Self::new(0, 0) }
    }

    /// The fault that falls at a wait, if any, from among those that are `possible` there.
    pub fn fault(&mut self, kind: Kind, possible: impl Fn(Fault) -> bool) -> Option<Fault> {
        // The roll comes first, so that a smaller budget changes nothing until it runs out.
        let roll = self.rng.f32();
        let (_, fault) = *self.chances[kind as usize].iter().find(|(total, _)| roll < *total)?;
        self.budget = self.budget.checked_sub(1).filter(|_| possible(fault))?;
        *self.injected.entry(fault).or_default() += 1;
        Some(fault)
    }

    pub fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(self.longest_latency.min(1)..=self.longest_latency))
    }

    /// Up to `longest`, and as likely to be in one order of magnitude as in another.
    pub fn length(&mut self, longest: Duration) -> Duration {
        let millis = longest.as_millis() as u64;
        Duration::from_millis(self.rng.u64(..=millis) >> self.rng.u32(..8))
    }
}
