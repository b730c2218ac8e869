//! Seats, and who fills them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use countersign_trust::Identity;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::model::Channel;

const MAX_SEATS: usize = 100;
/// The group of any person who may approve.
pub(crate) const ANYONE: &str = "";

/// The approvals that are needed, by group. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seats(BTreeMap<String, Need>);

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

impl Seats {
    pub fn any_one() -> Self {
        Self([(ANYONE.into(), Need::of(1))].into())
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

    /// These seats, with approvals counting only on these channels.
    pub fn only_by(mut self, channels: &BTreeSet<Channel>) -> Self {
        self.0.values_mut().for_each(|need| need.channels.clone_from(channels));
        self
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

/// Reads `[N of] GROUP`, joined by `and`.
impl FromStr for Seats {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().collect();
        let mut seats = Self::default();
        for seat in words.split(|word| *word == "and") {
            let (count, group) = match seat {
                [group] => (Some(1), *group),
                [count, "of", group] => (count.parse().ok(), *group),
                _ => (None, ""),
            };
            let is_name = group != "of"
                && group.parse::<u64>().is_err()
                && !group.contains([',', ';', '&', '|']);
            let count = count.filter(|count| is_name && (1..=MAX_SEATS).contains(count));
            let count = count.ok_or_else(|| format!("{:?} is not a seat", seat.join(" ")))?;
            if seats.0.insert(group.into(), Need::of(count)).is_some() {
                return Err(format!("the group {group:?} is named twice"));
            }
        }
        Ok(seats)
    }
}

impl fmt::Display for Seats {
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
