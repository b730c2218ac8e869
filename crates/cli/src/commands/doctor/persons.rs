//! Finding where one person could count as two, and so approve their own request. No I/O.

use countersign_trust::oidc::{self, Dialect};
use countersign_trust::{Identity, Oidc};

/// A provider that people come through, and the claim that names them there.
pub struct Source<'a> {
    provider: &'a Oidc,
    claim: Option<&'a str>,
    /// Whether it gives one person another subject for each client.
    is_pairwise: bool,
}

impl<'a> Source<'a> {
    /// `None` for a provider of workloads. `found` is its discovery document.
    pub fn of(provider: &'a Oidc, found: Option<&oidc::Endpoints>) -> Option<Self> {
        let is_entra = found.is_some_and(|found| found.dialect() == Dialect::Entra);
        let kinds = found.and_then(|found| found.subject_types_supported.as_ref());
        oidc::serves_people(provider).then(|| Self {
            provider,
            claim: oidc::person_claim(provider).or(is_entra.then_some("oid")),
            is_pairwise: kinds.is_some_and(|kinds| kinds.iter().any(|kind| kind == "pairwise")),
        })
    }
}

/// Whether a claim is unlikely to name this person. A bare word could be a machine's name.
fn is_unlike(claim: &str, person: &str) -> bool {
    ["oid", "preferred_username"].contains(&claim) && person.contains('@')
}

/// Each gap, with advice.
pub fn gaps(sources: &[Source], members: &[&Identity]) -> Vec<(String, &'static str)> {
    const NAME_A_CLAIM: &str =
        "set `person_claim` to a claim that users cannot edit, such as `email`";
    let mut gaps = Vec::new();
    for Source { provider, claim, is_pairwise } in sources {
        let issuer = provider.issuer();
        let differs = sources.iter().find(|other| {
            other.provider.issuer() != issuer && (claim.is_none() || other.claim != *claim)
        });
        match (claim, differs) {
            (None, _) if *is_pairwise => gaps.push((
                format!("{issuer} can give one person another subject for each application"),
                NAME_A_CLAIM,
            )),
            (None, None) if !members.is_empty() => gaps.push((
                format!("the persons of {issuer} cannot be matched with those of [identities]"),
                NAME_A_CLAIM,
            )),
            (_, Some(other)) => gaps.push((
                format!(
                    "the persons of {issuer} cannot be matched with those of {}",
                    other.provider.issuer()
                ),
                "give both the same `person_claim`, or name the persons in `persons`",
            )),
            _ => {}
        }
        let Some(claim) = claim else { continue };
        let named = members.iter().filter(|member| member.person() != member.name());
        let unlike = named.filter(|member| {
            is_unlike(claim, member.person()) && !oidc::names_person(provider, member.person())
        });
        let unlike: Vec<_> = unlike.map(|member| member.name()).collect();
        if !unlike.is_empty() {
            gaps.push((
                format!("{issuer} names persons by `{claim}`, unlike {}", unlike.join(", ")),
                "set their `person` to that claim's value, or name it in the provider's `persons`",
            ));
        }
    }
    let unnamed = members.iter().filter(|member| member.person() == member.name());
    let unnamed: Vec<_> = unnamed.map(|member| member.name()).collect();
    if !sources.is_empty() && !unnamed.is_empty() {
        gaps.push((
            format!(
                "whoever holds an identity with no `person` is a second person when they sign in: \
                 {}",
                unnamed.join(", ")
            ),
            "set `person` to what their provider's token has; for a machine, to a name of its own",
        ));
    }
    gaps
}

#[test]
fn each_way_in_that_cannot_be_matched_with_another_is_a_gap() {
    let [a, b] = ["https://a", "https://b"].map(|issuer| Oidc::new(issuer, "gate").unwrap());
    let mapped = a.clone().with_person("an-oid", "Ann@example.com");
    let source = |provider, claim, is_pairwise| Source { provider, claim, is_pairwise };
    let [named, bare] = [Identity::new("bot").with_person("ann@example.com"), Identity::new("bot")];
    for (sources, members, expected) in [
        (vec![], vec![&bare], &[][..]),
        (vec![source(&a, None, false)], vec![], &[]),
        (vec![source(&a, Some("oid"), true)], vec![&named], &["`oid`, unlike bot"]),
        (vec![source(&mapped, Some("oid"), true)], vec![&named], &[]),
        (vec![source(&a, Some("email"), false), source(&b, Some("email"), false)], vec![], &[]),
        (vec![source(&a, None, true)], vec![], &["another subject"]),
        (vec![source(&a, None, false)], vec![&named], &["[identities]"]),
        (vec![source(&a, Some("email"), false)], vec![&bare, &named], &["sign in: bot"]),
        (
            vec![source(&a, Some("oid"), true), source(&b, Some("email"), false)],
            vec![],
            &["those of https://b", "those of https://a"],
        ),
    ] {
        let found = gaps(&sources, &members);
        assert_eq!(found.len(), expected.len(), "{found:?}");
        assert!(
            found.iter().zip(expected).all(|((gap, _), words)| gap.contains(words)),
            "{found:?}"
        );
    }
}
