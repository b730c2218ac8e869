//! `conformance ADDR` behaves as the scenarios of the official A2A test kit ask. The kit chooses a
//! scenario by the start of the message's id.

use std::time::Duration;

use countersign_a2a::{Agent, HandlerError, Outcome, Part, Server, Sqlite, Turn};
use countersign_trust::loopback_webhooks;
use serde_json::json;

const STREAMING_TIMEOUT: Duration = Duration::from_secs(2);

async fn play(turn: Turn) -> Result<Outcome, HandlerError> {
    let is = |scenario| turn.message().message_id.starts_with(scenario);
    let file = |part: Part| part.with_filename("output.txt").with_media_type("text/plain");
    Ok(match () {
        () if is("tck-complete-task") => Outcome::done().with_message("Hello from TCK"),
        () if is("tck-artifact-text") => Outcome::complete("Generated text content"),
        () if is("tck-artifact-file-url") => {
            Outcome::complete(file(Part::url("https://example.com/output.txt")))
        }
        () if is("tck-artifact-file") || is("tck-stream-artifact-file") => {
            Outcome::complete(file(Part::raw("Generated file content")))
        }
        () if is("tck-artifact-data") => Outcome::complete(json!({ "key": "value", "count": 42 })),
        () if is("tck-message-response") => Outcome::reply("Direct message response"),
        () if is("tck-input-required") => Outcome::need_input("More input is needed", ()),
        () if is("tck-reject-task") => Outcome::reject("rejected"),
        () if is("tck-stream-001") => Outcome::complete("Stream hello from TCK"),
        () if is("tck-stream-002") => Outcome::done(),
        () if is("tck-stream-003") => Outcome::complete("Stream task lifecycle"),
        () if is("tck-stream-ordering-001") => Outcome::complete("Ordered output"),
        () if is("tck-stream-artifact-text") => Outcome::complete("Streamed text content"),
        () if is("tck-stream-artifact-chunked") => {
            turn.chunk("chunk-1 ").await?;
            turn.last_chunk("chunk-2").await?;
            Outcome::done()
        }
        () if is("test-resubscribe-message-id") => {
            tokio::time::sleep(2 * STREAMING_TIMEOUT).await;
            Outcome::done()
        }
        () => Outcome::done().with_message("No scenario has this prefix"),
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("usage: conformance ADDR")?;
    let folder = tempfile::tempdir()?;
    // The kit reuses one message id across tests, so deduplication is off. It also registers
    // webhooks at hosts that are not its own, so only loopback webhooks are allowed.
    let agent =
        Agent::new("conformance", "Plays the test kit's scenarios", play).without_deduplication();
    let server = Server::new(agent, Sqlite::open(folder.path().join("tasks.db"))?)
        .webhooks(loopback_webhooks());
    // The kit asks for the card with no version, and rejects the 0.3 members that such a request
    // gets by default.
    Ok(server.strict_versions().without_combined_card().serve(address).await?)
}
