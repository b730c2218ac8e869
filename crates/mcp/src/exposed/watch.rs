//! Subscriptions to resources, and the stream that tells a client what has changed.
//!
//! A client with a session subscribes in requests of their own, and listens on a `GET`. A stateless
//! one does both in a `subscriptions/listen`. The server is subscribed to a resource only while
//! some stream wants it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use countersign_backend::RpcError;
use countersign_backend::mcp::{Change, Subscription, wire};
use countersign_gate::proxy::{Answer, Document, ExposedServer};
use countersign_server::ServiceAccess;
use countersign_trust::Caller;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::result;
use crate::context::Context;
use crate::reply::{Failure, Outcome};
use crate::session::Preferences;

/// How often a stream checks its credential, and looks for what no event has told it: a server that
/// has restarted, a reloaded policy, or a subscription made on another replica.
const TICK: Duration = Duration::from_secs(5);
const MAX_SUBSCRIPTIONS: usize = 256;
/// A session's record holds each URI.
const MAX_URI_BYTES: usize = 4096;
const LISTS: [&str; 3] = ["tools", "resources", "prompts"];

fn too_many() -> Failure {
    RpcError::invalid_params(format!("a client can watch at most {MAX_SUBSCRIPTIONS} resources"))
        .into()
}

pub(super) async fn subscribe(context: &Context, server: &ExposedServer) -> Outcome {
    let (uri, session) = (context.request.text("uri")?, context.session(server.name()));
    if uri.len() > MAX_URI_BYTES {
        let problem =
            format!("the URI of a watched resource can have {MAX_URI_BYTES} bytes at most");
        return Err(RpcError::invalid_params(problem).into());
    }
    let subscription = match server.subscribe(&context.caller, uri).await {
        Ok(subscription) => subscription.ok_or_else(result::no_resource)?,
        Err(Answer::Result(_)) => return Err(result::no_resource().into()),
        Err(refusal) => return result::of_document(refusal),
    };
    let add = |set: &mut Preferences| {
        set.resources.insert(uri.into());
        set.resources.len() <= MAX_SUBSCRIPTIONS
    };
    if !session.change(add).await? {
        return Err(too_many());
    }
    let _ = context.shared.changed_sessions.send(session.key);
    // It is held until the session's stream has taken it over. A stream on another replica
    // subscribes for itself at its next tick.
    context.engine().spawn(async move {
        sleep(TICK / 5).await;
        drop(subscription);
    });
    Ok(json!({}))
}

pub(super) async fn unsubscribe(context: &Context, server: &ExposedServer) -> Outcome {
    let (uri, session) = (context.request.text("uri")?, context.session(server.name()));
    session.change(|set| set.resources.remove(uri)).await?;
    let _ = context.shared.changed_sessions.send(session.key);
    Ok(json!({}))
}

/// Serves a session's `GET` or a `subscriptions/listen`, until the gate stops or the caller's
/// credential no longer holds.
pub(crate) async fn stream_changes(context: &Context, server: &ExposedServer) -> Outcome {
    let Context { shared, request, outlet, .. } = context;
    if outlet.is_none() {
        let problem = format!("this needs the header Accept: {}", wire::EVENT_STREAM);
        return Err(RpcError::new(RpcError::INVALID_REQUEST, problem).into());
    }
    // Streams are few, so a caller to whom none could ever tell anything does not get to hold one.
    if !server.is_open_to(&context.caller) {
        let problem = "the caller has the scope of nothing on this server";
        return Err(RpcError::new(RpcError::INVALID_REQUEST, problem).into());
    }
    let full = |_| RpcError::internal("the gate has too many open streams");
    let _permit = shared.streams.try_acquire().map_err(full)?;
    let (mut changes, mut sessions) = (server.changes(), shared.changed_sessions.subscribe());
    let session_key = context.session(server.name()).key;
    let mut stream = Stream::open(context, server).await?;
    let mut ticks = interval_at(Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            () = context.engine().draining() => break,
            _ = ticks.tick() => {
                let admitted = ServiceAccess(&shared.handle).readmit_confined(&context.http).await;
                let Ok(caller) = admitted else { break };
                stream.caller = caller;
                stream.subscribe().await?;
                stream.pass_on(Change::List("tools")).await;
            }
            changed = sessions.recv() => {
                if changed.ok().is_none_or(|key| key == session_key) {
                    stream.subscribe().await?;
                }
            }
            change = changes.recv() => match change {
                Ok(change) => stream.pass_on(change).await,
                Err(RecvError::Lagged(_)) => stream.pass_on_everything().await,
                Err(RecvError::Closed) => break,
            },
        }
    }
    let ended = json!({ "_meta": { wire::SUBSCRIPTION: request.id } });
    request.is_stateless.then_some(ended).ok_or(Failure::NoAnswer)
}

