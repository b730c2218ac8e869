//! What `doctor` says of an exposed backend's patterns and skills. No I/O.

use countersign_backend::Tool;

use crate::settings::{Exposure, SkillSettings};
use crate::skill::{Offered, Patterns};

/// Something that an operator should know of an exposed backend.
pub struct Remark {
    pub text: String,
    /// Set if it is a warning.
    pub advice: Option<&'static str>,
}

fn names<'a>(tools: impl Iterator<Item = &'a Tool>) -> String {
    tools.map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// What each pattern covers today, and the tools that are left out.
pub(super) fn coverage(exposure: &Exposure, offered: &Offered) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for pattern in &exposure.read_only {
        let patterns = Patterns::new([pattern]);
        let matched = offered.tools.iter().filter(|tool| patterns.cover(&tool.definition.name));
        let (reads, others): (Vec<_>, Vec<_>) =
            matched.partition(|tool| tool.skill.profile.read_only);
        let [reads, others] =
            [reads, others].map(|tools| names(tools.into_iter().map(|tool| &tool.definition)));
        let mut text = match &*reads {
            "" => format!("read_only {pattern:?} covers no tool"),
            _ => format!("read_only {pattern:?} covers {reads}"),
        };
        if !others.is_empty() {
            text += &format!(", and not {others}, which its own hint or a skill calls a change");
        }
        remarks
            .push(Remark { text, advice: reads.is_empty().then_some("correct it, or remove it") });
    }
    for pattern in &exposure.hide {
        let patterns = Patterns::new([pattern]);
        remarks.push(
            match &*names(offered.listed.iter().filter(|tool| patterns.cover(&tool.name))) {
                "" => Remark {
                    text: format!("hide {pattern:?} covers no tool"),
                    advice: (!pattern.contains([':', '/']))
                        .then_some("correct it, unless it is for a prompt"),
                },
                hidden => {
                    Remark { text: format!("hide {pattern:?} covers {hidden}"), advice: None }
                }
            },
        );
    }
    remarks.extend(offered.left_out.iter().map(|(tool, why)| Remark {
        text: format!("the tool {tool:?} is left out: {why}"),
        advice: Some("offer it through a [skills] table, or add it to `hide`"),
    }));
    remarks
}

/// The tools that a configured skill's rules and masks do not apply to, and that may do or show the
/// same.
pub(super) fn ways_around(id: &str, skill: &SkillSettings, offered: &Offered) -> Vec<Remark> {
    let siblings = |with_reads: bool| {
        let own = offered.tools.iter().filter(|tool| !tool.skill.is_configured);
        let wanted = own.filter(|tool| with_reads || !tool.skill.profile.read_only);
        names(wanted.map(|tool| &tool.definition))
    };
    let hides = skill.has_secrets() || skill.facts.values().any(|fact| fact.private);
    let (changes, all) = (siblings(false), siblings(true));
    let ways = [
        (!skill.read_only && !changes.is_empty())
            .then(|| format!("rules for {id} do not apply to {changes}, which may do the same")),
        (hides && !all.is_empty()).then(|| format!("{all} may return what {id} hides")),
    ];
    let advice = Some("add those to `hide`, or give them rules of their own");
    let group = skill.backend();
    let outside = (!id.starts_with(&format!("{group}."))).then(|| Remark {
        text: format!("rules for Action::{group:?} do not apply to {id}, whose id is outside it"),
        advice: None,
    });
    ways.into_iter().flatten().map(|text| Remark { text, advice }).chain(outside).collect()
}
