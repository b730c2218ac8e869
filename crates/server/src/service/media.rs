//! Media type checks.

use countersign_protocol::media::covers;
use countersign_protocol::{AgentCard, Error, ErrorKind, SendMessageRequest};

pub(super) fn check(card: &AgentCard, request: &SendMessageRequest) -> Result<(), Error> {
    let refuse = |problem: String, modes: &[String]| {
        Err(Error::new(
            ErrorKind::ContentTypeNotSupported,
            format!("{problem}; it supports {}", modes.join(", ")),
        ))
    };
    let inputs = || {
        card.default_input_modes
            .iter()
            .chain(card.skills.iter().flat_map(|skill| &skill.input_modes))
    };
    for (index, part) in request.message.parts.iter().enumerate() {
        let media_type = part.media_type_or_default();
        if !inputs().any(|mode| covers(mode, media_type)) {
            return refuse(
                format!("this agent does not read the media type of message.parts[{index}]"),
                &card.default_input_modes,
            );
        }
    }
    let accepted = &request.configuration.accepted_output_modes;
    let mut outputs = card
        .default_output_modes
        .iter()
        .chain(card.skills.iter().flat_map(|skill| &skill.output_modes));
    if !accepted.is_empty()
        && !outputs
            .any(|mode| accepted.iter().any(|wanted| covers(wanted, mode) || covers(mode, wanted)))
    {
        return refuse(
            "this agent writes none of the acceptedOutputModes".into(),
            &card.default_output_modes,
        );
    }
    Ok(())
}
