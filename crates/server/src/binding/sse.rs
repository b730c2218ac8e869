//! Server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use countersign_protocol::Error;
use futures_util::{StreamExt, stream};

use crate::service::{Event, Events};

/// The interval between keep-alives. The official Python client gives up on a stream that is silent
/// for five seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(super) fn respond(
    events: Events,
    render: impl Fn(Result<Event, &Error>) -> String + Send + 'static,
) -> Response {
    let frames = stream::iter([Ok(events.first)]).chain(events.rest).map(move |event| {
        let frame = sse::Event::default();
        Ok::<_, Infallible>(match event {
            Ok(event) => frame.id(event.id.to_string()).data(escape_line_breaks(render(Ok(event)))),
            Err(error) => frame.event("error").data(escape_line_breaks(render(Err(&error)))),
        })
    });
    // The header stops nginx from holding events back.
    (
        [("x-accel-buffering", "no")],
        Sse::new(frames).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)),
    )
        .into_response()
}

/// Escapes Unicode's three extra line breaks. JSON allows them unescaped, but Python splits lines
/// on them, which would cut the event in two.
pub fn escape_line_breaks(json: String) -> String {
    if json.is_ascii() {
        return json;
    }
    json.replace('\u{85}', "\\u0085").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029")
}
