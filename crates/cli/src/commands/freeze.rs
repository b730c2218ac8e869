//! `countersign freeze`. It works on the store, so it needs no token and no identity provider.

use std::collections::BTreeSet;

use clap::builder::NonEmptyStringValueParser;
use countersign_gate::admin::freeze::{self, Freeze, FreezeScope};
use countersign_gate::settings::Span;
use countersign_protocol::{Timestamp, json};
use serde_json::json;

use crate::config::{self, Offline};
use crate::failure::{Failure, Result};
use crate::operator;
use crate::options::{ConfigFile, When};
use crate::print::{self, Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Why. Requesters and approvers read this
    #[arg(long, conflicts_with = "instead")]
    reason: Option<String>,
    /// End the freeze this long after it begins, such as 2h
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "instead")]
    length: Option<Span>,
    /// Ask for these seats too, such as "2 of leads", instead of rejecting
    #[arg(long, value_name = "SEATS", value_parser = freeze::seats, conflicts_with = "instead")]
    approval: Option<String>,
    /// Only this skill, or with NAME.* those of an exposed server. It can be repeated
    #[arg(long, value_name = "ID", conflicts_with = "status")]
    skill: Vec<String>,
    /// Only this target, where * stands for any text. It can be repeated
    #[arg(long, value_parser = NonEmptyStringValueParser::new(), conflicts_with = "status")]
    target: Vec<String>,
    /// Begin at this time. With no offset, it is in the policy's time zone
    #[arg(long, value_name = "TIME", conflicts_with = "status")]
    from: Option<When>,
    /// End every freeze; or only the one with this --id, or this --skill, --target and --from
    #[arg(long, group = "instead")]
    lift: bool,
    /// The freeze to lift, as --status names it
    #[arg(long, requires = "lift", conflicts_with_all = ["skill", "target", "from"])]
    id: Option<String>,
    /// Only list the freezes
    #[arg(long, group = "instead")]
    status: bool,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(args: Args, format: Format) -> Result {
    let storage = config::load_store(&args.config.path)?.attach().await?.storage;
    let (config, by) = (Offline::read(&args.config.path)?, operator::name());
    let mut lifted = Vec::new();
    if args.lift {
        let (scope, id) = (args.scope(&config)?, args.id.as_deref().map(str::trim));
        let is_all = id.is_none() && scope == FreezeScope::default();
        let id = id.map_or(scope.id(), Into::into);
        let lifting = freeze::lift(&storage, |freeze| is_all || freeze.scope.id() == id, &by);
        lifted = lifting.await.map_err(Failure::other)?;
        if lifted.is_empty() && !is_all {
            return Err(Failure::other("there is no such freeze, so nothing was lifted")
                .hint("`countersign freeze --status` lists them; name one with --id"));
        }
    } else if !args.status {
        freeze::set(&storage, &args.freeze(&config)?, &by).await.map_err(Failure::other)?;
    }
    let standing = freeze::standing(&*storage.store).await.map_err(Failure::other)?;
    format.print(&as_json(&standing), |_| describe(&lifted, &standing));
    Ok(())
}

impl Args {
    fn scope(&self, config: &Offline) -> Result<FreezeScope> {
        let in_zone = |from: When| from.in_zone(&config.time_zone()?).map_err(Failure::usage);
        Ok(FreezeScope {
            skills: BTreeSet::from_iter(self.skill.clone()),
            targets: BTreeSet::from_iter(self.target.clone()),
            from: self.from.map(in_zone).transpose()?,
        })
    }

    fn freeze(&self, config: &Offline) -> Result<Freeze> {
        self.skill.iter().try_for_each(|name| config.check_skill(name))?;
        let (scope, since) = (self.scope(config)?, Timestamp::now());
        let seats = self.approval.iter().flat_map(|seats| config.warnings_about_seats(seats));
        seats.for_each(|(problem, advice)| print::warn(format!("{problem}; {advice}")));
        let warnings = freeze::check_scope(&config.skills(), &scope).map_err(Failure::usage)?;
        warnings.into_iter().for_each(print::warn);
        let until = self.length.map(|span| scope.from.unwrap_or(since) + span.0);
        let (reason, approval) = (self.reason.clone(), self.approval.clone());
        let freeze = Freeze { since, until, reason, approval, scope };
        if freeze.is_over(since) {
            return Err(Failure::usage("that freeze would be over already"));
        }
        Ok(freeze)
    }
}

/// `freeze` is one that stops every change now, if there is one. `freezes` has them all.
fn as_json(standing: &[Freeze]) -> serde_json::Value {
    let with_id = |freeze: &Freeze| {
        let mut described = json::to_value(freeze);
        described["id"] = freeze.scope.id().into();
        described
    };
    let mut in_force = standing.iter().filter(|freeze| freeze.is_in_force(Timestamp::now()));
    let whole = in_force.find(|freeze| freeze.scope.is_whole());
    let mut all = json!({ "freeze": whole.map(with_id) });
    if !standing.is_empty() {
        all["freezes"] = standing.iter().map(with_id).collect();
    }
    all
}

fn describe(lifted: &[Freeze], standing: &[Freeze]) -> Fields {
    let mut fields = Fields::default();
    for freeze in lifted {
        fields.field("Lifted", freeze);
    }
    for freeze in standing {
        fields.field("Freeze", freeze).field("  Id", freeze.scope.id());
        fields.field("  Changes also need", freeze.approval.as_deref().unwrap_or_default());
    }
    fields.field("Freeze", if standing.is_empty() { "none" } else { "" });
    fields
}