struct Stream<'a> {
    context: &'a Context,
    server: &'a ExposedServer,
    /// With the rights that it had at the last tick.
    caller: Caller,
    tools_version: (u64, String),
    /// By URI. It is unset while the server cannot be asked, or the caller may not see it.
    resources: HashMap<String, Option<Arc<Subscription>>>,
}

impl<'a> Stream<'a> {
    async fn open(context: &'a Context, server: &'a ExposedServer) -> Result<Self, Failure> {
        let (caller, tools_version) = (context.caller.clone(), server.known_tools_version());
        let mut stream = Self { context, server, caller, tools_version, resources: HashMap::new() };
        stream.subscribe().await?;
        if !context.request.is_stateless {
            context.say(String::new()).await;
            return Ok(stream);
        }
        let wanted = LISTS.into_iter().filter(|list| stream.wants(list));
        let mut agreed: Value = wanted.map(|list| (format!("{list}ListChanged"), true)).collect();
        stream.resources.retain(|_, subscription| subscription.is_some());
        if !stream.resources.is_empty() {
            agreed["resourceSubscriptions"] =
                BTreeSet::from_iter(stream.resources.keys()).into_iter().cloned().collect();
        }
        stream.send(wire::ACKNOWLEDGED, json!({ "notifications": agreed })).await;
        Ok(stream)
    }

    fn wants(&self, list: &str) -> bool {
        let request = &self.context.request;
        !request.is_stateless
            || request.params["notifications"][format!("{list}ListChanged")] == true
    }

    /// Brings the server's subscriptions in line with the client's.
    async fn subscribe(&mut self) -> Result<(), Failure> {
        let request = &self.context.request;
        let wanted: BTreeSet<String> = if request.is_stateless {
            let uris = request.params["notifications"]["resourceSubscriptions"].as_array();
            uris.into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
        } else {
            match self.context.session(self.server.name()).preferences().await {
                Ok(preferences) => preferences.resources,
                // The store is down. What the client had asked for still holds.
                Err(_) => self.resources.keys().cloned().collect(),
            }
        };
        if wanted.len() > MAX_SUBSCRIPTIONS {
            return Err(too_many());
        }
        self.resources.retain(|uri, _| wanted.contains(uri));
        for uri in wanted {
            let held = self.resources.entry(uri.clone()).or_default();
            if !held.as_ref().is_some_and(|held| held.is_alive()) {
                *held = self.server.subscribe(&self.caller, &uri).await.ok().flatten();
            }
        }
        Ok(())
    }

    async fn pass_on(&mut self, change: Change) {
        let Self { server, caller, .. } = &*self;
        let list = match change {
            // An update may be of a part of the resource that was subscribed to.
            Change::Resource(uri) => {
                let is_part = |rest: &str| rest.is_empty() || rest.starts_with(['/', '#', '?']);
                let covers = |watched: &String| {
                    uri.strip_prefix(watched.trim_end_matches('/')).is_some_and(is_part)
                };
                if self.resources.keys().any(covers)
                    && let Some(uri) = server.shown_uri(caller, &uri)
                {
                    self.send("notifications/resources/updated", json!({ "uri": uri })).await;
                }
                return;
            }
            Change::List(list) => list,
        };
        let is_news = match list {
            _ if !self.wants(list) => false,
            "resources" => server.may_see(caller, Document::Resource, None),
            "prompts" => server.may_see(caller, Document::Prompt, None),
            _ if !server.is_open_to(caller) => false,
            _ => {
                let version = server.tools_version().await;
                std::mem::replace(&mut self.tools_version, version.clone()) != version
            }
        };
        if is_news {
            self.send(&format!("notifications/{list}/list_changed"), json!({})).await;
        }
    }

    /// After this stream has fallen behind, anything may have changed.
    async fn pass_on_everything(&mut self) {
        let resources: Vec<_> = self.resources.keys().cloned().map(Change::Resource).collect();
        for change in LISTS.map(Change::List).into_iter().chain(resources) {
            self.pass_on(change).await;
        }
    }

    async fn send(&self, method: &str, mut params: Value) {
        let request = &self.context.request;
        if request.is_stateless {
            params["_meta"] = json!({ wire::SUBSCRIPTION: request.id });
        }
        self.context.say(wire::notification(method, &params)).await;
    }
}
