//! Commits what one attempt reports, and answers only once that is on disk.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::right_of_way::Streak;
use super::send::{Accepted, Turnstile};
use super::{Engine, HandOver, pause_after};
use crate::store::{Lease, RecordWrite, StoreError, Write};
use crate::transition::{self, Answer, Report};
use crate::{CheckTime, Head, Observation, Outcome, reason};

/// How long a new task stays in memory, so that a quick turn's start and end share one commit.
const FIRST_COMMIT: Duration = Duration::from_millis(20);
/// How many reports may wait for a commit before the handler has to.
pub(super) const QUEUE: usize = 256;

pub(crate) struct Request {
    /// Unset where the attempt gives up. Boxed, since a channel sets room aside for 32 of these.
    pub report: Option<Box<Report>>,
    pub records: Vec<RecordWrite>,
    pub answer: Option<oneshot::Sender<Answer>>,
}

impl Request {
    pub fn new(report: Report) -> Self {
        Self { report: Some(Box::new(report)), ..Self::give_up() }
    }

    pub fn give_up() -> Self {
        Self { report: None, records: Vec::new(), answer: None }
    }

    pub(super) fn finish(mut outcome: Outcome) -> Self {
        let records = std::mem::take(&mut outcome.records);
        Self { records, ..Self::new(Report::Finish(Box::new(outcome))) }
    }

    fn is_intent(&self) -> bool {
        matches!(self.report.as_deref(), Some(Report::Intent { .. }))
    }

    fn is_engine_failure(&self) -> bool {
        matches!(self.report.as_deref(), Some(Report::Finish(outcome)) if outcome.reason.as_deref() == Some(reason::AGENT_ERROR))
    }
}

/// Whoever sent a task's first message, and waits for its first commit.
pub(super) struct Sender {
    pub waiting: oneshot::Sender<Result<Box<Accepted>, StoreError>>,
    pub _turnstile: Option<Turnstile>,
}

pub(super) struct Scribe {
    pub engine: Arc<Engine>,
    /// The last head that we know, with whatever has not been committed yet.
    pub base: Box<Write>,
    epoch: u64,
    /// The term of the replica's lease in which the attempt began.
    term: u64,
    sender: Option<Sender>,
}

impl Scribe {
    pub fn new(engine: Arc<Engine>, base: Box<Write>, sender: Option<Sender>) -> Self {
        Self {
            epoch: base.head.epoch,
            term: engine.store.replica().map_or(0, |it| it.term()),
            engine,
            base,
            sender,
        }
    }

    /// Returns once the turn is no longer this attempt's.
    pub async fn commit_reports(
        &mut self,
        mut inbox: mpsc::Receiver<Request>,
    ) -> Result<(), HandOver> {
        let mut batch = Vec::new();
        if self.sender.is_some() {
            let _ = timeout(FIRST_COMMIT, inbox.recv_many(&mut batch, QUEUE)).await;
            self.commit(&mut batch).await?;
            if !self.is_current() {
                return Ok(());
            }
        }
        let mut watch = self.engine.hub.watch(&self.base.head.id);
        let mut streak = Streak::new();
        self.reload().await;
        while self.is_current() {
            tokio::select! {
                _ = inbox.recv_many(&mut batch, QUEUE) => {
                    streak.give_way(&self.engine, &self.base.head, &mut watch).await;
                    self.commit(&mut batch).await?
                }
                version = watch.changed() => if version > self.base.head.version { self.reload().await },
            }
        }
        Ok(())
    }

    fn is_current(&self) -> bool {
        self.base.head.is_run_by(self.epoch)
    }

