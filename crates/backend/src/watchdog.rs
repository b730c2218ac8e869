//! Ends an MCP server's processes when the gate dies, however it dies.
//!
//! A busy server does not read its input, so it never sees that the gate has gone. Each server
//! therefore runs in a process group led by a second copy of this program, which does nothing but
//! read a pipe from the gate. The kernel closes that pipe when the gate dies.

use std::io;

use tokio::process::Command;

/// The hidden subcommand under which the program must call [`run`].
pub const COMMAND: &str = "watchdog";

#[cfg(unix)]
mod unix {
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process_group};

    use super::*;

    /// Dropping it kills the whole group.
    pub(crate) struct Watchdog {
        /// Held so that the process is not reaped. Until it is, its id cannot be reused for another
        /// group.
        _leader: tokio::process::Child,
        group: Pid,
    }

    impl Watchdog {
        /// Starts a watchdog, and has `command` join its group.
        pub fn over(command: &mut Command) -> io::Result<Self> {
            // On Linux this is the running program even after an upgrade has replaced its file.
            let program = if cfg!(target_os = "linux") {
                "/proc/self/exe".into()
            } else {
                std::env::current_exe()?
            };
            let mut leader = Command::new(program);
            leader.arg0("countersign").arg(COMMAND).env_clear().process_group(0);
            let leader =
                leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            let group = leader.id().and_then(|id| Pid::from_raw(id as i32));
            let group = group.ok_or_else(|| io::Error::other("it has exited"))?;
            command.process_group(group.as_raw_pid());
            Ok(Self { _leader: leader, group })
        }

        pub fn terminate(&self) {
            let _ = kill_process_group(self.group, Signal::TERM);
        }
    }

    impl Drop for Watchdog {
        fn drop(&mut self) {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }

    /// Waits for the end of the input, and kills the process group that this process leads.
    pub fn run() {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        if getpgrp() == getpid() {
            let _ = kill_process_group(getpid(), Signal::KILL);
        }
    }
}

/// Where there are no process groups there is no watchdog, and only the server itself is ended.
#[cfg(not(unix))]
mod other {
    use super::*;

    pub(crate) struct Watchdog;

    impl Watchdog {
        pub fn over(_: &mut Command) -> io::Result<Self> {
            Ok(Self)
        }

        pub fn terminate(&self) {}
    }

    pub fn run() {}
}

#[cfg(not(unix))]
pub use self::other::*;
#[cfg(unix)]
pub use self::unix::*;
