//! Which seats a plan needs today, and which of its votes still count.

use super::case::Case;
use super::roster::{APPROVE_SCOPE, Roster};
use super::seats::{Seats, Voter};
use crate::model::{CastVote, Channel, Decision};

pub(crate) struct Quorum {
    needed: Seats,
    /// Those whose approvals count today.
    approvals: Vec<Voter>,
    /// The seats that they leave unfilled.
    pub open: Seats,
}

impl Quorum {
    /// `needed` is what the policy asks for. Guards add their seats on top of that, and each
    /// escalation moves one seat from a supervisor to people.
    pub fn new(roster: &Roster, case: &Case, mut needed: Seats) -> Self {
        let mut for_guards = Seats::default();
        for hold in &case.holds {
            for_guards.merge(&hold.seats.parse().unwrap_or_else(|_| Seats::any_one()));
        }
        needed.add(&for_guards);

        let votes_to = |decision| {
            let votes = case.current_votes().filter(move |cast| cast.vote.decision == decision);
            votes.filter_map(|cast| Some((&cast.vote, entitled_voter(roster, case, cast)?)))
        };
        let (mut approvals, mut breaks_glass) = (Vec::new(), false);
        for (vote, voter) in votes_to(Decision::Approve) {
            if !roster.is_same_person(&voter.identity, &case.requester) {
                breaks_glass |= vote.break_glass && roster.break_glass(&voter.identity).is_some();
                approvals.push(voter);
            }
        }
        for (vote, agent) in votes_to(Decision::Escalate) {
            needed.pass_on(&agent, &roster.supervisors[&vote.by].escalate_to, &approvals);
        }
        let open = if breaks_glass { Seats::default() } else { needed.left_open_by(&approvals) };
        Self { needed, approvals, open }
    }

    /// The quorum of a waiting task, from its cached seats.
    ///
    /// Today's rules may no longer ask for approval, or may refuse the plan. Any approver's vote
    /// then wakes the task, and its next turn applies those rules.
    pub fn of_waiting(roster: &Roster, case: &Case) -> Self {
        let seats = case.cached_seats.seats.clone();
        let seats = seats.filter(|seats| !seats.is_empty() || !case.holds.is_empty());
        Self::new(roster, case, seats.unwrap_or_else(Seats::any_one))
    }

    /// Whether the voter is in a group that is asked, whatever the channel and filled or not.
    pub fn concerns(&self, voter: &Voter) -> bool {
        self.needed.groups().any(|group| voter.is_in(group))
    }

    /// Whether the voter's approval would help: a seat is open for them, or would be if someone who
    /// is in two groups moved over.
    pub fn wants(&self, voter: &Voter) -> bool {
        let with_them = [&self.approvals[..], std::slice::from_ref(voter)].concat();
        self.open.has_one_for(voter)
            || self.needed.left_open_by(&with_them).count() < self.open.count()
    }

    pub fn needed(&self) -> &Seats {
        &self.needed
    }

    /// Records in the case which groups have been asked. Their members may look at it afterwards.
    pub fn record_groups(&self, case: &mut Case) {
        for group in self.needed.groups() {
            if !case.grounds.groups.iter().any(|asked| asked == group) {
                case.grounds.groups.push(group.into());
            }
        }
    }
}

/// A vote's voter with today's rights, unless those no longer allow a vote on this plan.
fn entitled_voter(roster: &Roster, case: &Case, cast: &CastVote) -> Option<Voter> {
    let CastVote { vote, identity } = cast;
    let identity = match vote.channel {
        Channel::Agent => {
            let supervisor = roster.supervisors.get(&vote.by)?;
            supervisor.decides(&case.outline).then(|| supervisor.identity.clone())?
        }
        _ if vote.decision == Decision::Escalate => return None,
        _ => roster.rights_today(identity).filter(|today| today.has_scope(APPROVE_SCOPE))?,
    };
    (identity.tenant() == case.outline.tenant).then_some(Voter { identity, channel: vote.channel })
}
