//! Seats, and who fills them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use countersign_trust::Identity;

const MAX_SEATS: usize = 100;

/// How many approvals are needed from each group. `None` stands for anyone who may approve.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seats(BTreeMap<Option<String>, usize>);

fn fits(voter: &Identity, seat: &Option<String>) -> bool {
    seat.as_ref().is_none_or(|group| voter.groups().contains(group))
}

impl Seats {
    pub fn any_one() -> Self {
        Self([(None, 1)].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> usize {
        self.0.values().sum()
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(Option::as_deref)
    }

    pub fn has_one_for(&self, voter: &Identity) -> bool {
        self.0.keys().any(|seat| fits(voter, seat))
    }

    /// Each group then needs the larger of the two numbers.
    pub fn merge(&mut self, other: &Self) {
        for (group, count) in &other.0 {
            let needed = self.0.entry(group.clone()).or_default();
            *needed = (*needed).max(*count);
        }
    }

    /// The seats that stay empty when each voter takes one, in the best arrangement. Someone in
    /// two groups moves over to make room, so the order of the votes does not matter.
    pub fn left_open_by(&self, voters: &[&Identity]) -> Self {
        let seats: Vec<_> =
            self.0.iter().flat_map(|(group, count)| std::iter::repeat_n(group, *count)).collect();
        let mut taken = vec![None; seats.len()];
        for (index, voter) in voters.iter().enumerate() {
            if voters[..index].iter().all(|earlier| earlier.name() != voter.name()) {
                seat(voter, &seats, &mut taken, &mut vec![false; seats.len()]);
            }
        }
        let mut open = Self::default();
        for (group, _) in seats.into_iter().zip(taken).filter(|(_, taker)| taker.is_none()) {
            *open.0.entry(group.clone()).or_default() += 1;
        }
        open
    }
}

/// One augmenting step of bipartite matching.
fn seat<'a>(
    voter: &'a Identity,
    seats: &[&Option<String>],
    taken: &mut [Option<&'a Identity>],
    tried: &mut [bool],
) -> bool {
    for (index, group) in seats.iter().enumerate() {
        if fits(voter, group)
            && !std::mem::replace(&mut tried[index], true)
            && taken[index].is_none_or(|sitting| seat(sitting, seats, taken, tried))
        {
            taken[index] = Some(voter);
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
            if seats.0.insert(Some(group.into()), count).is_some() {
                return Err(format!("the group {group:?} is named twice"));
            }
        }
        Ok(seats)
    }
}

impl fmt::Display for Seats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seats = self.0.iter().map(|(group, count)| match group {
            Some(group) => format!("{count} of {group}"),
            None => "any approver".into(),
        });
        f.write_str(&seats.collect::<Vec<_>>().join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn person(name: &str, groups: &[&str]) -> Identity {
        Identity::new(name).with_groups(groups.iter().copied())
    }

    #[test]
    fn one_person_fills_one_seat_and_moves_over_for_another() {
        let seats: Seats = "guardrail and sre".parse().unwrap();
        let (both, guard) = (person("a", &["sre", "guardrail"]), person("b", &["guardrail"]));
        assert_eq!(seats.left_open_by(&[&both, &both]).count(), 1);
        assert!(seats.left_open_by(&[&both, &guard]).is_empty());
        assert_eq!(
            seats.left_open_by(&[&guard, &person("c", &["guardrail"])]).to_string(),
            "1 of sre"
        );
    }

    #[test]
    fn each_group_needs_the_largest_number_that_any_rule_asks_for() {
        let mut seats: Seats = "2 of sre and guardrail".parse().unwrap();
        seats.merge(&"sre and 3 of guardrail".parse().unwrap());
        assert_eq!(seats.to_string(), "3 of guardrail and 2 of sre");
    }

    #[test]
    fn an_unreadable_seat_is_an_error_and_never_no_seat() {
        for text in [
            "",
            "2",
            "0 of sre",
            "two of sre",
            "2 sre",
            "2 of",
            "sre and",
            "sre or ops",
            "sre,ops",
            "sre and sre",
            "-1 of sre",
        ] {
            assert!(text.parse::<Seats>().is_err(), "{text:?}");
        }
    }
}
