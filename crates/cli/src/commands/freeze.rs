//! `countersign freeze`. It works on the store, so it needs no token and no identity provider.

use countersign_gate::admin::freeze::{self, Freeze};
use countersign_gate::settings::Span;
use countersign_protocol::Timestamp;
use serde_json::json;

use crate::config;
use crate::failure::{Failure, Result};
use crate::operator;
use crate::options::ConfigFile;
use crate::print::{self, Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Why. Requesters and approvers read this
    #[arg(long, conflicts_with = "instead")]
    reason: Option<String>,
    /// End the freeze after this long, such as 2h
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "instead")]
    length: Option<Span>,
    /// Ask for these seats too, such as "2 of leads", instead of rejecting
    #[arg(long, value_name = "SEATS", value_parser = freeze::seats, conflicts_with = "instead")]
    approval: Option<String>,
    /// End the freeze
    #[arg(long, group = "instead")]
    lift: bool,
    /// Only say whether there is a freeze
    #[arg(long, group = "instead")]
    status: bool,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(args: Args, format: Format) -> Result {
    let storage = config::load_store(&args.config.path)?.attach().await?.storage;
    if let Some(seats) = &args.approval {
        for (problem, advice) in config::warnings_about_seats(&args.config.path, seats)? {
            print::warn(format!("{problem}; {advice}"));
        }
    }
    if !args.status {
        let since = Timestamp::now();
        let freeze = Freeze {
            since,
            until: args.length.map(|span| since + span.0),
            reason: args.reason,
            approval: args.approval,
        };
        freeze::set(&storage, Some(&freeze).filter(|_| !args.lift), &operator::name())
            .await
            .map_err(Failure::other)?;
    }
    let freeze = freeze::current(&*storage.store).await.map_err(Failure::other)?;
    format.print(&json!({ "freeze": freeze }), |_| {
        let mut fields = Fields::default();
        fields.field("Freeze", freeze.as_ref().map_or("none".into(), ToString::to_string));
        fields.field(
            "Changes also need",
            freeze.iter().flat_map(|freeze| freeze.approval.as_deref()).collect::<String>(),
        );
        fields
    });
    Ok(())
}
