//! The async shell around the transitions: read a head, apply, commit, and only then act.
//!
//! [`Engine`]'s methods are spread over these files by job. Each file uses only those below it.
//!
//! | File | Its job |
//! |---|---|
//! | `lifecycle` | Starting, draining and stopping |
//! | `recovery` | Resuming turns that no attempt is running |
//! | `replication` | Renewing this replica's lease, and hearing of other replicas' commits |
//! | `timers` | Firing tasks' timers |
//! | `retention` | Removing ended tasks |
//! | `send` | Taking a client's message, once |
//! | `update` | Changing a task from outside its turn |
//! | `attempt` | Running a handler |
//! | `task_writer` | Committing what a handler queues |
//! | `accepted` | What the sender of a message gets back |
//! | `cursor` | Following a task's log |
//! | `commit` | Writing to the store, and then waking whoever waits |
//! | `jobs` | Running background jobs as they fall due |
//! | `reads` | Reading a task, and waiting for it to change |
//! | `fairness` | Keeping a busy turn from starving a command |
//! | `engine` | The state that all of the above share |
//!
//! That state's parts are `attempt_registry`, `message_locks`, `next_timer`, `readiness` and
//! `watchers`. None of them knows the engine.

mod accepted;
mod attempt;
mod attempt_registry;
mod commit;
mod cursor;
mod engine;
mod fairness;
mod jobs;
mod lifecycle;
mod message_locks;
mod next_timer;
mod readiness;
mod reads;
mod recovery;
mod replication;
mod retention;
mod send;
mod task_writer;
mod timers;
mod update;
mod watchers;

pub use self::accepted::Accepted;
pub use self::cursor::Cursor;
pub use self::engine::Engine;
pub use self::jobs::{CLAIM_RETRY, Job};
pub use self::send::Submission;
