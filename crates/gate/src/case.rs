//! What the gate keeps of a task between turns.

use countersign_protocol::{Timestamp, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::approval::Vote;
use crate::{Claims, Plan};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Case {
    pub plan: Plan,
    pub claims: Claims,
    pub votes: Vec<Vote>,
    /// How many changes the gate had finished on the target when the request came.
    pub changes_seen: u64,
    /// When the intent was committed.
    pub called_at: Option<Timestamp>,
}

/// The stored form. A new version is a new variant, with a conversion from the old.
#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
pub(crate) enum Saved {
    #[serde(rename = "1")]
    V1(Case),
}

impl From<Saved> for Case {
    fn from(Saved::V1(case): Saved) -> Self {
        case
    }
}

impl Case {
    pub fn to_saved(&self) -> Value {
        json::to_value(&Saved::V1(self.clone()))
    }
}
