//! One audit record.

use std::fmt;

use countersign_engine::gate_api::store::{AuditRow, StoreError};
use countersign_protocol::{Timestamp, json};
use countersign_trust::{MasterKey, keyed_digest, random_token};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checkpoint::CheckpointId;
use crate::display::brief::denial;
use crate::display::grant::GrantView;
use crate::display::standing::Standing;
use crate::model::{Decision, GrantCitation, Vote};
use crate::rules::freeze::FreezeScope;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A caller's message.
    Request,
    Plan,
    /// The task began to wait for approval, or the open seats changed.
    Waiting,
    Decision,
    /// The votes have made a grant.
    Grant,
    /// A grant was revoked, or ended because a rule or a right had changed.
    Revocation,
    /// The intent to make the plan's call. It names the grant that it uses, if any.
    Call,
    /// The intent was withdrawn, because its checks had grown too old, or because the call
    /// never reached its tool.
    Withdrawal,
    Ending,
    /// A request or a vote was refused because its sender lacked the right.
    Refusal,
    Freeze,
    Thaw,
    /// An operator erased a task's payloads.
    Erasure,
    /// A read that opened no task.
    Read,
    /// A gate began to serve.
    Start,
    /// A gate read its policy and identities again, or failed to.
    Reload,
    /// An operator rotated the signing keys, or revoked one.
    Keys,
}

impl std::str::FromStr for Kind {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(json::to_value(self).as_str().unwrap_or_default())
    }
}

/// One entry in the audit trail.
///
/// This is a stored format. A new member must be left out of the JSON when it is unset, or the MACs
/// of older records would no longer match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditRecord {
    pub at: Timestamp,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// Its place among its task's records, from 0, and the digest of the one before.
    pub index: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
    /// Makes a record with no task unique, so that a copy of it stands out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The newest checkpoint when this record was written. That checkpoint then cannot be removed
    /// unnoticed, unless this record is removed too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<CheckpointId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    pub details: Value,
    pub mac: String,
}

impl AuditRecord {
    pub(crate) fn new(kind: Kind, at: Timestamp, mut details: Value) -> Self {
        if let Value::Object(members) = &mut details {
            members.retain(|_, value| !value.is_null());
        }
        Self {
            at,
            kind,
            tenant: String::new(),
            task_id: None,
            index: 0,
            previous: None,
            id: None,
            after: None,
            by: None,
            details,
            mac: String::new(),
        }
    }

    pub(crate) fn by(self, name: &str) -> Self {
        Self { by: Some(name.into()), ..self }
    }

    pub(crate) fn in_tenant(self, tenant: &str) -> Self {
        Self { tenant: tenant.into(), ..self }
    }

    /// This record with its `mac` set, which covers every other member.
    pub(crate) fn authenticated(mut self, key: &MasterKey) -> Self {
        self.mac.clear();
        Self { mac: keyed_digest(key, "audit record", &self), ..self }
    }

    /// The stored form of a record that belongs to no task.
    pub(crate) fn without_task(self, key: &MasterKey) -> Value {
        json::to_value(&Self { id: Some(random_token()), ..self }.authenticated(key))
    }

    pub fn read(row: &AuditRow) -> Result<Self, StoreError> {
        serde_json::from_str(&row.text).map_err(|_| {
            StoreError::Failed(format!(
                "audit record {} cannot be read; run `countersign audit verify`",
                row.number
            ))
        })
    }

    pub fn breaks_glass(&self) -> bool {
        self.kind == Kind::Decision && self.details["breakGlass"] == true
    }

    /// A member of the details, or an empty string.
    pub fn detail(&self, name: &str) -> &str {
        self.details[name].as_str().unwrap_or_default()
    }

    /// How the task ended, as its requester was told, for the record of an ending.
    pub fn standing(&self) -> Standing {
        Standing { state: self.detail("state").into(), reason: self.detail("reason").into() }
    }

