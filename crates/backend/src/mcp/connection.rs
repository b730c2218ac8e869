//! A server that has been greeted, and a call on it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use countersign_protocol::json;
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use super::http::Lost;
use super::incoming::RpcAnswer;
use super::peer::{Link, Peer};
use super::process::Process;
use super::wire;
use crate::{CallContext, CallError, Output, RpcError, ToolError, Wants};

/// How often a stateless server may ask for more input in one call.
const MAX_ROUNDS: usize = 32;
/// How long a server has to answer a change that its caller has canceled.
const CANCEL_GRACE: Duration = Duration::from_secs(2);

/// What a server says of itself.
#[derive(Clone, Debug, Default)]
pub struct Greeting {
    pub(super) is_stateless: bool,
    pub server_info: Value,
    pub capabilities: Value,
    pub instructions: Value,
}

impl Greeting {
    pub(super) fn new(is_stateless: bool, server_info: Value, result: &mut Value) -> Self {
        let [capabilities, instructions] =
            ["capabilities", "instructions"].map(|name| result[name].take());
        Self { is_stateless, server_info, capabilities, instructions }
    }
}

/// Dropping it ends the session, and kills the server's process.
pub(super) struct Connection {
    pub peer: Arc<Peer>,
    pub greeting: Greeting,
    process: Mutex<Option<Process>>,
    /// The OAuth token that it sends. A renewed token gets a new connection.
    token: Option<Arc<str>>,
    /// Set once a request has gone unanswered, so that the next one gets a new connection.
    is_broken: AtomicBool,
    /// Whether the gate would hear of it now if the tools changed.
    pub hears_of_tools: Arc<AtomicBool>,
}

/// One call: `tools/call`, or the like for a resource or a prompt.
pub(super) struct Exchange<'a> {
    pub method: &'a str,
    pub params: Value,
    /// For a stateless server, the headers that repeat some arguments.
    pub headers: HeaderMap,
    pub context: &'a CallContext,
    pub is_read: bool,
}

/// A client's capabilities, if it takes these requests.
pub(super) fn capabilities(wants: Wants) -> Value {
    let both = [("sampling", wants.sampling), ("elicitation", wants.elicitation)];
    both.into_iter().filter(|(_, is_taken)| *is_taken).map(|(name, _)| (name, json!({}))).collect()
}

/// Adds what a stateless request says of its client, and returns the headers that go with it.
pub(super) fn make_stateless(method: &str, params: &mut Value, takes: Wants) -> HeaderMap {
    let meta = &mut params["_meta"];
    meta[wire::VERSION] = wire::STATELESS.into();
    meta[wire::CLIENT_INFO] = wire::implementation();
    meta[wire::CAPABILITIES] = capabilities(takes);
    wire::routing_headers(method, params)
}

/// Sends a request that is for no caller, with no time limit.
pub(super) async fn request(
    peer: &Arc<Peer>,
    is_stateless: bool,
    method: &str,
    mut params: Value,
) -> Result<RpcAnswer, Lost> {
    let takes = peer.shared.relay.unwrap_or_default();
    let headers = is_stateless.then(|| make_stateless(method, &mut params, takes));
    peer.begin(None).exchange(method, &params, headers.unwrap_or_default()).await
}

impl Connection {
    pub fn new(
        peer: Arc<Peer>,
        greeting: Greeting,
        process: Option<Process>,
        token: Option<Arc<str>>,
    ) -> Self {
        peer.is_stateless.store(greeting.is_stateless, SeqCst);
        let (is_broken, hears_of_tools) = Default::default();
        Self { peer, greeting, process: process.into(), token, is_broken, hears_of_tools }
    }

    pub fn is_alive(&self) -> bool {
        !self.is_broken.load(SeqCst) && !self.peer.closed.is_cancelled()
    }

    pub fn is_on_http(&self) -> bool {
        matches!(self.peer.link, Link::Http(_))
    }

    /// Has the next request get a new connection. Calls in flight go on.
    pub fn give_up(&self) {
        self.is_broken.store(true, SeqCst);
    }

    pub fn is_usable_with(&self, token: &Option<Arc<str>>) -> bool {
        self.token == *token && self.is_alive()
    }

