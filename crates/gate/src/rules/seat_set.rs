//! Seats that must all be filled, and who fills them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use countersign_trust::Identity;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::model::Channel;

/// The group of any person who may approve.
pub(crate) const ANYONE: &str = "";

/// The approvals that are needed, by group. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SeatSet(BTreeMap<String, Need>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Need {
    count: usize,
    /// The channels by which an approval counts.
    channels: BTreeSet<Channel>,
}

/// Someone with today's rights, and the channel that they vote on.
#[derive(Clone)]
pub(crate) struct Voter {
    pub identity: Identity,
    pub channel: Channel,
}

type Seat<'a> = (&'a String, &'a Need);

impl Voter {
    /// Every person is in [`ANYONE`]. An agent is not: it has only the authority of its own groups.
    pub fn is_in(&self, group: &str) -> bool {
        if group == ANYONE {
            self.channel != Channel::Agent
        } else {
            self.identity.groups().iter().any(|own| own == group)
        }
    }

    fn fits(&self, (group, need): Seat) -> bool {
        self.is_in(group) && need.channels.contains(&self.channel)
    }
}

impl Need {
    fn of(count: usize) -> Self {
        Self { count, channels: Channel::VARIANTS.iter().copied().collect() }
    }
}

impl SeatSet {
    pub fn of(count: usize, group: &str) -> Self {
        Self([(group.into(), Need::of(count))].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> usize {
        self.0.values().map(|need| need.count).sum()
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether the voter could fill one of these seats, by the channel that they vote on.
    pub fn has_one_for(&self, voter: &Voter) -> bool {
        self.0.iter().any(|seat| voter.fits(seat))
    }

    /// Whether the voter could fill one of these seats that none of `others` could.
    pub fn has_one_only_for(&self, voter: &Voter, others: &[&Voter]) -> bool {
        self.0.iter().any(|seat| voter.fits(seat) && !others.iter().any(|other| other.fits(seat)))
    }

    /// Whether any voters who fill `other` fill these too.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|(group, ours)| {
            other.0.get(group).is_some_and(|theirs| {
                ours.count <= theirs.count && ours.channels.is_superset(&theirs.channels)
            })
        })
    }

    /// Has approvals count only on these channels.
    pub fn only_by(&mut self, channels: &BTreeSet<Channel>) {
        self.0.values_mut().for_each(|need| need.channels.clone_from(channels));
    }

    /// Each group then needs the larger of the two numbers, by the channels that both allow.
    pub fn merge(&mut self, other: &Self) {
        self.combine(other, usize::max);
    }

    /// Each group then needs both numbers together.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, usize::saturating_add);
    }

    fn combine(&mut self, other: &Self, total: fn(usize, usize) -> usize) {
        for (group, theirs) in &other.0 {
            let ours = self.0.entry(group.clone()).or_insert(Need::of(0));
            *ours = Need {
                count: total(ours.count, theirs.count),
                channels: &ours.channels & &theirs.channels,
            };
        }
    }

    /// Moves one open seat that `agent` could fill to `group`, which is a group of people.
    pub fn pass_on(&mut self, agent: &Voter, group: &str, approvals: &[Voter]) {
        let open = self.left_open_by(approvals);
        let Some((from, need)) = open.0.iter().find(|seat| agent.fits(*seat)) else { return };
        self.0.entry(from.clone()).and_modify(|need| need.count -= 1);
        self.0.retain(|_, need| need.count > 0);
        // A rule with `@channels("agent")` alone does not limit how people vote on the moved seat.
        let has_people = need.channels.iter().any(|channel| *channel != Channel::Agent);
        let passed = if has_people {
            Need { count: 1, channels: need.channels.clone() }
        } else {
            Need::of(1)
        };
        self.add(&Self([(group.into(), passed)].into()));
    }

    /// The seats that stay empty when each person takes one, in the best arrangement. Someone in
    /// two groups moves over to make room, so the order of the votes does not matter.
    pub fn left_open_by(&self, voters: &[Voter]) -> Self {
        let seats: Vec<Seat> =
            self.0.iter().flat_map(|seat| std::iter::repeat_n(seat, seat.1.count)).collect();
        // Several arrangements can be best. Sorting makes it the same one in any order.
        let mut voters: Vec<_> = voters.iter().collect();
        voters.sort_by_key(|voter| (voter.identity.name(), voter.channel));
        let mut people: Vec<Vec<&Voter>> = Vec::new();
        for voter in voters {
            let is_alias = |other: &&Voter| other.identity.is_same_person(&voter.identity);
            match people.iter_mut().find(|person| person.iter().any(is_alias)) {
                Some(person) => person.push(voter),
                None => people.push(vec![voter]),
            }
        }
        let mut taken = vec![None; seats.len()];
        for person in &people {
            seat(person, &seats, &mut taken, &mut vec![false; seats.len()]);
        }
        let mut open = Self::default();
        for ((group, need), _) in seats.into_iter().zip(taken).filter(|(_, taker)| taker.is_none())
        {
            open.0.entry(group.clone()).or_insert(Need { count: 0, ..need.clone() }).count += 1;
        }
        open
    }
}

/// Finds a seat for one person, moving others if they can sit elsewhere. This is one augmenting
/// step of bipartite matching. A person is a list of voters, since they may have several
/// identities.
fn seat<'a>(
    person: &'a [&'a Voter],
    seats: &[Seat],
    taken: &mut [Option<&'a [&'a Voter]>],
    tried: &mut [bool],
) -> bool {
    for (index, place) in seats.iter().enumerate() {
        if person.iter().any(|voter| voter.fits(*place))
            && !std::mem::replace(&mut tried[index], true)
            && taken[index].is_none_or(|sitting| seat(sitting, seats, taken, tried))
        {
            taken[index] = Some(person);
            return true;
        }
    }
    false
}

impl fmt::Display for SeatSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seats = self.0.iter().map(|(group, Need { count, channels })| {
            let who =
                if group == ANYONE { "any approver".into() } else { format!("{count} of {group}") };
            let names: Vec<_> = channels.iter().map(Channel::to_string).collect();
            match names.len() {
                0 => format!("{who} (by no channel that every rule allows)"),
                all if all == Channel::VARIANTS.len() => who,
                _ => format!("{who} (by {})", names.join(" or ")),
            }
        });
        f.write_str(&seats.collect::<Vec<_>>().join(" and "))
    }
}
