//! JSON-RPC with one server: sending a request, and handing each incoming message to its call.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::http::{HttpLink, Lost};
use super::incoming::{Incoming, RpcAnswer, own_id};
use super::routing::Routing;
use super::wire;
use crate::{CallContext, Info, Listener, RpcError, Wants};

/// Longer progress and log messages are dropped, since a slow caller's are queued.
const MAX_NOTIFICATION_BYTES: usize = 64 << 10;

/// Something that a server says has changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// One of its lists: `tools`, `resources` or `prompts`.
    List(&'static str),
    /// The resource with this URI.
    Resource(String),
}

/// What outlasts a server's connections.
pub(super) struct Shared {
    pub info: Info,
    pub relay: Option<Wants>,
    /// Rises whenever the tools may have changed.
    pub tools_epoch: AtomicU64,
    pub changes: broadcast::Sender<Change>,
}

pub(super) enum Link {
    /// The queue of lines for a process's input, each with its id if it is a request.
    Stdio(mpsc::UnboundedSender<(Option<u64>, String)>),
    Http(HttpLink),
}

pub(super) struct Peer {
    pub shared: Arc<Shared>,
    pub link: Link,
    /// Canceled once no more answers can come.
    pub closed: CancellationToken,
    pub is_stateless: AtomicBool,
    next_id: AtomicU64,
    state: Mutex<InFlight>,
}

struct InFlight {
    answers: HashMap<u64, oneshot::Sender<Result<RpcAnswer, Lost>>>,
    /// The `subscriptions/listen` requests that have not been acknowledged yet.
    acknowledgements: HashMap<u64, oneshot::Sender<Value>>,
    routing: Routing,
}

/// A request that has an id and no answer yet. Dropping it gives the request up.
pub(super) struct Pending {
    peer: Arc<Peer>,
    pub id: u64,
    answer: oneshot::Receiver<Result<RpcAnswer, Lost>>,
    /// Whether giving it up tells the server to stop. That is for reads alone: a change that is
    /// stopped halfway has an outcome that nobody knows.
    pub cancels: bool,
}

impl Peer {
    pub fn new(shared: Arc<Shared>, link: Link) -> Arc<Self> {
        let (answers, acknowledgements) = Default::default();
        let state =
            InFlight { answers, acknowledgements, routing: Routing::new(shared.info.timeout) };
        Arc::new(Self {
            shared,
            link,
            closed: CancellationToken::new(),
            is_stateless: false.into(),
            next_id: 0.into(),
            state: state.into(),
        })
    }

    /// Takes an id for a request. `context` is set if it is a call.
    pub fn begin(self: &Arc<Self>, context: Option<&CallContext>) -> Pending {
        let (id, (sender, answer)) = (self.next_id.fetch_add(1, SeqCst) + 1, oneshot::channel());
        let mut state = self.state.lock();
        state.answers.insert(id, sender);
        if let Some(context) = context {
            state.routing.begin(id, context);
        }
        Pending { peer: self.clone(), id, answer, cancels: false }
    }

    /// Ends a request, unless it has ended.
    pub fn settle(&self, id: u64, outcome: Result<RpcAnswer, Lost>) {
        let mut state = self.state.lock();
        state.routing.end(id, Instant::now());
        if let Some(sender) = state.answers.remove(&id) {
            let _ = sender.send(outcome);
        }
    }

    /// Sends a notification or a response. Nothing depends on whether it arrives.
    pub async fn tell(&self, message: String) {
        match &self.link {
            Link::Stdio(lines) => drop(lines.send((None, message))),
            Link::Http(http) => http.tell(message, self.shared.info.timeout).await,
        }
    }

    /// Asks the server to stop a request. On stateless HTTP, closing its stream does that.
    pub fn cancel(self: &Arc<Self>, id: u64) {
        let is_implied = matches!(self.link, Link::Http(_)) && self.is_stateless.load(SeqCst);
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !is_implied
            && !self.closed.is_cancelled()
        {
            let message = wire::notification(wire::CANCELLED, &json!({ "requestId": id }));
            let peer = self.clone();
            runtime.spawn(async move { peer.tell(message).await });
        }
    }

