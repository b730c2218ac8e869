//! One attempt at one turn: the handler, beside the loop that commits what it reports.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, Timestamp};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::send::{Accepted, Turnstile};
use super::{Engine, RETRY};
use crate::store::{RecordWrite, StoreError, Write};
use crate::transition::{self, Report};
use crate::turn::Answer;
use crate::{Entry, Head, Outcome, Received, Turn, TurnError, reason};

/// How long a new task stays in memory, so that a quick turn's start and end share one commit.
const FIRST_COMMIT: Duration = Duration::from_millis(20);
/// How long a stopped handler has to clean up.
const CLEAN_UP: Duration = Duration::from_secs(5);
/// How many reports may wait for a commit before the handler has to.
const QUEUE: usize = 256;

pub(crate) struct Request {
    pub report: Report,
    pub records: Vec<RecordWrite>,
    pub answer: Option<oneshot::Sender<Answer>>,
}

impl Request {
    pub fn new(report: Report) -> Self {
        Self { report, records: Vec::new(), answer: None }
    }

    fn finish(mut outcome: Outcome) -> Self {
        let records = std::mem::take(&mut outcome.records);
        Self { records, ..Self::new(Report::Finish(Box::new(outcome))) }
    }
}

/// Whoever sent a task's first message, and waits for its first commit.
pub(super) struct Sender {
    pub waiting: oneshot::Sender<Result<Accepted, Error>>,
    pub _turnstile: Option<Turnstile>,
}

/// Runs the turn that a commit has just begun.
pub(super) fn start(engine: &Arc<Engine>, head: Head) {
    spawn(engine, Write { head, ..Write::default() }, None);
}

/// Runs the first turn of a task that is not on disk yet.
pub(super) fn start_first(engine: &Arc<Engine>, opening: Write, sender: Sender) {
    spawn(engine, opening, Some(sender));
}

fn spawn(engine: &Arc<Engine>, base: Write, sender: Option<Sender>) {
    let span =
        tracing::info_span!("turn", task = base.head.id, correlation = ?base.head.correlation_id());
    let attempt = Attempt { engine: engine.clone(), epoch: base.head.epoch, base, sender };
    engine.spawn(engine.turns.track_future(attempt.run()).instrument(span));
}

struct Attempt {
    engine: Arc<Engine>,
    epoch: u64,
    /// The last head that we know, with whatever has not been committed yet.
    base: Write,
    sender: Option<Sender>,
}

