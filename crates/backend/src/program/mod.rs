//! Programs on the gate's machine as a [`Backend`]. Each call starts one, with no shell.
//!
//! `command` makes the command line, and `run` runs it.

mod command;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

pub use self::command::{CommandLine, Word};
use self::run::{Exited, Unfinished, run};
use crate::declared::{self, Declaration};
use crate::watchdog::Orphan;
use crate::{
    Approval, Backend, Call, CallContext, CallError, Environment, Freshness, Info, Output,
    ReadTool, Redactor, Session, Tool, ToolList,
};

/// How much of the end of stderr an error has. It must fit in a task's status.
const SHOWN_STDERR_CHARS: usize = 2000;
/// Callers' reads need no task, so nothing else bounds their processes.
const MAX_READS_AT_ONCE: usize = 64;

/// A `[programs.NAME]` table.
pub struct Settings {
    pub environment: Environment,
    /// By name.
    pub tools: BTreeMap<String, Arc<Declaration<CommandLine>>>,
    pub timeout: Duration,
    /// See [`Info::fingerprint`]. It leaves out the tools, which each have a digest of their own.
    pub fingerprint: String,
}

pub struct Programs {
    info: Info,
    environment: Environment,
    declared: BTreeMap<String, Arc<Declaration<CommandLine>>>,
    tools: Arc<ToolList>,
    reads: Semaphore,
}

impl Programs {
    pub fn new(
        name: String,
        Settings { environment, tools: declared, timeout, fingerprint }: Settings,
        handles_secrets: bool,
        redactor: Arc<dyn Redactor>,
    ) -> Self {
        let (table, noun) = ("programs", "program backend");
        let tools = declared.iter().map(|(name, tool)| Tool::declared(name, tool.clone()));
        Self {
            info: Info { table, name, noun, fingerprint, timeout, handles_secrets, redactor },
            environment,
            tools: Arc::new(tools.collect()),
            declared,
            reads: Semaphore::new(MAX_READS_AT_ONCE),
        }
    }

    /// A program that the gate may run again dies with the gate, so that two never run at once. Any
    /// other is left to finish, since half of a change is worse than all of it.
    async fn run_tool(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        may_repeat: bool,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let (tool, arguments) = declared::checked(&self.declared, tool, arguments)?;
        let (program, time_limit) = (&tool.program, self.info.time_limit(context));
        let command = self.environment.command(program, &tool.words(&arguments));
        let input = tool.stdin(&arguments).map(|json| format!("{json}\n").into_bytes());
        let orphan = if may_repeat { Orphan::Dies } else { Orphan::Finishes(time_limit.length) };
        match run(command, input.as_deref(), time_limit.length, orphan).await {
            Ok(Exited { status, stdout, .. }) if status.success() => {
                Ok(stdout.map_or_else(Output::unreadable, |bytes| Output::of_bytes(&bytes)))
            }
            Ok(Exited { status, end_of_stderr, .. }) => {
                let said = self.info.redact_for(context, &String::from_utf8_lossy(&end_of_stderr));
                let text = format!("the program ended with {status}. {}", end_of(said.trim()));
                Err(CallError::failed(text.trim_end()))
            }
            Err(Unfinished::NotStarted(cause)) => {
                let cause = self.environment.check(program).err().unwrap_or(cause.to_string());
                tracing::warn!(server = self.info.name, program, cause, "cannot start a program");
                let text = "The program could not be started; the gate's log has the cause";
                Err(CallError::NotSent(text.into()))
            }
            Err(Unfinished::TimedOut) => Err(CallError::Stopped(format!(
                "The gate stopped the program, which had not ended within {time_limit}"
            ))),
            Err(Unfinished::Lost(cause)) => Err(CallError::NoAnswer(format!(
                "The gate cannot tell how the program ended: {cause}"
            ))),
        }
    }
}

fn end_of(text: &str) -> String {
    match text.char_indices().nth_back(SHOWN_STDERR_CHARS) {
        Some((cut, _)) => format!("…{}", &text[cut..]),
        None => text.into(),
    }
}

#[async_trait]
impl<Approved: Approval> Backend<Approved> for Programs {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn list(&self, _: Freshness) -> Result<Arc<ToolList>, String> {
        Ok(self.tools.clone())
    }

    async fn examine(&self) -> Result<(), String> {
        let programs: BTreeSet<_> =
            self.declared.values().map(|tool| &tool.template.program).collect();
        let faults = programs.into_iter().filter_map(|name| self.environment.check(name).err());
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }

    async fn open(&self) -> Result<Session, String> {
        Ok(Session::new(()))
    }

    async fn read_for(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        // The gate's own reads must not queue behind them.
        let _turn = OptionFuture::from(context.caller.as_ref().map(|_| self.reads.acquire())).await;
        self.run_tool(tool.name(), arguments, true, context).await
    }

    async fn call(
        &self,
        _: &Session,
        approved: Approved,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let Call { tool, arguments, may_repeat, .. } = approved.into_call();
        self.run_tool(&tool, arguments, may_repeat, context).await
    }

    /// Each process belongs to its call.
    async fn close(&self) {}
}