    async fn reload(&mut self) {
        loop {
            match self.engine.store.head(&self.base.head.id).await {
                Ok(head) => {
                    return *self.base =
                        Write { head: head.unwrap_or_default(), ..Write::default() };
                }
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Commits the batch as one write, and only then answers its requests.
    async fn commit(&mut self, batch: &mut Vec<Request>) -> Result<(), HandOver> {
        let began = CheckTime::now();
        loop {
            let intent_since = batch.iter().any(Request::is_intent).then_some(began);
            if self.is_too_late(intent_since) || batch.iter().any(|it| it.report.is_none()) {
                return self.give_up(StoreError::Unavailable("the turn could not begin".into()));
            }
            let (mut draft, answers) = self.draft(batch);
            let unchanged =
                self.sender.is_none() && draft.head == self.base.head && draft.records.is_empty();
            let committed =
                if unchanged { Ok(()) } else { self.land(&mut draft, intent_since).await };
            match committed {
                Ok(()) => {
                    for (request, answer) in batch.drain(..).zip(answers) {
                        if let Some((waiting, answer)) = request.answer.zip(answer) {
                            let _ = waiting.send(answer);
                        }
                    }
                    let head = if draft.head.is_run_by(self.epoch) {
                        draft.head.clone()
                    } else {
                        Head::default()
                    };
                    *self.base = Write { head, ..Write::default() };
                    self.tell_sender(Ok(Box::new(Accepted::opened(*draft))));
                    return Ok(());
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
                    if batch.iter().any(|it| !it.is_engine_failure()) =>
                {
                    *batch = vec![Request::finish(Outcome::broken(&error))];
                }
                // Nobody has seen a new task, so its sender can be refused. And what a handler checked
                // before its replica fell silent is too old to act on.
                Err(error) if self.sender.is_some() || error == StoreError::LeaseLapsed => {
                    return self.give_up(error);
                }
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// An effect that begins while the server stops could be cut off.
    fn is_too_late(&self, intent_since: Option<CheckTime>) -> bool {
        intent_since.is_some_and(|since| since.is_stale() || self.engine.is_draining())
    }

    /// Writes a draft, however often its answer is lost. Sending the very same write again is safe,
    /// since only one of the two can find the head's version; a refusal may then be of the second.
    ///
    /// An intent in doubt is never left so: its handler alone knows that the effect has not begun,
    /// and can withdraw the intent only once it hears that it landed.
    async fn land(
        &mut self,
        draft: &mut Write,
        intent_since: Option<CheckTime>,
    ) -> Result<(), StoreError> {
        let has_intent = intent_since.is_some();
        self.engine.prepare(draft)?;
        draft.head.run.iter_mut().for_each(|run| run.reported = draft.head.version);
        if has_intent {
            draft.lease = Lease::Unbroken(self.term);
        }
        let (mut is_in_doubt, mut is_refused) = (false, false);
        loop {
            let sent = if is_in_doubt && (is_refused || self.is_too_late(intent_since)) {
                self.shut_out_lost_write().await.and(Err(StoreError::LeaseLapsed))
            } else {
                self.engine.commit(draft).await
            };
            let mut error = match sent {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            if is_in_doubt && !error.is_outage() {
                match self.has_landed(draft).await {
                    Ok(true) => {
                        self.engine.observe(Observation::Audited(&draft.audit));
                        return Ok(());
                    }
                    Ok(false) => {}
                    Err(unread) => error = unread,
                }
            }
            let is_awaited = self.sender.is_some();
            match error {
                // The sender of a new task gets one more try, and is then told to send it again.
                _ if is_awaited && error.is_outage() && !is_in_doubt => {}
                _ if is_awaited && error.is_outage() && has_intent => {
                    self.tell_sender(Err(error.clone()));
                    is_refused = true;
                }
                _ if is_awaited => return Err(error),
                StoreError::LeaseLapsed if !has_intent => pause_after(&error).await,
                _ if error.is_outage() => pause_after(&error).await,
                _ => return Err(error),
            }
            is_in_doubt |= error.is_outage();
        }
    }

    /// Takes the task's next version with an empty write, so that a write which is still on its way
    /// to the database cannot land after we have found that it did not.
    async fn shut_out_lost_write(&self) -> Result<(), StoreError> {
        if self.base.head.version == 0 {
            return Ok(());
        }
        let mut empty = Write { head: self.base.head.clone(), ..Write::default() };
        empty.head.version += 1;
        self.engine.commit(&empty).await
    }

    /// False too if another attempt has taken over since, so that this one then does nothing.
    async fn has_landed(&self, draft: &Write) -> Result<bool, StoreError> {
        let is_ours = |head: &Head| {
            head.is_run_by(self.epoch)
                && head.run.as_ref().is_some_and(|run| run.reported == draft.head.version)
        };
        Ok(self
            .engine
            .store
            .head(&draft.head.id)
            .await?
            .is_some_and(|head| is_ours(&head) || head == draft.head))
    }

    fn draft(&self, batch: &[Request]) -> (Box<Write>, Vec<Option<Answer>>) {
        let (mut draft, now) = (self.base.clone(), Timestamp::now());
        let answers = batch.iter().map(|request| {
            let answer = transition::report(&mut draft, self.epoch, request.report.as_ref()?, now);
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

    fn give_up(&mut self, why: StoreError) -> Result<(), HandOver> {
        self.tell_sender(Err(why));
        Err(HandOver)
    }

    fn tell_sender(&mut self, accepted: Result<Box<Accepted>, StoreError>) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.waiting.send(accepted);
        }
    }
}
