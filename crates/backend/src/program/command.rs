//! From a program tool's table and a call's arguments to a command line. No I/O.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::declared::{Declaration, Input, Invocation, Mistake, Template, as_text, select};

/// Linux starts no program with a longer word.
const MAX_WORD_BYTES: usize = (128 << 10) - 1;

/// One word of a command, as the operator wrote it. Plans hold a digest of its JSON.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Word {
    Text(String),
    Argument {
        argument: String,
        /// Whether its value may start with `-`, and so be taken for an option.
        allow_dash: bool,
    },
}

pub struct CommandLine {
    pub(super) program: String,
    words: Vec<Word>,
    /// The arguments that no word names.
    for_stdin: Vec<String>,
}

impl CommandLine {
    /// `input` has each argument's JSON Schema, by name.
    pub fn declare(
        description: Option<String>,
        command: &[Word],
        input: &Map<String, Value>,
    ) -> Result<Declaration<Self>, Mistake> {
        let mistake = |problem| {
            let advice = r#"write command = ["./program", "--name", { argument = "name" }]"#;
            Err(Mistake::new(&["command"], problem, advice))
        };
        let (program, words) = match command {
            [Word::Text(program), words @ ..] if !program.is_empty() => (program.clone(), words),
            [Word::Argument { .. }, ..] => return mistake("the program cannot be an argument"),
            _ => return mistake("the command names no program"),
        };
        let mut named = Vec::new();
        for word in words {
            match word {
                Word::Argument { argument, .. } => named.push(argument.as_str()),
                Word::Text(text) if is_placeholder(text, input) => {
                    return mistake("a command takes no {NAME} in its text, and would pass it on");
                }
                Word::Text(_) => {}
            }
        }
        let input = Input::new(input)?;
        let for_stdin = input.besides(&named, "command")?;
        let template = Self { program, words: words.into(), for_stdin };
        Ok(Declaration::new(description, input, &command, template))
    }

    /// The words after the program.
    pub(super) fn words(&self, arguments: &Map<String, Value>) -> Vec<String> {
        let text = |word: &Word| match word {
            Word::Text(text) => text.clone(),
            Word::Argument { argument, .. } => {
                arguments.get(argument).map(as_text).unwrap_or_default().into_owned()
            }
        };
        self.words.iter().map(text).collect()
    }

    pub(super) fn stdin(&self, arguments: &Map<String, Value>) -> Option<Value> {
        (!self.for_stdin.is_empty()).then(|| select(arguments, &self.for_stdin).into())
    }
}

/// Whether the operator has written an argument as in an HTTP tool's `request`, such as
/// `--zone={zone}`. A word with a space or a `$` is taken for a script, whose braces are its own.
fn is_placeholder(word: &str, input: &Map<String, Value>) -> bool {
    !word.contains([' ', '$']) && input.keys().any(|name| word.contains(&format!("{{{name}}}")))
}

impl Template for CommandLine {
    fn check(
        &self,
        arguments: &Map<String, Value>,
        is_listed: &dyn Fn(&str) -> bool,
    ) -> Result<(), String> {
        for word in &self.words {
            let Word::Argument { argument, allow_dash } = word else { continue };
            let value = arguments.get(argument).unwrap_or(&Value::Null);
            let problem = match &*as_text(value) {
                _ if value.is_null() => "is null, which cannot be a word of a command",
                text if text.contains('\0') => "has a NUL, which no word of a command can hold",
                text if text.len() > MAX_WORD_BYTES => "is past the limit of 128 KiB for one word",
                text if text.starts_with('-') && !allow_dash && !is_listed(argument) => {
                    "starts with `-`, so the program could take it for an option"
                }
                _ => continue,
            };
            return Err(format!("at input/{argument}, the value {problem}"));
        }
        Ok(())
    }

    fn invocation(&self, arguments: &Map<String, Value>) -> Invocation {
        let command = [vec![self.program.clone()], self.words(arguments)].concat();
        Invocation::Command { command, stdin: self.stdin(arguments) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn text(word: &str) -> Word {
        Word::Text(word.into())
    }

    fn argument(allow_dash: bool) -> Word {
        Word::Argument { argument: "a".into(), allow_dash }
    }

    fn declare(command: &[Word], input: Value) -> Result<Declaration<CommandLine>, Mistake> {
        CommandLine::declare(None, command, input.as_object().unwrap())
    }

    fn line(word: Word, schema: Value, value: Value) -> Result<String, String> {
        let tool = declare(&[text("run"), word], json!({ "a": schema })).unwrap();
        let arguments = tool.complete(Map::from_iter([("a".into(), value)]))?;
        Ok(tool.invocation(&arguments).line())
    }

    #[test]
    fn each_value_is_one_word_and_the_line_shows_where_it_ends() {
        for (value, shown) in [
            (json!("a.b"), "run a.b"),
            (json!(""), r#"run """#),
            (json!("a \" b\n"), r#"run "a \" b\n""#),
            (json!(1.5), "run 1.5"),
            (json!(["-x", true]), r#"run "[\"-x\",true]""#),
        ] {
            assert_eq!(line(argument(false), json!({}), value).as_deref(), Ok(shown));
        }
        for refused in [json!(null), json!("a\0"), json!("a".repeat(MAX_WORD_BYTES + 1))] {
            line(argument(true), json!({}), refused).unwrap_err();
        }
    }

    #[test]
    fn a_value_starts_with_a_dash_only_if_the_operator_allows_that_or_wrote_it() {
        for value in [json!("--force"), json!("-"), json!(-9)] {
            assert!(
                line(argument(false), json!({}), value.clone()).unwrap_err().contains("option")
            );
            line(argument(false), json!({ "default": "-n" }), value.clone()).unwrap_err();
            line(argument(false), json!({ "enum": [value] }), value.clone()).unwrap();
            line(argument(true), json!({}), value).unwrap();
        }
    }

    #[test]
    fn a_command_that_would_not_do_what_it_seems_to_is_a_mistake() {
        for (command, input, problem) in [
            (vec![], json!({}), "no program"),
            (vec![argument(false)], json!({ "a": {} }), "cannot be an argument"),
            (vec![text("run"), argument(false)], json!({}), "no argument \"a\""),
            (vec![text("run"), text("zones/{a}")], json!({ "a": {} }), "{NAME}"),
        ] {
            let mistake = declare(&command, input).err().unwrap();
            assert!(mistake.problem.contains(problem), "{mistake:?}");
        }
        assert!(declare(&[text("jq"), text("{b}"), text(". | {a}")], json!({ "a": {} })).is_ok());
    }
}
