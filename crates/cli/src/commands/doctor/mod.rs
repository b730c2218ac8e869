//! `countersign doctor`: the checks that a server makes as it starts, and more. A check that fails
//! does not stop the rest.
//!
//! `gate` and `monitor` each examine one kind of config, with the checks in `common`. `kubernetes`
//! looks at a cluster token's expiry, and `persons` at who could count twice.

mod common;
mod gate;
mod kubernetes;
mod monitor;
mod persons;

use crate::config;
use crate::failure::{Failure, Result};
use crate::options::ConfigFile;
use crate::print::Format;
use crate::print::findings::Findings;

pub async fn run(file: ConfigFile, format: Format) -> Result {
    let doctor = match config::monitor::is_monitor_config(&file.path) {
        true => monitor::examine(&file.path).await?,
        false => gate::examine(&file.path).await?,
    };
    format.print(&doctor.findings, Findings::describe);
    if doctor.findings.failures > 0 {
        Err(Failure::after_result(format!("the {} has faults to mend", doctor.agent)))
    } else {
        Ok(())
    }
}
