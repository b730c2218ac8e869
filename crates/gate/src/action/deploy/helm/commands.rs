//! The `helm` commands that the skills run. Helm 3 and Helm 4 take them all, but for one flag.
//!
//! Each tool's name has a space, which none that an operator declares can have.

use countersign_backend::declared::Declaration;
use countersign_backend::program::{CommandLine, Word};
use serde_json::{Map, json};

pub(super) const LIST: &str = "helm list";
pub(super) const HISTORY: &str = "helm history";
pub(super) const GET: &str = "helm get";
pub(super) const STATUS: &str = "helm status";
/// Helm 3 shows live objects only if it is asked to, with a flag that Helm 4 refuses.
pub(super) const STATUS_ON_HELM_3: &str = "helm status with resources";
pub(super) const ROLLBACK: &str = "helm rollback";

/// Ends the list of hooks in the output of [`GET`]. The manifest follows.
pub(super) const END_OF_HOOKS: &str = "---\n";
/// A Go template that gives a line for each hook, and then the manifest. It leaves out the values.
const HOOKS_AND_MANIFEST: &str = concat!(
    r#"{{range .Release.Hooks}}{{printf "%s/%s %s\n" .Kind .Name .Events}}{{end}}"#,
    r#"{{"---\n"}}{{.Release.Manifest}}"#,
);

/// Each tool, with its words after `helm`. `$NAME` stands for an argument.
const COMMANDS: [(&str, &str); 6] = [
    (LIST, "list --deployed --failed --pending --superseded --uninstalling --max $max -o json"),
    (HISTORY, "history $release --max $max -o json"),
    (GET, "get all $release --revision $revision --template TEMPLATE"),
    (STATUS, "status $release -o json"),
    (STATUS_ON_HELM_3, "status $release --show-resources -o json"),
    // Left alone, a rollback deletes all but the last ten revisions.
    (ROLLBACK, "rollback $release $revision --history-max 0"),
];

pub(in crate::action::deploy) fn tools() -> Vec<(&'static str, Declaration<CommandLine>)> {
    let declare = |(name, words): (_, &str)| {
        let (mut command, mut input) = (Vec::new(), Map::new());
        for word in format!("helm {words} --namespace $namespace").split(' ') {
            command.push(match word.strip_prefix('$') {
                Some(argument) => {
                    let is_number = matches!(argument, "max" | "revision");
                    let kind = if is_number { "integer" } else { "string" };
                    input.insert(argument.into(), json!({ "type": kind }));
                    Word::Argument { argument: argument.into(), allow_dash: false }
                }
                None if word == "TEMPLATE" => Word::Text(HOOKS_AND_MANIFEST.into()),
                None => Word::Text(word.into()),
            });
        }
        (name, CommandLine::declare(None, &command, &input).expect("a valid command"))
    };
    COMMANDS.map(declare).into()
}
