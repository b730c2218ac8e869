//! A seeded property: whatever mix of votes, grants, reloads and revocations comes, a call runs
//! exactly when a quorum or a live grant covers it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use countersign_trust::Identity;
use proptest::prelude::*;

use super::grants::{MINUTE, granting, terms};
use super::scene::{Scene, needing, seeded};
use crate::rules::freeze::Freeze;

/// A rule's seats; the sets of people who fill them; and the minutes and the reach of its `@grant`.
type Rule = (&'static str, &'static [&'static [&'static str]], Option<(u32, bool)>);

const RULES: [Rule; 4] = [
    ("sre", &[&["oncall"], &["backup"]], Some((60, true))),
    ("sre", &[&["oncall"], &["backup"]], Some((20, false))),
    ("2 of sre or clerks", &[&["oncall", "backup"], &["clerk"]], Some((60, true))),
    ("sre", &[&["oncall"], &["backup"]], None),
];
const PEOPLE: [&str; 3] = ["oncall", "backup", "clerk"];

fn source((seats, _, limit): Rule) -> String {
    limit.map_or(needing(seats), |(minutes, any)| {
        granting(seats, &format!("{minutes}m{}", if any { ", any input" } else { "" }))
    })
}

/// Minutes, uses and whether it is for any input. No uses is no limit.
type Terms = (u32, u32, bool);

#[derive(Clone, Debug)]
enum Step {
    /// A new request, by its requester and its target.
    Ask(&'static str, &'static str),
    Approve(&'static str, Option<Terms>),
    Minutes(u32),
    Policy(usize),
    /// Takes `backup` out of `sre`, or puts them back.
    SetBackup(bool),
    /// Sets or lifts a freeze that asks for `leads`, which is `lead` alone.
    SetFreeze(bool),
    ApproveAsLead,
    RevokeAll,
}

fn step() -> impl Strategy<Value = Step> {
    use prop::sample::select;
    let asked = prop::option::weighted(0.8, (select(&[10, 20, 60][..]), 0..4_u32, any::<bool>()));
    let request = (select(&["monitor", "monitor", "root"][..]), select(&["a", "b"][..]));
    prop_oneof![
        14 => request.prop_map(|(requester, target)| Step::Ask(requester, target)),
        12 => (select(&PEOPLE[..]), asked).prop_map(|(name, asked)| Step::Approve(name, asked)),
        3 => (1..12_u32).prop_map(Step::Minutes),
        2 => (0..RULES.len()).prop_map(Step::Policy),
        2 => any::<bool>().prop_map(Step::SetBackup),
        2 => any::<bool>().prop_map(Step::SetFreeze),
        6 => Just(Step::ApproveAsLead),
        1 => Just(Step::RevokeAll),
    ]
}

struct ModelGrant {
    number: usize,
    requester: &'static str,
    /// Unset for any input.
    target: Option<&'static str>,
    granters: Vec<&'static str>,
    ends: u32,
    uses_left: u32,
}

#[derive(Default)]
struct Request {
    requester: &'static str,
    target: &'static str,
    /// The votes that were counted.
    votes: Vec<(&'static str, Option<Terms>)>,
    has_lead: bool,
    /// The number of the grant that it found when it came.
    grant: Option<usize>,
}

/// What the test itself knows.
#[derive(Default)]
struct Model {
    rule: usize,
    minute: u32,
    backup_is_out: bool,
    is_frozen: bool,
    made: usize,
    grants: Vec<ModelGrant>,
    request: Option<Request>,
}

impl Model {
    fn is_seated(&self, name: &str) -> bool {
        RULES[self.rule].1.iter().any(|set| set.contains(&name))
            && !(self.backup_is_out && name == "backup")
    }

    fn is_quorum(&self, names: &[&str]) -> bool {
        let is_there = |name: &&str| names.contains(name) && self.is_seated(name);
        RULES[self.rule].1.iter().any(|set| set.iter().all(is_there))
    }

    fn is_live(&self, grant: &ModelGrant) -> bool {
        self.minute < grant.ends && grant.uses_left > 0
    }

    /// Makes the grant that the votes on a decided request ask for, if any.
    fn make_grant(&mut self, request: &Request) {
        let asked = request.votes.iter().filter(|(name, _)| self.is_seated(name));
        let (granters, asked): (Vec<_>, Vec<Terms>) =
            asked.filter_map(|(name, asked)| Some((*name, (*asked)?))).unzip();
        let Some((longest, may_widen)) = RULES[self.rule].2 else { return };
        if self.is_quorum(&granters) {
            let is_wide = may_widen && asked.iter().all(|terms| terms.2);
            let uses = asked.iter().map(|terms| terms.1).filter(|uses| *uses > 0);
            self.made += 1;
            self.grants.push(ModelGrant {
                number: self.made,
                requester: request.requester,
                target: (!is_wide).then_some(request.target),
                granters,
                ends: self.minute + asked.iter().map(|terms| terms.0).fold(longest, u32::min),
                uses_left: uses.min().unwrap_or(u32::MAX),
            });
        }
    }

