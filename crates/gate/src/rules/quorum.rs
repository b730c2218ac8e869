//! Which seats a plan needs today, and which of its votes still count.

use super::case::Case;
use super::roster::Roster;
use super::seat_set::Voter;
use super::seats::Seats;
use crate::model::{Channel, Decision};

pub(crate) struct Quorum {
    /// The plan's own votes, against every seat.
    own: Tally,
    /// If a grant fills the policy's seats: the votes of those who are not its granters, against
    /// the seats that guards and freezes add.
    beside_grant: Option<Tally>,
    /// What is still needed, by either of those.
    pub open: Seats,
}

struct Tally {
    needed: Seats,
    /// Those whose approvals count today.
    approvals: Vec<Voter>,
}

impl Tally {
    fn open(&self) -> Seats {
        self.needed.left_open_by(&self.approvals)
    }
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
            votes.filter_map(|cast| Some((&cast.vote, roster.voter_today(cast, &case.outline)?)))
        };
        let (mut approvals, mut breaks_glass) = (Vec::new(), false);
        for (vote, voter) in votes_to(Decision::Approve) {
            if !roster.is_same_person(&voter.identity, &case.requester) {
                breaks_glass |= vote.break_glass && roster.break_glass(&voter.identity).is_some();
                approvals.push(voter);
            }
        }
        let mut escalations: Vec<_> = votes_to(Decision::Escalate).collect();
        escalations.sort_by_key(|(vote, _)| &vote.by);
        let tally = |mut needed: Seats, approvals: Vec<Voter>| {
            for (vote, agent) in &escalations {
                needed.pass_on(agent, &roster.supervisors[&vote.by].escalate_to, &approvals);
            }
            offer_spare_seats(roster, &mut needed, &approvals);
            Tally { needed, approvals }
        };
        let beside_grant = case.grant.as_ref().map(|grant| {
            let is_granter = |voter: &Voter| {
                let mut granters = grant.granters.iter();
                granters.any(|cast| roster.is_same_person(&voter.identity, &cast.identity))
            };
            tally(for_guards, approvals.iter().filter(|one| !is_granter(one)).cloned().collect())
        });
        let own = tally(needed, approvals);
        let own_open = if breaks_glass { Seats::default() } else { own.open() };
        let beside_grant = beside_grant.filter(|_| !own_open.is_empty());
        let open = beside_grant.iter().map(Tally::open).fold(own_open, Seats::or);
        Self { own, beside_grant, open }
    }

    /// The quorum of a waiting task, from its cached seats.
    ///
    /// A reloaded policy may no longer ask for approval, or may refuse the plan. Any approver's
    /// vote then wakes the task, and its next turn applies those rules.
    pub fn of_waiting(roster: &Roster, case: &Case) -> Self {
        let seats = case.cached_seats.seats.clone();
        let seats = seats.filter(|seats| !seats.is_empty() || !case.holds.is_empty());
        Self::new(roster, case, seats.unwrap_or_else(Seats::any_one))
    }

    /// Whether the voter is in a group that is asked, whatever the channel and filled or not.
    pub fn concerns(&self, voter: &Voter) -> bool {
        self.needed().groups().any(|group| voter.is_in(group))
    }

    /// Whether a supervisor's approval would help: a seat is open for it, or would be if someone
    /// who is in two groups moved over. Beside a grant, only the seats that guards add are put to
    /// it.
    pub fn wants(&self, voter: &Voter) -> bool {
        let Tally { needed, approvals } = self.beside_grant.as_ref().unwrap_or(&self.own);
        let with_them = [&approvals[..], std::slice::from_ref(voter)].concat();
        self.open.has_one_for(voter) || needed.shortfall(&with_them) < needed.shortfall(approvals)
    }

    /// The open seats of every way to approve the plan, together.
    pub fn shortfall(&self) -> usize {
        let tallies = [&self.own].into_iter().chain(&self.beside_grant);
        tallies.map(|tally| tally.needed.shortfall(&tally.approvals)).sum()
    }

    /// Whether someone who has approved could take a seat as this voter that they could not before,
    /// as with another of their identities. They still fill only one, but may free theirs.
    pub fn is_widened_by(&self, voter: &Voter) -> bool {
        let is_theirs = |other: &&Voter| other.identity.is_same_person(&voter.identity);
        let earlier: Vec<_> = self.own.approvals.iter().filter(is_theirs).collect();
        !earlier.is_empty() && self.needed().has_one_only_for(voter, &earlier)
    }

    /// Whether the case's grant is of use, because its own votes are not enough.
    pub fn needs_grant(&self) -> bool {
        self.beside_grant.is_some()
    }

    pub fn needed(&self) -> &Seats {
        &self.own.needed
    }

    /// Records in the case which groups have been asked. Their members may look at it afterwards.
    pub fn record_groups(&self, case: &mut Case) {
        case.grounds.add_groups(self.needed().groups());
    }
}

/// A supervisor and the person behind it fill one seat between them. Where both have approved, the
/// people that it escalates to may take its seat, as another way to pass.
fn offer_spare_seats(roster: &Roster, needed: &mut Seats, approvals: &[Voter]) {
    for (name, supervisor) in &roster.supervisors {
        let is_agent = |one: &Voter| one.channel == Channel::Agent && one.identity.name() == name;
        let Some(agent) = approvals.iter().find(|one| is_agent(one)) else { continue };
        let others: Vec<_> = approvals.iter().filter(|one| !is_agent(one)).cloned().collect();
        if others.iter().any(|other| other.identity.is_same_person(&agent.identity)) {
            let mut passed = needed.clone();
            passed.pass_on(agent, &supervisor.escalate_to, &others);
            *needed = std::mem::take(needed).or(passed);
        }
    }
}