    pub async fn close(&self) {
        self.peer.closed.cancel();
        if let Some(farewell) = self.farewell() {
            let _ = farewell.send().await;
        }
        let process = self.process.lock().take();
        if let Some(process) = process {
            process.end().await;
        }
    }

    fn farewell(&self) -> Option<reqwest::RequestBuilder> {
        match &self.peer.link {
            Link::Http(link) => link.farewell(),
            Link::Stdio(_) => None,
        }
    }

    /// Sends a request that is for no caller, such as a listing.
    pub async fn request(&self, method: &str, params: Value) -> Result<RpcAnswer, Lost> {
        let sent = request(&self.peer, self.greeting.is_stateless, method, params);
        self.within(self.peer.shared.info.timeout, sent).await
    }

    async fn within<T>(
        &self,
        time_limit: Duration,
        work: impl Future<Output = Result<T, Lost>>,
    ) -> Result<T, Lost> {
        let outcome = timeout(time_limit, work).await.unwrap_or(Err(Lost::TimedOut));
        // Being told to slow down, or that one call is not allowed, is no reason to connect anew.
        let is_fine = |lost: &Lost| matches!(lost, Lost::Refused(status) if *status != 401);
        if outcome.as_ref().is_err_and(|lost| !is_fine(lost)) {
            self.give_up();
        }
        outcome
    }

    /// Makes a call once. The inner error is one that the server answered with, or a cancel.
    pub async fn call(&self, exchange: Exchange<'_>) -> Result<Result<Output, CallError>, Lost> {
        let time_limit = self.peer.shared.info.time_limit(exchange.context).length;
        self.within(time_limit, self.rounds(exchange)).await
    }

    /// A stateless server asks for input by answering with its questions. The call is then sent
    /// again with their answers, which continues it and does not repeat it.
    async fn rounds(&self, mut call: Exchange<'_>) -> Result<Result<Output, CallError>, Lost> {
        for round in 0..MAX_ROUNDS {
            let answer = match self.send(&mut call).await {
                // The first round did arrive.
                Err(lost) if round > 0 => {
                    return Err(Lost::Broke(lost.describe(self.peer.shared.info.timeout)));
                }
                answer => answer?,
            };
            let Some(answer) = answer else {
                let how = "The caller canceled the call before the MCP server had answered";
                return Ok(Err(CallError::NoAnswer(how.into())));
            };
            let mut output = match output_of(answer) {
                Ok(output) => output,
                Err(error) => return Ok(Err(error)),
            };
            let rest = output.rest_mut();
            // With nothing to add, another round would be the same call again.
            let has_questions = rest
                .get("inputRequests")
                .and_then(Value::as_object)
                .is_some_and(|all| !all.is_empty());
            let can_go_on = self.greeting.is_stateless
                && (has_questions || rest.get("requestState").is_some_and(Value::is_string));
            match rest.remove("resultType").as_ref().and_then(Value::as_str) {
                Some("input_required") if can_go_on => {
                    if let Err(refusal) = self.add_input(&mut call, rest).await {
                        let text = format!("it needs input, but {}", refusal.message);
                        return Ok(Err(CallError::failed(text)));
                    }
                }
                Some("task" | "input_required") => {
                    let how = "The tool deferred its answer, which the gate does not support";
                    return Ok(Err(CallError::NoAnswer(how.into())));
                }
                _ => return Ok(Ok(output)),
            }
        }
        Ok(Err(CallError::failed(format!("it asked for input more than {MAX_ROUNDS} times"))))
    }

