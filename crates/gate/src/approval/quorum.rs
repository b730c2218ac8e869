//! Which seats a plan needs today, and which of its votes still count.

use countersign_trust::Identity;

use super::{APPROVE_SCOPE, Cast, Channel, Decision, Seats, Voter};
use crate::Gate;
use crate::case::Case;

pub(crate) struct Quorum {
    needed: Seats,
    approvals: Vec<Voter>,
    pub open: Seats,
}

impl Quorum {
    /// `needed` is what the policy asks for. Guards add to it, and escalations move its seats.
    pub fn new(gate: &Gate, case: &Case, mut needed: Seats) -> Self {
        let mut demanded = Seats::default();
        for hold in &case.holds {
            demanded.merge(&hold.seats.parse().unwrap_or_else(|_| Seats::any_one()));
        }
        needed.add(&demanded);
        let counting = |decision| {
            case.current_votes()
                .filter(move |it| it.vote.decision == decision)
                .filter_map(|it| Some((it, entitled(gate, case, it)?)))
        };
        let approvals: Vec<_> = counting(Decision::Approve)
            .filter(|(_, it)| !is_requester(gate, case, &it.identity))
            .collect();
        let breaks_glass = approvals
            .iter()
            .any(|(cast, it)| cast.vote.break_glass && gate.break_glass(&it.identity).is_some());
        let approvals: Vec<_> = approvals.into_iter().map(|(_, voter)| voter).collect();
        for (cast, agent) in counting(Decision::Escalate) {
            needed.pass_on(&agent, &gate.supervisors[&cast.vote.by].escalate_to, &approvals);
        }
        Self {
            open: if breaks_glass { Seats::default() } else { needed.left_open_by(&approvals) },
            needed,
            approvals,
        }
    }

    /// For a waiting task, whose demand has been refreshed. Where today's rules no longer ask for approval, or refuse the
    /// plan, any approver's vote wakes the task, and its turn applies those rules.
    pub fn of_waiting(gate: &Gate, case: &Case) -> Self {
        let seats = case.demand.seats.clone();
        Self::new(
            gate,
            case,
            seats
                .filter(|it| !it.is_empty() || !case.holds.is_empty())
                .unwrap_or_else(Seats::any_one),
        )
    }

    /// Whether the voter is among those who are asked, by whatever channel.
    pub fn concerns(&self, voter: &Voter) -> bool {
        self.needed.groups().any(|group| voter.is_in(group))
    }

    /// Whether a seat is open for the voter, or would be if someone moved over.
    pub fn wants(&self, voter: &Voter) -> bool {
        let with_them = [&self.approvals[..], std::slice::from_ref(voter)].concat();
        self.open.has_one_for(voter)
            || self.needed.left_open_by(&with_them).count() < self.open.count()
    }

    pub fn needed(&self) -> &Seats {
        &self.needed
    }

    /// Notes who has been asked, which decides who may look at the request afterwards.
    pub fn note_groups(&self, case: &mut Case) {
        for group in self.needed.groups() {
            if !case.verdict.groups.iter().any(|it| it == group) {
                case.verdict.groups.push(group.into());
            }
        }
    }
}

/// The voter with today's rights, if those still allow a vote on this plan.
fn entitled(gate: &Gate, case: &Case, Cast { vote, identity }: &Cast) -> Option<Voter> {
    let identity = match vote.channel {
        Channel::Agent => gate
            .supervisors
            .get(&vote.by)
            .filter(|it| it.skills.contains(&case.outline.skill))?
            .identity
            .clone(),
        _ if vote.decision == Decision::Escalate => return None,
        _ => gate.today(identity).filter(|it| it.has_scope(APPROVE_SCOPE))?,
    };
    (identity.tenant() == case.outline.tenant).then_some(Voter { identity, channel: vote.channel })
}

/// Whether this is the person who asked, as they were then or as the config has them now.
pub(crate) fn is_requester(gate: &Gate, case: &Case, identity: &Identity) -> bool {
    identity.is_same_person(&case.requester)
        || gate.today(&case.requester).is_some_and(|it| identity.is_same_person(&it))
}