    /// Handles one message. `stream` is the request on whose HTTP response it came.
    pub fn receive(self: &Arc<Self>, message: Incoming, stream: Option<u64>) {
        match message {
            Incoming::RpcAnswer { id, answer } => {
                let only = || {
                    let state = self.state.lock();
                    let is_only =
                        state.answers.len() == 1 && matches!(answer, RpcAnswer::Unreadable);
                    state.answers.keys().next().copied().filter(|_| is_only)
                };
                if let Some(id) = id.or(stream).or_else(only) {
                    self.settle(id, Ok(answer));
                }
            }
            Incoming::Notification { method, params } => self.notice(&method, params, stream),
            Incoming::Request { id, method, params } => {
                let listener = self.state.lock().routing.for_question(stream, Instant::now());
                let peer = self.clone();
                tokio::spawn(self.closed.clone().run_until_cancelled_owned(async move {
                    let asked = peer.ask(listener.as_deref(), &method, params);
                    let late = |_| Err(RpcError::internal("the caller did not answer in time"));
                    let answer =
                        timeout(peer.shared.info.timeout, asked).await.unwrap_or_else(late);
                    peer.tell(wire::response(&id, &answer)).await;
                }));
            }
        }
    }

    /// Answers a server's request, or has the caller answer it if the operator allows that.
    pub async fn ask(
        &self,
        listener: Option<&dyn Listener>,
        method: &str,
        params: Value,
    ) -> Result<Value, RpcError> {
        let Shared { info, relay, .. } = &*self.shared;
        let refuse = |why| Err(RpcError::new(RpcError::NO_METHOD, why));
        match listener {
            _ if method == "ping" => Ok(json!({})),
            // What a user does at a URL would bind their account to the connection that all share.
            _ if !relay.is_some_and(|relay| relay.answers(method)) || params["mode"] == "url" => {
                refuse("the gate does not relay this request")
            }
            None => refuse("the gate cannot tell which caller to ask"),
            Some(listener) if !listener.wants().answers(method) => {
                refuse("the caller does not take this request")
            }
            Some(listener) => listener.ask(method, info.redactor.redact_json(params)).await,
        }
    }

    fn notice(&self, method: &str, params: Value, stream: Option<u64>) {
        let Shared { info, tools_epoch, changes, .. } = &*self.shared;
        let announce = |change| {
            let _ = changes.send(change);
            None
        };
        let mut state = self.state.lock();
        let listener = match method {
            wire::PROGRESS => {
                own_id(&params["progressToken"]).and_then(|id| state.routing.listener(id))
            }
            wire::LOG if !info.handles_secrets => state.routing.for_log(stream, Instant::now()),
            wire::ACKNOWLEDGED => {
                let id = own_id(&params["_meta"][wire::SUBSCRIPTION]).or(stream);
                if let Some(sender) = id.and_then(|id| state.acknowledgements.remove(&id)) {
                    let _ = sender.send(params["notifications"].clone());
                }
                None
            }
            "notifications/tools/list_changed" => {
                tools_epoch.fetch_add(1, SeqCst);
                announce(Change::List("tools"))
            }
            "notifications/resources/list_changed" => announce(Change::List("resources")),
            "notifications/prompts/list_changed" => announce(Change::List("prompts")),
            "notifications/resources/updated" => {
                params["uri"].as_str().and_then(|uri| announce(Change::Resource(uri.into())))
            }
            _ => None,
        };
        drop(state);
        if let Some(listener) = listener
            && params.is_object()
            && params.to_string().len() <= MAX_NOTIFICATION_BYTES
        {
            listener.notify(method, info.redactor.redact_json(params));
        }
    }
}

impl Pending {
    /// Resolves with what the server agrees to send, if this is a `subscriptions/listen`.
    pub fn acknowledgement(&self) -> oneshot::Receiver<Value> {
        let (sender, receiver) = oneshot::channel();
        self.peer.state.lock().acknowledgements.insert(self.id, sender);
        receiver
    }

    /// Sends the request once, and waits for its answer with no time limit.
    pub async fn exchange(
        mut self,
        method: &str,
        params: &Value,
        headers: HeaderMap,
    ) -> Result<RpcAnswer, Lost> {
        let (peer, id) = (&self.peer, self.id);
        let message = wire::request(&id.into(), method, params);
        let not_sent = || Lost::NotSent("the connection has closed".into());
        if peer.closed.is_cancelled() {
            return Err(not_sent());
        }
        let sending = async {
            match &peer.link {
                Link::Stdio(lines) => {
                    if lines.send((Some(id), message)).is_err() {
                        return not_sent();
                    }
                    peer.closed.cancelled().await;
                    Lost::Broke("it exited".into())
                }
                Link::Http(http) => {
                    http.exchange(id, message, headers, &|one| peer.receive(one, Some(id))).await
                }
            }
        };
        let lost = tokio::select! {
            biased;
            Ok(outcome) = &mut self.answer => return outcome,
            lost = sending => lost,
        };
        // The answer may have been the last thing before the end.
        self.answer.try_recv().unwrap_or(Err(lost))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let mut state = self.peer.state.lock();
        state.acknowledgements.remove(&self.id);
        state.routing.abandon(self.id, Instant::now());
        if state.answers.remove(&self.id).is_some() && self.cancels {
            self.peer.cancel(self.id);
        }
    }
}
