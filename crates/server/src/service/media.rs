//! Media type checks.

use countersign_protocol::{AgentCard, Content, Error, ErrorKind, SendMessageRequest, json};

/// Whether a declared mode covers a media type. `application/json` covers every `+json` type.
fn covers(mode: &str, media_type: &str) -> bool {
    let (mode, media_type) = (json::essence(mode), json::essence(media_type));
    // Older clients write `text` for `text/*`.
    let (major, minor) = mode.split_once('/').unwrap_or((mode, "*"));
    mode.eq_ignore_ascii_case(media_type)
        || minor == "*"
            && (major == "*"
                || media_type.split('/').next().is_some_and(|it| it.eq_ignore_ascii_case(major)))
        || mode.eq_ignore_ascii_case("application/json") && json::is_json(media_type)
}

pub(super) fn check(card: &AgentCard, request: &SendMessageRequest) -> Result<(), Error> {
    let refuse = |problem: String, modes: &[String]| {
        Err(Error::new(
            ErrorKind::ContentTypeNotSupported,
            format!("{problem}; it supports {}", modes.join(", ")),
        ))
    };
    let inputs =
        || card.default_input_modes.iter().chain(card.skills.iter().flat_map(|it| &it.input_modes));
    for (index, part) in request.message.parts.iter().enumerate() {
        let media_type = match (&part.content, part.media_type.as_str()) {
            (Content::Text(_), "") => "text/plain",
            (Content::Data(_), "") => "application/json",
            (_, "") => "application/octet-stream",
            (_, stated) => stated,
        };
        if !inputs().any(|mode| covers(mode, media_type)) {
            return refuse(
                format!("this agent does not read the media type of message.parts[{index}]"),
                &card.default_input_modes,
            );
        }
    }
    let accepted = &request.configuration.accepted_output_modes;
    let mut outputs =
        card.default_output_modes.iter().chain(card.skills.iter().flat_map(|it| &it.output_modes));
    if !accepted.is_empty()
        && !outputs.any(|mode| accepted.iter().any(|it| covers(it, mode) || covers(mode, it)))
    {
        return refuse(
            "this agent writes none of the acceptedOutputModes".into(),
            &card.default_output_modes,
        );
    }
    Ok(())
}
