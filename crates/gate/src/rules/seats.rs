//! The approvals that something needs: sets of seats, of which any one will do.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::seat_set::{ANYONE, SeatSet, Voter};
use crate::model::Channel;

/// How seats are written, for an error's advice.
pub(crate) const SEATS_ADVICE: &str =
    "write seats as `[N of] GROUP`, joined by `and` or `or`, such as \"2 of sre or leads\"";

const MAX_SEATS: usize = 100;
/// The most alternatives in one text.
const MAX_WRITTEN: usize = 8;
/// The most that are kept when several rules' alternatives multiply. Those with the most seats are
/// dropped, which can only make a request harder to approve.
const MAX_COMBINED: usize = 64;

/// It has at least one alternative. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Seats(Vec<SeatSet>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    One(SeatSet),
    AnyOf(Vec<SeatSet>),
}

impl From<Stored> for Seats {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::One(only) => Self(vec![only]),
            Stored::AnyOf(sets) => Self(sets),
        }
    }
}

impl From<Seats> for Stored {
    fn from(Seats(sets): Seats) -> Self {
        <[SeatSet; 1]>::try_from(sets).map_or_else(Self::AnyOf, |[only]| Self::One(only))
    }
}

/// No seats at all.
impl Default for Seats {
    fn default() -> Self {
        Self(vec![SeatSet::default()])
    }
}

impl Seats {
    pub fn any_one() -> Self {
        Self(vec![SeatSet::of(1, ANYONE)])
    }

    /// Leaves out each alternative that asks for all that another does.
    fn any_of(sets: impl IntoIterator<Item = SeatSet>) -> Self {
        let mut kept: Vec<SeatSet> = Vec::new();
        for set in sets {
            if !kept.iter().any(|easier| easier.is_within(&set)) {
                kept.retain(|harder| !set.is_within(harder));
                kept.push(set);
            }
        }
        if kept.len() > MAX_COMBINED {
            kept.sort_by_key(SeatSet::count);
            kept.truncate(MAX_COMBINED);
        }
        Self(kept)
    }

    /// These seats, or else those.
    pub fn or(self, other: Self) -> Self {
        Self::any_of(self.0.into_iter().chain(other.0))
    }

    /// Whether nobody is needed.
    pub fn is_empty(&self) -> bool {
        self.0.iter().any(SeatSet::is_empty)
    }

    /// Whether these ask for the same as those, in whatever order.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().all(|set| other.0.contains(set))
    }

    /// Every group that has a seat, once.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(SeatSet::groups).collect::<BTreeSet<_>>().into_iter()
    }

    /// Whether the voter could fill one of these seats, by the channel that they vote on.
    pub fn has_one_for(&self, voter: &Voter) -> bool {
        self.0.iter().any(|set| set.has_one_for(voter))
    }

    /// Whether the voter could fill one of these seats that none of `others` could.
    pub fn has_one_only_for(&self, voter: &Voter, others: &[&Voter]) -> bool {
        self.0.iter().any(|set| set.has_one_only_for(voter, others))
    }

    /// These seats, with approvals counting only on these channels.
    pub fn only_by(mut self, channels: &BTreeSet<Channel>) -> Self {
        self.0.iter_mut().for_each(|set| set.only_by(channels));
        self
    }

    /// Asks for both, where one person's seat in a group counts for each.
    pub fn merge(&mut self, other: &Self) {
        self.combine(other, SeatSet::merge);
    }

    /// Asks for both, with different people for each.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, SeatSet::add);
    }

    fn combine(&mut self, other: &Self, join: fn(&mut SeatSet, &SeatSet)) {
        let pairs = self.0.iter().flat_map(|ours| {
            other.0.iter().map(move |theirs| {
                let mut both = ours.clone();
                join(&mut both, theirs);
                both
            })
        });
        *self = Self::any_of(pairs);
    }

    /// In each alternative, moves one open seat that `agent` could fill to a group of people.
    pub fn pass_on(&mut self, agent: &Voter, group: &str, approvals: &[Voter]) {
        self.0.iter_mut().for_each(|set| set.pass_on(agent, group, approvals));
    }

    /// What is still needed when each person takes one seat, in the best arrangement.
    pub fn left_open_by(&self, voters: &[Voter]) -> Self {
        Self::any_of(self.0.iter().map(|set| set.left_open_by(voters)))
    }

    /// The open seats of all alternatives together. An approval helps if it lowers this.
    pub fn shortfall(&self, voters: &[Voter]) -> usize {
        self.0.iter().map(|set| set.left_open_by(voters).count()).sum()
    }
}

/// Reads `[N of] GROUP`, joined by `and` and `or`. `and` binds tighter.
impl FromStr for Seats {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (mut sets, mut set, mut rest) = (Vec::new(), SeatSet::default(), &words[..]);
        loop {
            let (count, group, after) = first_seat(rest)?;
            if set.groups().any(|named| named == group) {
                return Err(format!("the group {group:?} is named twice"));
            }
            set.add(&SeatSet::of(count, group));
            let Some((joiner, more)) = after.split_first() else { break };
            if *joiner == "or" {
                sets.push(std::mem::take(&mut set));
            }
            rest = more;
        }
        sets.push(set);
        if sets.len() > MAX_WRITTEN {
            return Err(format!("there are more alternatives than the limit of {MAX_WRITTEN}"));
        }
        if sets.len() > 1 && text.contains(['(', ')']) {
            return Err("seats have no brackets, and `and` binds tighter than `or`".into());
        }
        Ok(Self::any_of(sets))
    }
}

/// The count and the group of the seat that these words begin with, and the words after it, which
/// are none or begin with `and` or `or`. A word is read by its place, so a group can be named `or`.
fn first_seat<'a, 'b>(words: &'b [&'a str]) -> Result<(usize, &'a str, &'b [&'a str]), String> {
    let (count, group, rest) = match words {
        [count, "of", group, rest @ ..] => (count.parse().ok(), *group, rest),
        [group, rest @ ..] => (Some(1), *group, rest),
        [] => (None, "", words),
    };
    let group = if rest.first() == Some(&"or") { group.trim_end_matches(',') } else { group };
    let is_name = !["", "of", "and"].contains(&group)
        && group.parse::<u64>().is_err()
        && !group.contains([',', ';', '&', '|']);
    let is_joiner = |word: &&str| ["and", "or"].contains(word);
    let is_whole = is_name && rest.first().is_none_or(is_joiner);
    let count = count.filter(|count| is_whole && (1..=MAX_SEATS).contains(count));
    count.map(|count| (count, group, rest)).ok_or_else(|| {
        let seat = words.split(is_joiner).next().unwrap_or_default();
        format!("{:?} is not a seat", seat.join(" "))
    })
}

impl fmt::Display for Seats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A reader need not know that `and` binds tighter.
        let has_and = self.0.iter().any(|set| set.groups().count() > 1);
        let sets: Vec<_> = self.0.iter().map(SeatSet::to_string).collect();
        f.write_str(&sets.join(if has_and { ", or " } else { " or " }))
    }
}
