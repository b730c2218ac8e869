//! What passes between a running call and its caller: progress, logs, questions and a cancel.
//!
//! A call has one *line*, which belongs to one caller. The backend is at one end. Any number of
//! that caller's requests *attend* the other: the first, and those that repeat it. Lines are in
//! memory, so a caller hears of a call only through the replica that makes it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use countersign_backend::{Listener, RpcError, Wants};
use countersign_gate::Switchboard;
use countersign_protocol::{Message, json, new_id};
use countersign_trust::Identity;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// The key, in a task's message, of what its MCP client takes.
pub(crate) const WANTS: &str = "countersign/takes";
/// How many notifications are kept for a slow client. Further ones are dropped.
const MAX_QUEUED: usize = 1024;
const MAX_OPEN_QUESTIONS: usize = 16;
/// How long a question waits for a client to put it to. A client that has left would otherwise make
/// the call time out, with its outcome unknown.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(10);

/// A caller's tenant and name, and an id among that caller's.
pub(crate) type Key = (String, String, String);

pub(crate) fn key(caller: &Identity, id: impl Into<String>) -> Key {
    (caller.tenant().into(), caller.name().into(), id.into())
}

#[derive(Clone, Default)]
pub(crate) struct Lines(Arc<Mutex<HashMap<Key, Weak<Line>>>>);

pub(crate) struct Line {
    key: Key,
    all: Lines,
    state: Mutex<LineState>,
    /// Asks the backend to stop the call.
    pub canceled: CancellationToken,
}

#[derive(Default)]
struct LineState {
    attendees: Vec<mpsc::Sender<News>>,
    /// By id: the line's id, `#`, and a part of its own.
    questions: HashMap<String, Question>,
}

struct Question {
    method: String,
    params: Value,
    is_delivered: bool,
    answer: oneshot::Sender<Result<Value, RpcError>>,
}

#[derive(Clone)]
pub(crate) enum News {
    Notification { method: String, params: Value },
    Question,
}

impl Lines {
    /// The caller's line with this id, which is made if there is none.
    pub fn open(&self, caller: &Identity, id: &str) -> Arc<Line> {
        let mut lines = self.0.lock();
        let entry = lines.entry(key(caller, id)).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let (state, canceled) = Default::default();
            let line = Arc::new(Line { key: key(caller, id), all: self.clone(), state, canceled });
            *entry = Arc::downgrade(&line);
            line
        })
    }

    pub fn find(&self, caller: &Identity, id: &str) -> Option<Arc<Line>> {
        self.0.lock().get(&key(caller, id))?.upgrade()
    }

    /// Answers one of the caller's own open questions. Any other id is ignored.
    pub fn answer(&self, caller: &Identity, question_id: &str, answer: Result<Value, RpcError>) {
        let line = question_id.rsplit_once('#').and_then(|(line, _)| self.find(caller, line));
        if let Some(question) =
            line.and_then(|line| line.state.lock().questions.remove(question_id))
        {
            let _ = question.answer.send(answer);
        }
    }

    /// The same for the `inputResponses` of a stateless request.
    pub fn answer_all(&self, caller: &Identity, responses: &Value) {
        for (question_id, response) in responses.as_object().into_iter().flatten() {
            self.answer(caller, question_id, Ok(response.clone()));
        }
    }
}

/// A task's line has the id of its message, which is known before the task is.
impl Switchboard for Lines {
    fn listener(&self, requester: &Identity, message: &Message) -> Option<Arc<dyn Listener>> {
        let wants = json::from_value(message.metadata.get(WANTS)?).ok()?;
        Some(self.open(requester, &message.message_id).listener(wants))
    }
}

impl Line {
    pub fn id(&self) -> &str {
        &self.key.2
    }

    /// The backend's end.
    pub fn listener(self: Arc<Self>, wants: Wants) -> Arc<dyn Listener> {
        Arc::new(BackendEnd { line: self, wants })
    }

    /// The news from now on, beginning with any questions that are open.
    pub fn attend(&self) -> mpsc::Receiver<News> {
        let (sender, news) = mpsc::channel(MAX_QUEUED);
        let mut state = self.state.lock();
        if !state.questions.is_empty() {
            let _ = sender.try_send(News::Question);
        }
        state.attendees.retain(|attendee| !attendee.is_closed());
        state.attendees.push(sender);
        news
    }

    pub fn is_attended(&self) -> bool {
        self.state.lock().attendees.iter().any(|attendee| !attendee.is_closed())
    }

    /// The open questions that a client takes, by id, as MCP's `inputRequests`. They count as
    /// delivered from now on.
    pub fn questions_for(&self, wants: Wants) -> Map<String, Value> {
        let mut state = self.state.lock();
        let taken =
            state.questions.iter_mut().filter(|(_, question)| wants.answers(&question.method));
        let deliver = |(id, question): (&String, &mut Question)| {
            question.is_delivered = true;
            (id.clone(), json!({ "method": question.method, "params": question.params }))
        };
        taken.map(deliver).collect()
    }

    fn tell(&self, news: &News) {
        for attendee in &self.state.lock().attendees {
            let _ = attendee.try_send(news.clone());
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut lines = self.all.0.lock();
        // A new line may have taken its place already.
        if lines.get(&self.key).is_some_and(|line| line.strong_count() == 0) {
            lines.remove(&self.key);
        }
    }
}

struct BackendEnd {
    line: Arc<Line>,
    wants: Wants,
}

/// Takes a question back once the backend no longer waits for its answer.
struct Asked<'a>(&'a Line, String);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.0.state.lock().questions.remove(&self.1);
    }
}

#[async_trait]
impl Listener for BackendEnd {
    fn wants(&self) -> Wants {
        self.wants
    }

    fn notify(&self, method: &str, params: Value) {
        self.line.tell(&News::Notification { method: method.into(), params });
    }

    async fn ask(&self, method: &str, params: Value) -> Result<Value, RpcError> {
        let (line, (answer, mut answered)) = (&*self.line, oneshot::channel());
        let asked = Asked(line, format!("{}#{}", line.id(), new_id()));
        {
            let questions = &mut line.state.lock().questions;
            if questions.len() >= MAX_OPEN_QUESTIONS {
                return Err(RpcError::internal("the caller has too many requests to answer"));
            }
            let question = Question { method: method.into(), params, is_delivered: false, answer };
            questions.insert(asked.1.clone(), question);
        }
        line.tell(&News::Question);
        let gone = || Err(RpcError::internal("the caller is not connected"));
        if let Ok(answer) = tokio::time::timeout(DELIVERY_PATIENCE, &mut answered).await {
            return answer.unwrap_or_else(|_| gone());
        }
        if line.state.lock().questions.get(&asked.1).is_some_and(|open| !open.is_delivered) {
            return gone();
        }
        answered.await.unwrap_or_else(|_| gone())
    }

    async fn canceled(&self) {
        self.line.canceled.cancelled().await;
    }
}
