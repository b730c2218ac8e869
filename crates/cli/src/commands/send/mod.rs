//! `countersign send`.
//!
//! | Module | What it has |
//! |---|---|
//! | `args` | The options, and the request and client that they make |
//! | `exchange` | Sending the request, and following its task |
//! | `withdraw` | Canceling it after a timeout or a signal |
//! | `outstanding` | How far the exchange got, which tells `withdraw` what to cancel |
//! | `card`, `ending` | What the agent's card says, and what a task's ending says |

mod args;
mod card;
mod ending;
mod exchange;
mod outstanding;
mod withdraw;

use std::pin::pin;

use countersign_protocol::{SendMessageResponse, StreamResponse};
use tracing::Instrument;

pub use self::args::Args;
use self::exchange::Exchange;
use self::outstanding::Outstanding;
use self::withdraw::withdraw;
use crate::failure::Result;
use crate::print::{self, Format};

pub async fn run(mut args: Args, format: Format) -> Result {
    args.agent.checks = args.checks.clone();
    args.follow.wait_for_approval |= args.withdraw;
    let span = tracing::info_span!("send", otel.kind = "client");
    let response = send(&args, format).instrument(span).await?;
    if !args.stream {
        format.print(&response, print::task::response);
    }
    let SendMessageResponse::Task(task) = response else { return Ok(()) };
    if let Some(original) = ending::duplicate_of(&task).filter(|_| !args.rejoin) {
        print::warn(format!("task {original} has this change; --rejoin would follow it"));
    }
    args.follow.conclude(&task)
}

async fn send(args: &Args, format: Format) -> Result<SendMessageResponse> {
    let request = args.request()?;
    let mut give_up = pin!(args.give_up()?);
    let client = tokio::select! {
        client = args.connect(&request.message) => client?,
        cause = &mut give_up => return Err(cause.and("nothing was sent")),
    };
    let mut outstanding = Outstanding::Nothing;
    let mut exchange = Exchange { args, client: &client, format, outstanding: &mut outstanding };
    let exchanged = tokio::select! {
        exchanged = exchange.run(request) => exchanged,
        cause = give_up => Err(cause),
    };
    match (exchanged, outstanding) {
        (Ok(response), _) => Ok(response),
        (Err(cause), Outstanding::Nothing) => Err(cause),
        (Err(cause), outstanding) if args.withdraw => {
            let ended = withdraw(&client, outstanding, args.rejoin, cause).await?;
            if args.stream {
                print::task::streamed(&StreamResponse::Task(ended.clone()), format);
            }
            Ok(SendMessageResponse::Task(ended))
        }
        (Err(cause), outstanding) => Err(outstanding.explain(cause, client.card().card())),
    }
}
