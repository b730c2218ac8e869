//! What must hold once an episode is over. `store/witness.rs` checks each commit as it lands, and
//! the actors check each event as they get it.
//!
//! | File | It checks that |
//! |---|---|
//! | `endings` | Each message has one task, which has ended as its clients were told |
//! | `calls` | Each call was made once, in time, on an intent and on facts that still held |
//! | `approval` | Each call had the votes or the grant that its replica's rules asked for |
//! | `spending` | No guard and no grant was overspent |

mod approval;
mod calls;
mod endings;
mod file;
mod spending;

use self::file::{File, request_of};
use crate::tables::Tables;
use crate::trace::About;
use crate::world::World;

pub fn all(world: &World) {
    let (tables, history) = (world.tables.lock(), world.history.lock());
    let files = File::all(world, &tables, &history);
    for file in &files {
        endings::check(file);
        for (call, intent) in calls::check(file) {
            approval::check(file, &files, call, intent);
        }
    }
    calls::check_locks(&files);
    spending::check(&files);
}

/// The request that `about` names or belongs to, and each of its tasks.
pub fn subjects(tables: &Tables, about: &About) -> Vec<About> {
    let number = match about {
        About::Request(number) => Some(*number),
        About::Task(id) => tables.tasks.get(id).and_then(request_of),
        About::Everything | About::Upkeep => None,
    };
    let tasks = tables.tasks.values().filter(|task| number.is_some() && request_of(task) == number);
    let tasks = tasks.map(|task| About::Task(task.head.id.clone()));
    tasks.chain(number.map(About::Request)).chain([about.clone()]).collect()
}
