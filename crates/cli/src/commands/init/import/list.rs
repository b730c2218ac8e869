//! A chat client's server list: JSON that may have comments and trailing commas.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use countersign_protocol::json;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::config::{self, Source};
use crate::failure::{Failure, Result};
use crate::print;

/// Where clients keep their servers: Claude and Cursor, VS Code's `mcp.json`, and its settings.
const SECTIONS: [&[&str]; 4] =
    [&["mcpServers"], &["servers"], &["mcp", "servers"], &["mcp.servers"]];
/// The members of a server's entry that say how to reach it. The gate takes these over, and the
/// client keeps any others.
const TAKEN_OVER: [&str; 11] = [
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "url",
    "serverUrl",
    "headers",
    "auth",
    "oauth",
    "dev",
];

pub struct ServerList {
    source: Source,
    /// Each server's name and entry, in the order of the file.
    pub servers: Vec<(String, Value)>,
    pub place: Place,
}

/// What the paths in a list are relative to.
pub struct Place {
    /// The project that the list belongs to, or else the list's own folder.
    pub folder: PathBuf,
    /// Whether it is a project's, so that the client starts its servers in that folder.
    pub is_project: bool,
}

impl ServerList {
    pub fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path).map_err(Failure::usage)?;
        let (root, mut seen) = (parse(&source)?, BTreeSet::new());
        let mut servers = Vec::new();
        for (name, property) in entries(&root) {
            if !seen.insert(name.clone()) {
                let problem = format!("{} has two servers named {name:?}", path.display());
                return Err(Failure::usage(problem).hint("rename or remove one"));
            }
            servers.push((name, property.to_serde_value().unwrap_or_default()));
        }
        if servers.is_empty() {
            return Err(Failure::usage(format!("{} lists no MCP servers", path.display()))
                .hint("they are the members of an object named `mcpServers` or `servers`"));
        }
        let projects = root.object_value().and_then(|all| all.get("projects")?.to_serde_value());
        let mut projects =
            projects.iter().filter_map(Value::as_object).flat_map(|all| all.values());
        if projects
            .any(|project| project["mcpServers"].as_object().is_some_and(|own| !own.is_empty()))
        {
            print::warn(
                "the servers under `projects` are not imported; import each project's .mcp.json",
            );
        }
        let mut folder = config::folder_of(path)?.canonicalize().map_err(Failure::other)?;
        let is_in_settings = folder.ends_with(".vscode") || folder.ends_with(".cursor");
        if is_in_settings {
            folder.pop();
        }
        let place = Place { folder, is_project: is_in_settings || path.ends_with(".mcp.json") };
        Ok(Self { source, servers, place })
    }

    /// The file's text, with each of these servers started by the relay's command and arguments.
    /// All else stays as it was written.
    pub fn with_relays(&self, relays: Vec<(&str, Value)>) -> Result<String> {
        let root = parse(&self.source)?;
        for (name, property) in entries(&root) {
            let Some((_, relay)) = relays.iter().find(|(label, _)| *label == name) else {
                continue;
            };
            let Some(Value::Object(mut entry)) = property.to_serde_value() else { continue };
            entry.retain(|member, _| !TAKEN_OVER.contains(&&**member));
            entry.get_mut("type").into_iter().for_each(|kind| *kind = "stdio".into());
            let relay =
                ["command", "args"].map(|member| (member.to_owned(), relay[member].clone()));
            let members = relay.into_iter().chain(entry).map(|(name, value)| (name, input(value)));
            // The whole entry is replaced, since a comment in it can hold an older secret.
            property.set_value(CstInputValue::Object(members.collect()));
        }
        Ok(root.to_string())
    }
}

fn parse(source: &Source) -> Result<CstRootNode> {
    json::check_depth(source.text.as_bytes(), json::DEFAULT_MAX_DEPTH).map_err(Failure::usage)?;
    CstRootNode::parse(&source.text, &ParseOptions::default()).map_err(|error| {
        let advice = "the list is JSON, which may have comments and trailing commas";
        source.syntax_error(error.range().start, &error.kind().to_string(), advice.into())
    })
}

fn entries(root: &CstRootNode) -> Vec<(String, CstObjectProp)> {
    let section = |path: &[&str]| {
        path.iter().try_fold(root.object_value()?, |object, name| object.object_value(name))
    };
    let properties =
        SECTIONS.into_iter().filter_map(section).flat_map(|servers| servers.properties());
    properties
        .filter_map(|property| Some((property.name()?.decoded_value().ok()?, property)))
        .collect()
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.into_iter().map(|(name, one)| (name, input(one))).collect(),
        ),
    }
}