    /// One round. `None` if the caller canceled it, and no answer came.
    async fn send(&self, call: &mut Exchange<'_>) -> Result<Option<RpcAnswer>, Lost> {
        let Exchange { method, params, context, .. } = call;
        let wants = context.listener.as_ref().map(|listener| listener.wants()).unwrap_or_default();
        let mut pending = self.peer.begin(Some(context));
        pending.cancels = call.is_read;
        let id = pending.id;
        for (name, value) in context.trace.iter().flat_map(|trace| trace.headers()) {
            params["_meta"][name] = value.into();
        }
        if wants.progress {
            params["_meta"]["progressToken"] = id.into();
        }
        let mut headers = HeaderMap::new();
        if self.greeting.is_stateless {
            let relay = self.peer.shared.relay.unwrap_or_default();
            let sampling = wants.sampling && relay.sampling;
            let elicitation = wants.elicitation && relay.elicitation;
            headers = make_stateless(method, params, Wants { sampling, elicitation, ..wants });
            headers.extend(call.headers.clone());
            if wants.logs {
                params["_meta"][wire::LOG_LEVEL] = "debug".into();
            }
        }
        let mut answer = pin!(pending.exchange(method, params, headers));
        if let Some(listener) = &context.listener {
            tokio::select! {
                biased;
                answer = &mut answer => return answer.map(Some),
                () = listener.canceled() => self.peer.cancel(id),
            }
            return timeout(CANCEL_GRACE, answer).await.ok().transpose();
        }
        answer.await.map(Some)
    }

    /// Has the caller answer the questions of an `input_required` result, for the next round.
    async fn add_input(
        &self,
        call: &mut Exchange<'_>,
        asked: &mut Map<String, Value>,
    ) -> Result<(), RpcError> {
        let mut responses = Map::new();
        let questions = asked.get("inputRequests").and_then(Value::as_object);
        for (key, question) in questions.into_iter().flatten() {
            let method = question["method"].as_str().unwrap_or_default();
            let listener = call.context.listener.as_deref();
            let response = self.peer.ask(listener, method, question["params"].clone()).await?;
            responses.insert(key.clone(), response);
        }
        let Value::Object(params) = &mut call.params else { return Ok(()) };
        params.retain(|name, _| name != "inputResponses" && name != "requestState");
        params.extend(asked.remove_entry("requestState"));
        if responses.is_empty() {
            // The server only wants to be asked again.
            sleep(Duration::from_millis(250)).await;
        } else {
            params.insert("inputResponses".into(), responses.into());
        }
        Ok(())
    }

    /// What a request's loss means to its requester.
    pub fn error_of(&self, lost: Lost, context: &CallContext) -> CallError {
        let info = &self.peer.shared.info;
        let time_limit = info.time_limit(context);
        match lost {
            Lost::Refused(status) => {
                CallError::Refused(format!("The MCP server refused the call with HTTP {status}"))
            }
            Lost::TimedOut => {
                CallError::NoAnswer(format!("The MCP server did not answer within {time_limit}"))
            }
            Lost::Broke(cause) => {
                let cause = info.loggable(&cause);
                tracing::warn!(server = info.name, ?cause, "an MCP call got no answer");
                let how = "The connection to the MCP server broke before it answered";
                CallError::NoAnswer(how.into())
            }
            not_sent => {
                info.unavailable(&info.redactor.redact(&not_sent.describe(time_limit.length)))
            }
        }
    }
}

/// A result without what belongs to one hop of one revision; or the error that it is.
pub(super) fn output_of(answer: RpcAnswer) -> Result<Output, CallError> {
    let mut output = match answer {
        RpcAnswer::Result(result) => Output::of_result(&result),
        RpcAnswer::Unreadable => Output::unreadable(),
        RpcAnswer::Error(error) => {
            let answer = Some(json!({ "error": json::to_value(&error) }));
            let text = error.message.trim().into();
            return Err(CallError::Failed(ToolError { text, answer, may_be_busy: false }));
        }
    };
    let rest = output.rest_mut();
    rest.retain(|name, _| name != "ttlMs" && name != "cacheScope");
    if let Some(Value::Object(meta)) = rest.get_mut("_meta")
        && meta.remove(wire::SERVER_INFO).is_some()
        && meta.is_empty()
    {
        rest.remove("_meta");
    }
    if rest.get("isError") != Some(&Value::Bool(true)) {
        return Ok(output);
    }
    rest.remove("resultType");
    let text = output.describe();
    let answer = output.into_whole().map(|result| json!({ "result": result }));
    Err(CallError::Failed(ToolError { text, answer, may_be_busy: false }))
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.closed.cancel();
        if let (Some(farewell), Ok(runtime)) =
            (self.farewell(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(farewell.send());
        }
    }
}
