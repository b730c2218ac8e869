//! Having waiting requests reconsidered: all of them when a freeze begins or ends, and each by
//! itself when time alone may have changed what it needs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::{Error, Timestamp};
use serde_json::Value;

use crate::approvals::Approvals;
use crate::approvals::outbox::Follower;
use crate::records;
use crate::records::outbox::CLOCK_FOLLOWER;
use crate::request::reconsider::reconsider;
use crate::rules::freeze::Freeze;

/// A freeze is set by another process, through the store.
const FREEZE_POLL: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn follow_freezes(approvals: Approvals) {
    let mut seen = Vec::new();
    loop {
        if let Err(error) = catch_up(&approvals, &mut seen).await {
            tracing::debug!(%error, "waiting requests may not show the freezes yet");
        }
        tokio::time::sleep(FREEZE_POLL).await;
    }
}

/// `seen` has the freezes that were in force at the last sweep.
async fn catch_up(approvals: &Approvals, seen: &mut Vec<Freeze>) -> Result<(), Error> {
    let (_, mut freezes) = records::freeze::read(approvals.gate.store()).await?;
    freezes.retain(|freeze| freeze.is_in_force(Timestamp::now()));
    if freezes != *seen {
        approvals.reconsider_all().await?;
        *seen = freezes;
    }
    Ok(())
}

struct Clock;

/// The follower of each request whose needs can change with time, with its name. Its entries are in
/// the outbox, so one replica handles each, and they survive a restart.
pub fn follower() -> (String, Arc<dyn Follower>) {
    (CLOCK_FOLLOWER.into(), Arc::new(Clock))
}

#[async_trait]
impl Follower for Clock {
    async fn catch_up(
        &self,
        Approvals { gate, tasks, .. }: &Approvals,
        task_id: &str,
        _: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        reconsider(gate, tasks, task_id).await.map_err(|error| error.to_string())
    }
}
