//! Signals to child processes.

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

/// Sends a signal to a process.
pub fn signal(id: u32, signal: Signal) -> Result {
    let pid = Pid::from_raw(id as i32).ok_or("there is no such process")?;
    Ok(kill_process(pid, signal)?)
}
