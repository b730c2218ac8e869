//! The flags that make a message's parts, in the order that they are given.

use std::io::Read;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use countersign_protocol::{Part, json};

use crate::failure::{Failure, Result};
use crate::files::read_json;

/// Each flag's name, value and help.
const FLAGS: [(&str, &str, &str); 4] = [
    ("text", "TEXT", "A text part"),
    ("data", "JSON", "A data part: JSON, a file that holds JSON, or - for standard input"),
    ("file", "PATH_OR_URL", "A file part"),
    ("media-type", "TYPE", "The media type of the part before it"),
];

pub struct Parts(Vec<(&'static str, String)>);

impl Parts {
    pub fn read(&self) -> Result<Vec<Part>> {
        let mut parts: Vec<Part> = Vec::new();
        for (flag, value) in &self.0 {
            match *flag {
                "data" => parts.push(data(value)?.into()),
                "file" => parts.push(file(value)?),
                "media-type" => {
                    let part = parts.last_mut().ok_or_else(|| {
                        Failure::usage("--media-type goes after the part that it describes")
                    })?;
                    part.media_type = value.clone();
                }
                _ => parts.push(Part::text(value)),
            }
        }
        Ok(parts)
    }
}

fn data(value: &str) -> Result<serde_json::Value> {
    let parse = |text: &[u8]| {
        json::parse(text, json::DEFAULT_MAX_DEPTH)
            .map_err(|error| Failure::usage(format!("--data is {error}")))
    };
    if value == "-" {
        let mut text = String::new();
        std::io::stdin()
            .read_to_string(&mut text)
            .map_err(|error| Failure::usage(format!("cannot read standard input: {error}")))?;
        return parse(text.as_bytes());
    }
    let is_inline = value.trim_start().starts_with(['{', '[']);
    parse(value.as_bytes()).or_else(|error| {
        if is_inline {
            Err(error)
        } else {
            read_json(value.strip_prefix('@').unwrap_or(value).as_ref())
        }
    })
}

fn file(value: &str) -> Result<Part> {
    if value.contains("://") {
        return Ok(Part::url(value));
    }
    let bytes = std::fs::read(value)
        .map_err(|error| Failure::usage(format!("cannot read {value}: {error}")))?;
    let part = Part::raw(bytes)
        .with_filename(Path::new(value).file_name().unwrap_or_default().to_string_lossy());
    Ok(part.with_media_type(mime_guess::from_path(value).first_or_octet_stream().essence_str()))
}

impl clap::Args for Parts {
    fn augment_args(command: Command) -> Command {
        let flags = FLAGS.map(|(name, value, help)| {
            Arg::new(name).long(name).value_name(value).help(help).action(ArgAction::Append)
        });
        command.arg(Arg::new("words").value_name("TEXT").help("A text part")).args(flags)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Parts {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for name in FLAGS.map(|(name, ..)| name).into_iter().chain(["words"]) {
            let values = matches.get_many::<String>(name).into_iter().flatten();
            given.extend(
                matches
                    .indices_of(name)
                    .into_iter()
                    .flatten()
                    .zip(values)
                    .map(|(index, value)| (index, name, value.clone())),
            );
        }
        given.sort();
        Ok(Self(given.into_iter().map(|(_, name, value)| (name, value)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parts| *self = parts)
    }
}
