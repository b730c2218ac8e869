//! The seats that today's policy asks for a plan. They are kept in its case, so that a list or a vote
//! needs neither the plan nor the policy, until the rules change.

use countersign_engine::store::StoreError;
use countersign_trust::digest;
use serde::{Deserialize, Serialize};

use super::Seats;
use crate::case::Case;
use crate::payload::Payload;
use crate::{Gate, policy};

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Demand {
    /// The version of the rules that it was last held against.
    pub(super) rules: String,
    /// Names all that the seats depend on, beside the plan.
    basis: String,
    /// Unset where the rules refuse the plan.
    pub seats: Option<Seats>,
}

impl Demand {
    /// Call this before the policy is asked, so that a reload in between leaves it out of date.
    pub(super) fn unjudged(gate: &Gate, case: &Case) -> Self {
        let is_read_only = gate.skill_of(&case.outline).ok().map(|skill| skill.read_only);
        let rules = gate.rules();
        let basis =
            (policy::version(rules.policy.as_ref()), gate.today(&case.requester), is_read_only);
        Self { rules: rules.version.clone(), basis: digest::of(&basis), seats: None }
    }

    /// Judges the plan again if the rules have changed since it was last judged.
    pub async fn refresh(gate: &Gate, case: &mut Case) -> Result<(), StoreError> {
        let today = Self::unjudged(gate, case);
        let seats = if today.basis == case.demand.basis {
            case.demand.seats.take()
        } else {
            let exact = Payload::load(&*gate.storage.store, case).await?.exact(gate);
            exact.and_then(|exact| super::judge(gate, case, &exact)?.seats).ok()
        };
        case.demand = Self { seats, ..today };
        Ok(())
    }
}
