//! Hearing from a server that its lists or its resources have changed.
//!
//! A server with a handshake just says so: on its output, or on HTTP in a stream of its own. A
//! stateless one says so in answer to a `subscriptions/listen` that stays open.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, make_stateless, output_of};
use super::http::{Cursor, Lost, read_events};
use super::incoming::RpcAnswer;
use super::peer::{Link, Peer};
use crate::{CallContext, CallError};

/// How long a new connection waits for its stream of changes. Some servers send the stream's
/// headers only with its first event.
const OPENING_PATIENCE: Duration = Duration::from_secs(1);
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

/// Listens for changes for as long as the connection is open.
pub(super) async fn start(connection: &Connection) {
    let Connection { peer, greeting, hears_of_tools, .. } = connection;
    let announces = |list: &str| greeting.capabilities[list]["listChanged"] == true;
    let is_exposed = peer.shared.relay.is_some();
    let filter = json!({
        "toolsListChanged": announces("tools"),
        "promptsListChanged": is_exposed && announces("prompts"),
        "resourcesListChanged": is_exposed && announces("resources"),
    });
    let is_needed = match peer.link {
        _ if greeting.is_stateless => {
            filter.as_object().into_iter().flatten().any(|(_, on)| on == true)
        }
        Link::Http(_) => is_exposed || announces("tools"),
        Link::Stdio(_) => return hears_of_tools.store(announces("tools"), SeqCst),
    };
    if is_needed {
        let (opened, is_open) = oneshot::channel();
        let hears = hears_of_tools.clone();
        let watcher = Watcher { peer: peer.clone(), filter, hears, opened: Some(opened) };
        tokio::spawn(peer.closed.clone().run_until_cancelled_owned(watcher.run()));
        let _ = timeout(OPENING_PATIENCE, is_open).await;
    }
}

struct Watcher {
    peer: Arc<Peer>,
    filter: Value,
    hears: Arc<AtomicBool>,
    /// Dropped once the first stream is open, or has failed.
    opened: Option<oneshot::Sender<()>>,
}

impl Watcher {
    async fn run(mut self) {
        let (shortest, longest) = PAUSES;
        let mut pause = shortest;
        loop {
            let began = Instant::now();
            let is_offered = self.listen_once().await;
            self.set_hearing(false);
            if !is_offered {
                return;
            }
            pause = if began.elapsed() > longest { shortest } else { longest.min(pause * 2) };
            sleep(pause).await;
        }
    }

    /// Whatever changed while no stream was open went unheard, so the tools are in doubt.
    fn set_hearing(&mut self, hears: bool) {
        if self.hears.load(SeqCst) != hears {
            self.peer.shared.tools_epoch.fetch_add(1, SeqCst);
            self.hears.store(hears, SeqCst);
        }
        self.opened = None;
    }

    /// Reads one stream to its end. False if the server has none to offer.
    async fn listen_once(&mut self) -> bool {
        let peer = self.peer.clone();
        if let Link::Http(link) = &peer.link
            && !peer.is_stateless.load(SeqCst)
        {
            let stream = match link.open_stream(&Cursor::default()).await {
                Ok(stream) => stream,
                Err(status) => {
                    return status.is_none_or(|status| status.is_server_error() || status == 409);
                }
            };
            self.set_hearing(self.filter["toolsListChanged"] == true);
            read_events(stream, &mut Cursor::default(), &|one| peer.receive(one, None)).await;
            return true;
        }
        match listen(&peer, self.filter.clone()).await {
            Ok((agreed, request)) => {
                self.set_hearing(agreed["toolsListChanged"] == true);
                let _ = request.await;
                true
            }
            Err(ended) => ended.is_err(),
        }
    }
}

/// An open `subscriptions/listen`. Dropping it cancels the request.
type Listening = AbortOnDropHandle<Result<RpcAnswer, Lost>>;

/// Returns what the server agrees to send. The error is how the request ended instead.
async fn listen(
    peer: &Arc<Peer>,
    filter: Value,
) -> Result<(Value, Listening), Result<RpcAnswer, Lost>> {
    const METHOD: &str = "subscriptions/listen";
    let mut pending = peer.begin(None);
    pending.cancels = true;
    let (acknowledgement, mut params) =
        (pending.acknowledgement(), json!({ "notifications": filter }));
    let headers = make_stateless(METHOD, &mut params, Default::default());
    let request = async move { pending.exchange(METHOD, &params, headers).await };
    let request = AbortOnDropHandle::new(tokio::spawn(request));
    match timeout(peer.shared.info.timeout, acknowledgement).await {
        Ok(Ok(agreed)) => Ok((agreed, request)),
        Ok(Err(_)) => Err(request.await.unwrap_or(Err(Lost::TimedOut))),
        Err(_) => Err(Err(Lost::TimedOut)),
    }
}

/// The resources that callers watch. The server is asked once for each, however many watch it.
#[derive(Clone, Default)]
pub(super) struct Subscriptions(Arc<Mutex<HashMap<String, Weak<Subscription>>>>);

/// While this lives, the server is asked for the updates of one resource.
pub struct Subscription {
    uri: String,
    all: Subscriptions,
    connection: Weak<Connection>,
    /// Set for a stateless server.
    listening: Option<Listening>,
}

impl Subscription {
    /// False once its connection has gone. Then subscribe again.
    pub fn is_alive(&self) -> bool {
        self.connection.upgrade().is_some_and(|connection| connection.is_alive())
            && !self.listening.as_ref().is_some_and(Listening::is_finished)
    }
}

impl Subscriptions {
    pub async fn add(
        &self,
        connection: &Arc<Connection>,
        uri: &str,
    ) -> Result<Arc<Subscription>, CallError> {
        let mut all = self.0.lock().await;
        if let Some(known) = all.get(uri).and_then(Weak::upgrade).filter(|known| known.is_alive()) {
            return Ok(known);
        }
        let check = |answer: Result<RpcAnswer, Lost>| {
            output_of(answer.map_err(|lost| connection.error_of(lost, &CallContext::default()))?)
                .map(drop)
        };
        let listening = if connection.greeting.is_stateless {
            match listen(&connection.peer, json!({ "resourceSubscriptions": [uri] })).await {
                Ok((_, request)) => Some(request),
                Err(ended) => {
                    return check(ended).and(Err(CallError::failed("it sends no updates")));
                }
            }
        } else {
            check(connection.request("resources/subscribe", json!({ "uri": uri })).await)?;
            None
        };
        let connection = Arc::downgrade(connection);
        let added =
            Arc::new(Subscription { uri: uri.into(), all: self.clone(), connection, listening });
        all.insert(uri.into(), Arc::downgrade(&added));
        Ok(added)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (uri, all) = (std::mem::take(&mut self.uri), self.all.clone());
        let connection = self.connection.upgrade().filter(|_| self.listening.is_none());
        // The lock is held throughout, so that this cannot undo a newer subscription.
        let unsubscribe = async move {
            let mut all = all.0.lock().await;
            if all.get(&uri).is_some_and(|newest| newest.strong_count() == 0) {
                all.remove(&uri);
                if let Some(connection) = connection {
                    connection
                        .request("resources/unsubscribe", json!({ "uri": uri }))
                        .map(drop)
                        .await;
                }
            }
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(unsubscribe);
        }
    }
}