    /// The persons who approved its last plan, in words, for the record of an ending.
    pub fn approvers(&self) -> String {
        let votes = Vec::<Vote>::deserialize(&self.details["decisions"]).unwrap_or_default();
        let approvals = votes.into_iter().filter(|vote| vote.decision == Decision::Approve);
        let glass = |vote: &Vote| if vote.break_glass { " (breaking glass)" } else { "" };
        Vec::from_iter(approvals.map(|vote| format!("{}{}", vote.person, glass(&vote))))
            .join(" and ")
    }

    /// An ending's true reason code. Its requester may have been told of a plain denial instead.
    pub(crate) fn cause(&self) -> &str {
        self.details["cause"].as_str().unwrap_or(self.detail("reason"))
    }

    /// Why the policy rejected the request, for the record of such an ending. Its requester must
    /// not be shown this.
    pub fn denial(&self) -> Option<String> {
        let rules = Vec::deserialize(&self.details["rules"]).ok()?;
        denial(self.cause(), &rules).filter(|_| self.kind == Kind::Ending)
    }

    /// What happened, in one line. It can quote other parties, so escape it before showing it.
    pub fn describe(&self) -> String {
        let by = self.by.as_deref().unwrap_or_default();
        let detail = |name| self.detail(name);
        let after = |separator: &str, name| match detail(name) {
            "" => String::new(),
            text => format!("{separator}{text}"),
        };
        let grant = GrantCitation::deserialize(&self.details["grant"]);
        let grant = grant.map(|grant| grant.to_string()).unwrap_or_default();
        let frozen = || FreezeScope::deserialize(&self.details).unwrap_or_default();
        match self.kind {
            Kind::Request => format!("{} sent a message", detail("person")),
            Kind::Plan => format!("Plan {}: {}", self.details["number"], detail("summary")),
            Kind::Waiting => format!("Waiting for {}", detail("waitingFor")),
            Kind::Decision => match Vote::deserialize(&self.details) {
                Ok(vote) => format!("{vote}{}", after(": ", "note")),
                Err(_) => format!("{by} decided"),
            },
            Kind::Grant => match GrantView::deserialize(&self.details) {
                Ok(grant) => format!("A grant was made: {grant}"),
                Err(_) => "A grant was made".into(),
            },
            Kind::Revocation if self.by.is_some() => format!("{by} revoked {grant}"),
            Kind::Revocation => format!("The gate ended {grant}: {}", detail("why")),
            Kind::Call => {
                let under = if grant.is_empty() { "" } else { ", under " };
                format!("The gate called {} on {}{under}{grant}", detail("tool"), detail("server"))
            }
            Kind::Withdrawal => "That call was not made, or never reached the tool".into(),
            Kind::Ending => {
                let approvers = self.approvers();
                let approved = if approvers.is_empty() { "" } else { ", approved by " };
                let under = if grant.is_empty() { "" } else { ", under " };
                format!(
                    "Ended as {}{}{}{}{approved}{approvers}{under}{grant}",
                    detail("state"),
                    after(", ", "reason"),
                    after(": ", "summary"),
                    after(", asked by ", "person"),
                )
            }
            Kind::Refusal => {
                format!("{by} was refused: {}{}", detail("reason"), after(", ", "message"))
            }
            Kind::Read => format!("{by} read with {}{}", detail("skill"), after(" on ", "target")),
            Kind::Freeze => format!("{by} froze {}{}", frozen(), after(": ", "reason")),
            Kind::Thaw => format!("{by} lifted the freeze on {}", frozen()),
            Kind::Start => {
                format!(
                    "Release {} started, with the policy {}",
                    detail("version"),
                    detail("policy")
                )
            }
            Kind::Reload if self.details["failed"] == true => {
                "A reload failed, and the settings stayed as they were".into()
            }
            Kind::Reload => format!("Reloaded, with the policy {}", detail("policy")),
            Kind::Keys if detail("revoked").is_empty() => format!("{by} rotated the keys"),
            Kind::Keys => format!("{by} revoked the key {}", detail("revoked")),
            Kind::Erasure => format!("{by} erased the payloads of task {}", detail("about")),
        }
    }
}
