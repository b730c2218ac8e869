//! Counting one vote. These rules are pure.

use countersign_protocol::{Error, ErrorKind, TaskState, Timestamp};
use serde::{Deserialize, Serialize};

use super::quorum::is_requester;
use super::{Ballot, Cast, Channel, Decision, Quorum, Seats, Vote, Voter};
use crate::Gate;
use crate::case::Case;

pub(crate) const MAX_NOTE_BYTES: usize = 2000;

/// A vote that is on disk.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    pub task_id: String,
    pub decision: Decision,
    /// The seats still open. Unset once the request is decided.
    pub waiting_for: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Protocol(#[from] Error),
    #[error("nobody decides their own request; to withdraw it, cancel the task")]
    OwnRequest,
    #[error("this request needs {0}, and you can fill none of those seats")]
    NoSeat(String),
    #[error("this request needs {0}, so an approval by this channel does not count")]
    WrongChannel(String),
    #[error("you have already approved this plan")]
    AlreadyVoted,
    #[error("that digest is not the plan's; look at the request again")]
    DigestMismatch,
    #[error("the task is {0}, not waiting for approval")]
    NotWaiting(TaskState),
    #[error("the plan has expired")]
    Expired,
    #[error("you cannot break glass: {0}")]
    NoBreakGlass(&'static str),
}

impl Refusal {
    /// The HTTP status, and the stable code.
    pub fn code(&self) -> (u16, &'static str) {
        match self {
            Self::Protocol(error) => (error.kind().http_status(), error.kind().reason()),
            Self::OwnRequest => (403, "OWN_REQUEST"),
            Self::NoSeat(_) => (403, "NO_SEAT"),
            Self::WrongChannel(_) => (403, "WRONG_CHANNEL"),
            Self::NoBreakGlass(_) => (403, "NO_BREAK_GLASS"),
            Self::AlreadyVoted => (409, "ALREADY_VOTED"),
            Self::DigestMismatch => (409, "DIGEST_MISMATCH"),
            Self::NotWaiting(_) => (409, "NOT_WAITING"),
            Self::Expired => (409, "APPROVAL_EXPIRED"),
        }
    }
}

impl From<countersign_engine::store::StoreError> for Refusal {
    fn from(error: countersign_engine::store::StoreError) -> Self {
        Self::Protocol(error.into())
    }
}

pub(super) fn no_such_task() -> Refusal {
    Error::new(ErrorKind::TaskNotFound, "there is no such task").into()
}

/// What can be said of a ballot without its task.
pub(super) fn check_ballot(ballot: &Ballot, channel: Channel) -> Result<(), Error> {
    let note = ballot.note.as_deref().unwrap_or_default().trim();
    let (field, problem) = match ballot.decision {
        _ if note.len() > MAX_NOTE_BYTES => {
            ("note", format!("it is longer than the limit of {MAX_NOTE_BYTES} bytes"))
        }
        Decision::Escalate if channel != Channel::Agent => {
            ("decision", "only a supervising agent escalates".into())
        }
        Decision::Return if note.is_empty() => {
            ("note", "say what the requester should correct".into())
        }
        Decision::Approve if ballot.break_glass && note.is_empty() => {
            ("note", "give the reason for breaking glass".into())
        }
        Decision::Deny | Decision::Return if ballot.break_glass => {
            ("breakGlass", "it goes only with an approval".into())
        }
        _ => return Ok(()),
    };
    Err(Error::invalid_field(field, problem))
}

/// Whether the voter may see and decide this request.
pub(super) fn check_standing(
    gate: &Gate,
    case: &Case,
    quorum: &Quorum,
    voter: &Voter,
) -> Result<(), Refusal> {
    if is_requester(gate, case, &voter.identity) {
        return Err(Refusal::OwnRequest);
    }
    if quorum.concerns(voter) { Ok(()) } else { Err(Refusal::NoSeat(quorum.needed().to_string())) }
}

/// Adds the vote to the case, and returns the seats that the task still has to wait for.
pub(super) fn count(
    gate: &Gate,
    case: &mut Case,
    voter: &Voter,
    ballot: &Ballot,
    now: Timestamp,
) -> Result<Seats, Refusal> {
    let Ballot { decision, digest, note, break_glass } = ballot;
    let before = Quorum::of_waiting(gate, case);
    match check_standing(gate, case, &before, voter) {
        Err(Refusal::NoSeat(_)) if *break_glass => {}
        // An agent that asked for something itself can only stand aside.
        Err(Refusal::OwnRequest) if *decision == Decision::Escalate => {}
        standing => standing?,
    }
    if *digest != case.digest {
        return Err(Refusal::DigestMismatch);
    }
    let Voter { identity, channel } = voter;
    let has_voted = case
        .current_votes()
        .any(|it| gate.today(&it.identity).is_some_and(|it| it.is_same_person(identity)));
    let note =
        note.as_deref().map(|it| gate.secrets.scrub_text(it.trim())).filter(|it| !it.is_empty());
    let vote = Vote {
        by: identity.name().into(),
        person: identity.person().into(),
        decision: *decision,
        channel: *channel,
        digest: digest.clone(),
        at: now,
        note,
        break_glass: *break_glass,
    };
    case.votes.push(Cast { vote, identity: identity.clone() });
    let after = Quorum::of_waiting(gate, case);
    after.note_groups(case);
    match decision {
        // Saying no is safe, so it counts by any channel.
        Decision::Deny | Decision::Return => Ok(Seats::default()),
        Decision::Escalate => Ok(after.open),
        // A policy that has since been relaxed can leave a waiting task with every seat filled.
        Decision::Approve if after.open.count() < before.open.count().max(1) => Ok(after.open),
        Decision::Approve if has_voted => Err(Refusal::AlreadyVoted),
        Decision::Approve if !before.needed().has_one_for(voter) => {
            Err(Refusal::WrongChannel(before.open.to_string()))
        }
        Decision::Approve => Err(Refusal::NoSeat(before.open.to_string())),
    }
}