    /// Returns whether the step was a vote that decided the request.
    fn play(&mut self, scene: &mut Scene, step: &Step) -> bool {
        let votes = scene.case.votes.len();
        let mut answer = String::new();
        match (step.clone(), &mut self.request) {
            (Step::Ask(requester, target), _) => {
                scene.ask(requester, Some(target), 1);
                let covering = self.grants.iter().filter(|grant| {
                    grant.requester == requester
                        && grant.target.is_none_or(|own| own == target)
                        && self.is_live(grant)
                });
                let grant = covering.min_by_key(|grant| grant.ends).map(|grant| grant.number);
                self.request = Some(Request { requester, target, grant, ..Request::default() });
            }
            (Step::Approve(name, asked), Some(request)) => {
                answer = match asked {
                    Some((minutes, uses, any_input)) => scene
                        .approve_with_grant(name, terms(&format!("{minutes}m"), uses, any_input)),
                    None => scene.approve(name),
                };
                request.votes.extend((scene.case.votes.len() > votes).then_some((name, asked)));
            }
            (Step::ApproveAsLead, Some(request)) => {
                answer = scene.approve("lead");
                request.has_lead |= scene.case.votes.len() > votes;
            }
            (Step::Approve(..) | Step::ApproveAsLead, None) => {}
            (Step::Minutes(minutes), _) => {
                self.minute += minutes;
                scene.now = scene.now + MINUTE * minutes;
                scene.plan.expires_at = scene.now + MINUTE;
            }
            (Step::Policy(rule), _) => {
                self.grants.retain(|_| rule == self.rule);
                self.rule = rule;
                scene.set_policy(&source(RULES[rule]));
            }
            (Step::SetBackup(is_out), _) => {
                self.grants.retain(|grant| !(is_out && grant.granters.contains(&"backup")));
                self.backup_is_out = is_out;
                let backup = Identity::new("backup").with_scopes(["approve"]);
                scene.set_member("backup", Some(backup.with_groups((!is_out).then_some("sre"))));
            }
            (Step::SetFreeze(is_frozen), _) => {
                self.is_frozen = is_frozen;
                let freeze = Freeze { approval: Some("leads".into()), ..Freeze::default() };
                scene.freezes = Vec::from_iter(is_frozen.then_some(freeze));
            }
            (Step::RevokeAll, _) => {
                self.grants.clear();
                scene.grants.clear();
            }
        }
        answer == "decided"
    }

    /// What lets the open request run now, if anything does. A grant is used up by that.
    fn cover(&mut self, is_decided: bool) -> Option<&'static str> {
        let request = self.request.take()?;
        let voters: Vec<_> = request.votes.iter().map(|(name, _)| *name).collect();
        let grant = self
            .grants
            .iter()
            .position(|grant| Some(grant.number) == request.grant && self.is_live(grant));
        let cover = match grant {
            _ if self.is_frozen && !request.has_lead => None,
            _ if self.is_quorum(&voters) => Some("quorum"),
            Some(place) => {
                self.grants[place].uses_left -= 1;
                Some(if self.is_frozen { "grant and a fresh vote" } else { "grant" })
            }
            None => None,
        };
        if is_decided {
            self.make_grant(&request);
        }
        self.request = cover.is_none().then_some(request);
        cover
    }
}

#[test]
fn a_call_runs_if_and_only_if_a_quorum_or_a_live_grant_covers_it() {
    let runs = RefCell::new(BTreeMap::new());
    let property = |steps: Vec<Step>| {
        let (mut scene, mut model) = (Scene::new(&source(RULES[0])), Model::default());
        let lead = Identity::new("lead").with_scopes(["approve"]).with_groups(["leads"]);
        scene.set_member("lead", Some(lead));
        for step in &steps {
            let is_decided = model.play(&mut scene, step);
            // The ruling comes before the sweep, as it can in the gate.
            if model.request.is_some() {
                let (cover, ruling) = (model.cover(is_decided), scene.rule());
                prop_assert_eq!(ruling == "run", cover.is_some(), "{} after {:?}", ruling, step);
                let is_granted = cover.map(|cover| cover.starts_with("grant"));
                prop_assert!(is_granted.is_none_or(|is| is == scene.case.grant.is_some()));
                *runs.borrow_mut().entry(cover).or_insert(0) += 1;
            }
            scene.end_lapsed_grants();
        }
        Ok(())
    };
    seeded(120).run(&prop::collection::vec(step(), 80), property).unwrap();
    let runs = runs.into_inner();
    assert!(runs.len() == 4 && runs.values().all(|count| *count >= 10), "hardly tested: {runs:?}");
}
