//! Ends the processes that the gate has started when the gate dies, however it dies.
//!
//! A busy program does not read its input, so it never sees that the gate has gone. Each one
//! therefore runs in a process group led by a second copy of this program, which does nothing but
//! read a pipe from the gate. The kernel closes that pipe when the gate dies.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

/// The hidden subcommand under which the program must call [`run`]. Its one optional argument is
/// the time of [`Orphan::Finishes`], in milliseconds.
pub const COMMAND: &str = "watchdog";

/// How long a process gets to exit once it has been asked to.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

/// What becomes of a program when the gate dies, or drops its [`Watchdog`].
#[derive(Clone, Copy)]
pub(crate) enum Orphan {
    /// Its whole group is killed.
    Dies,
    /// It goes on, and its group is killed only if it still runs this long after its start.
    Finishes(Duration),
}

fn with_pipes(command: &mut Command) -> &mut Command {
    command.stdout(Stdio::piped()).stderr(Stdio::piped())
}

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::thread::{self, JoinHandle};
    use std::time::Instant;

    use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process_group, test_kill_process};
    use tokio::process::{ChildStderr, ChildStdout};

    use super::*;

    const EXIT_POLL: Duration = Duration::from_millis(100);

    pub(crate) struct Watchdog {
        /// Until it is reaped, its id cannot be reused for another group.
        leader: Child,
        group: Pid,
        kills_when_dropped: bool,
    }

    impl Watchdog {
        /// Starts a watchdog, and then `command` in its group, with pipes for stdout and stderr.
        pub fn spawn(mut command: Command, orphan: Orphan) -> io::Result<(Child, Self)> {
            // On Linux this is the running program even after an upgrade has replaced its file.
            let program = if cfg!(target_os = "linux") {
                "/proc/self/exe".into()
            } else {
                std::env::current_exe()?
            };
            let mut leader = Command::new(program);
            leader.arg0("countersign").arg(COMMAND).env_clear().process_group(0);
            leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            with_pipes(&mut command);
            let Orphan::Finishes(time_limit) = orphan else {
                let watchdog = Self::start(leader, &mut command)?;
                return Ok((command.kill_on_drop(true).spawn()?, watchdog));
            };

            // Writing to a pipe that nobody can read kills a program. So the watchdog holds the
            // reading ends too, in the places of its own stdout and stderr.
            let ((stdout, into_stdout), (stderr, into_stderr)) = (io::pipe()?, io::pipe()?);
            command.stdout(into_stdout).stderr(into_stderr);
            leader.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
            leader.arg(time_limit.as_millis().to_string());
            let stdout = ChildStdout::from_std(OwnedFd::from(stdout).into())?;
            let stderr = ChildStderr::from_std(OwnedFd::from(stderr).into())?;
            let mut watchdog = Self::start(leader, &mut command)?;
            let mut child = command.spawn()?;
            (child.stdout, child.stderr) = (Some(stdout), Some(stderr));
            watchdog.kills_when_dropped = false;
            // A watchdog that does not learn whom it watches goes by the end of the output.
            if let Some((pipe, id)) = watchdog.leader.stdin.as_ref().zip(child.id()) {
                let _ = rustix::io::write(pipe, id.to_string().as_bytes());
            }
            Ok((child, watchdog))
        }

        fn start(mut leader: Command, member: &mut Command) -> io::Result<Self> {
            let failed = |cause| io::Error::other(format!("its watchdog did not start: {cause}"));
            let leader = leader.spawn().map_err(|error| failed(error.to_string()))?;
            let group = leader.id().and_then(|id| Pid::from_raw(id as i32));
            let group = group.ok_or_else(|| failed("it has exited".into()))?;
            member.process_group(group.as_raw_pid());
            Ok(Self { leader, group, kills_when_dropped: true })
        }

        /// Asks the whole group to exit. From then on, dropping this kills what is left of it.
        pub fn terminate(&mut self) {
            self.kills_when_dropped = true;
            let _ = kill_process_group(self.group, Signal::TERM);
        }

        /// Ends the watchdog alone. What the program has left running goes on.
        pub fn dismiss(mut self) {
            self.kills_when_dropped = false;
            let _ = self.leader.start_kill();
        }
    }

    impl Drop for Watchdog {
        fn drop(&mut self) {
            if self.kills_when_dropped {
                let _ = kill_process_group(self.group, Signal::KILL);
            }
        }
    }

    /// Waits for the end of the input, and kills the process group that this process leads. With a
    /// time limit, it first gives the program the rest of that time to exit.
    pub fn run(time_limit: Option<Duration>) {
        let started = Instant::now();
        let said = io::read_to_string(io::stdin()).unwrap_or_default();
        if let Some(time_limit) = time_limit {
            let readers = [discard(io::stdout().as_fd()), discard(io::stderr().as_fd())];
            let program = said.parse().ok().and_then(Pid::from_raw);
            while started.elapsed() < time_limit {
                let has_ended = match program {
                    Some(program) => test_kill_process(program).is_err(),
                    None => readers.iter().flatten().all(JoinHandle::is_finished),
                };
                if has_ended {
                    return;
                }
                thread::sleep(EXIT_POLL);
            }
        }
        if getpgrp() == getpid() {
            let _ = kill_process_group(getpid(), Signal::KILL);
        }
    }

    /// Reads a pipe to its end in the background, so that its writer never blocks.
    fn discard(pipe: BorrowedFd) -> io::Result<JoinHandle<()>> {
        let mut pipe = File::from(pipe.try_clone_to_owned()?);
        // The gate made it non-blocking.
        rustix::io::ioctl_fionbio(&pipe, false)?;
        Ok(thread::spawn(move || drop(io::copy(&mut pipe, &mut io::sink()))))
    }
}

/// Where there are no process groups there is no watchdog, and only the program itself is ended.
#[cfg(not(unix))]
mod other {
    use super::*;

    pub(crate) struct Watchdog;

    impl Watchdog {
        pub fn spawn(mut command: Command, _: Orphan) -> io::Result<(Child, Self)> {
            Ok((with_pipes(&mut command).kill_on_drop(true).spawn()?, Self))
        }

        pub fn terminate(&mut self) {}

        pub fn dismiss(self) {}
    }

    pub fn run(_: Option<Duration>) {}
}

#[cfg(not(unix))]
pub use self::other::*;
#[cfg(unix)]
pub use self::unix::*;