impl Attempt {
    async fn run(self) {
        let unsealed = self.message().await.unsealed(self.engine.key());
        let unreadable = unsealed.as_ref().err().cloned();
        let (requests, inbox) = mpsc::channel(QUEUE);
        let stopped = CancellationToken::new();
        let turn = Turn::new(
            self.engine.clone(),
            self.base.head.clone(),
            unsealed.unwrap_or_default(),
            requests.clone(),
            stopped.clone(),
        );
        let (handler, saved) = (self.engine.agent.handler.clone(), self.base.head.saved.clone());
        let handle = async {
            let run = async {
                unreadable.map_or(Ok(()), Err)?;
                handler(turn.clone()).await
            };
            let result = AssertUnwindSafe(run).catch_unwind().await;
            let outcome = match result {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) if stopped.is_cancelled() => return,
                Ok(Err(error)) => outcome_of(&*error, saved),
                Err(_) => Outcome::broken(&"it panicked"),
            };
            let outcome = match turn.inspect(&outcome).await {
                Ok(()) => outcome,
                Err(why) => Outcome::withheld(&why.to_string()),
            };
            let _ = requests.send(Request::finish(outcome)).await;
        };
        let handle = async {
            tokio::select! {
                biased;
                () = handle => {}
                () = stopped.cancelled().then(|()| sleep(CLEAN_UP)) => {}
            }
        };
        let commit = async {
            self.commit_reports(inbox).await;
            stopped.cancel();
        };
        tokio::join!(biased; handle, commit);
    }

    /// The message that the turn answers.
    async fn message(&self) -> Received {
        let Head { id, message_seq: seq, .. } = &self.base.head;
        let mut entry = self.base.entries.first().cloned();
        loop {
            if let Some(Entry::Status { received: Some(received), .. }) = entry {
                return *received;
            }
            match self.engine.store.log(id, seq - 1, *seq, usize::MAX).await {
                Ok(mut entries) if !entries.is_empty() => entry = entries.pop(),
                failed => {
                    pause_after(
                        &failed.err().unwrap_or(StoreError::Failed("the log is cut short".into())),
                    )
                    .await
                }
            }
        }
    }

    async fn commit_reports(mut self, mut inbox: mpsc::Receiver<Request>) {
        let mut batch = Vec::new();
        if self.sender.is_some() {
            let _ = timeout(FIRST_COMMIT, inbox.recv_many(&mut batch, QUEUE)).await;
            self.commit(&mut batch).await;
            if !self.is_current() {
                return;
            }
        }
        let mut watch = self.engine.hub.watch(&self.base.head.id);
        self.reload().await;
        while self.is_current() {
            tokio::select! {
                _ = inbox.recv_many(&mut batch, QUEUE) => self.commit(&mut batch).await,
                version = watch.changed() => if version > self.base.head.version { self.reload().await },
            }
        }
    }

    fn is_current(&self) -> bool {
        self.base.head.is_run_by(self.epoch)
    }

    async fn reload(&mut self) {
        loop {
            match self.engine.store.head(&self.base.head.id).await {
                Ok(head) => {
                    return self.base =
                        Write { head: head.unwrap_or_default(), ..Write::default() };
                }
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Commits the batch as one write, and only then answers its requests.
    async fn commit(&mut self, batch: &mut Vec<Request>) {
        loop {
            let (mut draft, answers) = self.draft(batch);
            let unchanged =
                self.sender.is_none() && draft.head == self.base.head && draft.records.is_empty();
            let committed = if unchanged { Ok(()) } else { self.engine.commit(&mut draft).await };
            match committed {
                Ok(()) => {
                    for (request, answer) in batch.drain(..).zip(answers) {
                        if let Some((waiting, answer)) = request.answer.zip(answer) {
                            let _ = waiting.send(answer);
                        }
                    }
                    self.base = Write { head: draft.head.clone(), ..Write::default() };
                    return self.tell_sender(Ok(Accepted::opened(draft)));
                }
                Err(StoreError::HeadChanged) if self.sender.is_none() => self.reload().await,
                Err(StoreError::RecordChanged) => {
                    for request in batch.extract_if(.., |it| {
                        it.records.iter().any(|record| record.expected.is_some())
                    }) {
                        request.answer.map(|waiting| waiting.send(Answer::RecordChanged));
                    }
                }
                Err(error @ StoreError::Unstorable(_))
                    if batch.iter().any(|it| !is_engine_failure(it)) =>
                {
                    *batch = vec![Request::finish(Outcome::broken(&error))];
                }
                // Nobody has seen the task, so its sender can be refused and nothing is lost.
                Err(error) if self.sender.is_some() => {
                    self.base = Write::default();
                    return self.tell_sender(Err(error.into()));
                }
                Err(error) => pause_after(&error).await,
            }
        }
    }

    fn draft(&self, batch: &[Request]) -> (Write, Vec<Option<Answer>>) {
        let (mut draft, now) = (self.base.clone(), Timestamp::now());
        let answers = batch.iter().map(|request| {
            let answer = transition::report(&mut draft, self.epoch, &request.report, now);
            if matches!(answer, Some(Answer::Committed)) {
                draft.records.extend_from_slice(&request.records);
            }
            answer
        });
        let answers = answers.collect();
        if self.sender.is_some() && batch.len() == 1 && draft.head.replied {
            draft.head.hidden = true;
            draft.head.webhooks.clear();
            draft.webhooks.clear();
        }
        (draft, answers)
    }

    fn tell_sender(&mut self, accepted: Result<Accepted, Error>) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.waiting.send(accepted);
        }
    }
}

fn is_engine_failure(request: &Request) -> bool {
    matches!(&request.report, Report::Finish(outcome) if outcome.reason.as_deref() == Some(reason::AGENT_ERROR))
}

async fn pause_after(error: &StoreError) {
    tracing::error!(%error, "the store failed; the turn will try again");
    sleep(RETRY).await;
}

fn outcome_of(error: &(dyn std::error::Error + 'static), saved: Value) -> Outcome {
    match error.downcast_ref() {
        Some(TurnError::InvalidInput(problem)) => {
            Outcome::need_input(format!("The input could not be read: {problem}"), saved)
                .with_reason(reason::INVALID_INPUT)
        }
        Some(TurnError::OutcomeUnknown(name)) => {
            let text = format!(
                "The agent started {name:?} and was cut off, so it may or may not have happened. It was not run again."
            );
            Outcome::fail(text).with_reason(reason::OUTCOME_UNKNOWN)
        }
        Some(TurnError::ArtifactRefused(why)) => Outcome::withheld(why),
        _ => Outcome::broken(&error),
    }
}
