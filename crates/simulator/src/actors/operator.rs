//! What changes under the requests: the policy, rights, grants, freezes and facts.

use std::time::Duration;

use countersign_gate::admin::freeze::{self, Freeze};
use countersign_protocol::Timestamp;
use tokio::time::sleep;

use super::approver;
use super::front::Front;
use crate::config::PolicyFile::{Broken, Strict, Usual};
use crate::config::Rules;
use crate::store::MemoryStore;
use crate::trace::About;
use crate::world::World;

const SLOWEST_RELOAD: Duration = Duration::from_secs(3);

/// Changes things until `end`.
pub async fn keep_changing(front: Front, end: Duration) {
    let world = front.world();
    while world.now() < end {
        sleep(world.length(Duration::from_secs(5))).await;
        let roll = world.dice.lock().rng.u8(..20);
        match roll {
            ..2 => reload(&front, any_rules(world)),
            2 if world.one_in(2) => freeze_a_while(&front).await,
            2..11 => world.spawn(approver::revoke(front.clone())),
            _ => change_a_fact(&front),
        }
    }
}

/// Puts the usual rules back, and lifts any freeze that has landed late.
pub async fn put_right(front: &Front) {
    reload(front, Rules::default());
    let storage = MemoryStore::open(front.wire.clone());
    freeze::lift(&storage, |_| true, "operator").await.expect("the faults have stopped");
    sleep(SLOWEST_RELOAD * 2).await;
}

fn any_rules(world: &World) -> Rules {
    Rules {
        policy: world.pick(&[Usual, Usual, Usual, Usual, Strict, Broken]),
        demoted: world.pick(&[None, None, None, Some("bob"), Some("sam"), Some("sue")]),
    }
}

/// Writes the config file, and signals each replica in its own time.
fn reload(front: &Front, rules: Rules) {
    let world = front.world();
    *world.rules.lock() = rules;
    for process in front.listening.lock().iter().flatten().cloned() {
        let delay = world.length(SLOWEST_RELOAD);
        process.runtime.clone().spawn(async move {
            sleep(delay).await;
            process.reload().await;
        });
    }
}

/// As the `freeze` command does, straight in the store.
async fn freeze_a_while(front: &Front) {
    let storage = MemoryStore::open(front.wire.clone());
    let freeze = Freeze { since: Timestamp::now(), ..Freeze::default() };
    let _ = freeze::set(&storage, &freeze, "operator").await;
    sleep(front.world().length(Duration::from_secs(8))).await;
    while freeze::lift(&storage, |_| true, "operator").await.is_err() {}
}

fn change_a_fact(front: &Front) {
    let world = front.world();
    let Some(target) = world.history.lock().requests.last().map(|last| last.target.clone()) else {
        return;
    };
    world.note(About::Everything, format_args!("the load of {target} changes"));
    *world.loads.lock().entry(target).or_default() += 1;
}
