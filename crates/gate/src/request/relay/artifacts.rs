//! Publishing a fronted agent's artifacts as the task's own.
//!
//! They come as chunks while the agent's stream lasts, and as snapshots after that. Either way, the
//! task's readers get each piece once.

use std::collections::{BTreeMap, BTreeSet};

use countersign_engine::gate_api::{Turn, TurnError, publish};
use countersign_protocol::{Artifact, StreamResponse, Task, TaskArtifactUpdateEvent, json};
use countersign_trust::{Inspection, digest};

use super::screen::Screen;
use crate::model::artifacts::{NO_RESULT_TYPE, PLAN};
use crate::request::end::marker;
use crate::request::result::{RESULT_WITHHELD, withheld};

/// All of a task's artifacts must fit in one response.
const MAX_BYTES: usize = 8 << 20;
/// Every version of an artifact stays in the log. Past this much, only the last one is published.
const MAX_LOGGED_BYTES: usize = 2 * MAX_BYTES;
/// Appending compares each with all the earlier ones.
const MAX_EXTENSIONS: usize = 32;
/// Each artifact's id and digest are in the task's head.
const MAX_ARTIFACTS: usize = 256;
const MAX_ID_BYTES: usize = 256;

pub(super) struct Artifacts<'a> {
    turn: &'a Turn,
    screen: &'a Screen,
    inspection: Inspection,
    /// Holds them as the task's readers have them, or will once this is finished.
    published: Task,
    /// The size of each as JSON, by id.
    sizes: BTreeMap<String, usize>,
    /// The ids of those that this attempt has published to, and of those that it has appended to.
    touched: BTreeSet<String>,
    appended: BTreeSet<String>,
    /// The ids of those whose last chunk has not been marked as such.
    unfinished: BTreeSet<String>,
    logged_bytes: usize,
    /// The ids of those whose latest changes are kept back by [`MAX_LOGGED_BYTES`].
    deferred: BTreeSet<String>,
    /// Why the latest one that was withheld was.
    why_withheld: Option<String>,
}

impl<'a> Artifacts<'a> {
    /// `published` is the task as it stood when this attempt began.
    pub fn new(
        turn: &'a Turn,
        screen: &'a Screen,
        inspection: Inspection,
        mut published: Task,
    ) -> Self {
        published.history.clear();
        published.artifacts.retain(|artifact| artifact.artifact_id != PLAN);
        let size = |artifact: &Artifact| (artifact.artifact_id.clone(), size_of(artifact));
        let was_withheld = published.artifacts.iter().any(is_marker);
        Self {
            turn,
            screen,
            inspection,
            sizes: published.artifacts.iter().map(size).collect(),
            published,
            touched: BTreeSet::new(),
            appended: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            logged_bytes: 0,
            deferred: BTreeSet::new(),
            why_withheld: was_withheld.then(|| "has an artifact that failed a check".into()),
        }
    }

    pub async fn chunk(&mut self, update: TaskArtifactUpdateEvent) -> Result<(), TurnError> {
        let id = self.screen.artifact_id(&update.artifact.artifact_id);
        let chunk = self.screen.artifact(update.artifact);
        self.publish(&id, chunk, update.append, update.last_chunk).await
    }

    /// Publishes what a snapshot has that the task has not. `is_whole` if no more will be added.
    pub async fn snapshot(&mut self, all: Vec<Artifact>, is_whole: bool) -> Result<(), TurnError> {
        for artifact in all {
            let id = self.screen.artifact_id(&artifact.artifact_id);
            let (mut artifact, mut append) = (self.screen.artifact(artifact), false);
            if let (Ok(artifact), Some(known)) = (&mut artifact, self.find(&id)) {
                if artifact.parts == known.parts {
                    continue;
                }
                append = artifact.parts.starts_with(&known.parts);
                artifact.parts.drain(..if append { known.parts.len() } else { 0 });
            }
            self.publish(&id, artifact, append, is_whole).await?;
        }
        Ok(())
    }

    /// Scans, as a whole, each artifact whose last chunk was never marked as such, and publishes
    /// what was kept back.
    pub async fn finish(&mut self) -> Result<(), TurnError> {
        if let Err(why) = self.inspection.finish().await {
            // The scanner does not say which of them it refuses.
            let is_in_pieces = |id: &&String| self.find(id).is_some_and(|one| one.parts.len() > 1);
            for id in Vec::from_iter(self.unfinished.iter().filter(is_in_pieces).cloned()) {
                self.withhold(&id, why.to_string()).await?;
            }
        }
        for whole in self.deferred.iter().filter_map(|id| self.find(id)) {
            self.turn.artifact(whole.clone()).await?;
        }
        Ok(())
    }

    /// Why a part of the agent's result is withheld, if any is.
    pub fn why_withheld(&self) -> Option<&str> {
        self.why_withheld.as_deref()
    }

    /// The text of those that this attempt has published to.
    pub fn text(&self) -> String {
        let all = self.published.artifacts.iter();
        let texts = all.filter(|one| self.touched.contains(&one.artifact_id)).map(Artifact::text);
        let text = texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n");
        // Joining chunks can put a secret together.
        self.screen.in_text.scrub_text(&text)
    }

    /// The digests that the commit hook cannot work out, since it sees one chunk at a time.
    pub fn digests_of_appended(&self) -> BTreeMap<String, String> {
        let digest = |id: &String| Some((id.clone(), digest::of(self.find(id)?)));
        self.appended.iter().filter_map(digest).collect()
    }

    fn find(&self, id: &str) -> Option<&Artifact> {
        self.published.artifacts.iter().find(|artifact| artifact.artifact_id == id)
    }

    /// `chunk` is an error if the screen has refused it.
    async fn publish(
        &mut self,
        id: &str,
        chunk: Result<Artifact, String>,
        append: bool,
        last: bool,
    ) -> Result<(), TurnError> {
        match self.find(id) {
            Some(known) if is_marker(known) => return Ok(()),
            None if self.sizes.len() >= MAX_ARTIFACTS || id.len() > MAX_ID_BYTES => {
                self.why_withheld = Some(format!(
                    "has more than {MAX_ARTIFACTS} artifacts, \
                     or one whose id is longer than {MAX_ID_BYTES} bytes"
                ));
                return Ok(());
            }
            _ => {}
        }
        let mut chunk = match chunk {
            Ok(chunk) => chunk,
            Err(why) => return self.withhold(id, why).await,
        };
        let earlier = self.find(id).filter(|_| append).map_or(0, |known| known.extensions.len());
        chunk.extensions.truncate(MAX_EXTENSIONS.saturating_sub(earlier));
        // The engine begins an artifact anew in each attempt, so that gets all of it so far.
        if append && !self.touched.contains(id) {
            self.remember(chunk.clone(), true);
            chunk = self.find(id).cloned().unwrap_or(chunk);
        }
        let append = append && self.touched.contains(id);
        let size = self.sizes.entry(id.into()).or_default();
        *size = size_of(&chunk) + if append { *size } else { 0 };
        if self.sizes.values().sum::<usize>() > MAX_BYTES {
            return self.withhold(id, format!("is larger than {MAX_BYTES} bytes in all")).await;
        }
        match self.inspection.chunk(&chunk, append, last).await {
            Ok(()) => self.commit(chunk, append, last).await,
            Err(why) => self.withhold(id, why.to_string()).await,
        }
    }

    /// Replaces an artifact with a note, and takes no more of it.
    async fn withhold(&mut self, id: &str, why: String) -> Result<(), TurnError> {
        tracing::warn!(why, "an artifact of the agent is withheld");
        let note = Artifact::new(id, [marker(RESULT_WITHHELD, "yes", &withheld(&why))]);
        self.why_withheld = Some(why);
        self.sizes.insert(id.into(), size_of(&note));
        self.commit(note, false, true).await
    }

    async fn commit(&mut self, chunk: Artifact, append: bool, last: bool) -> Result<(), TurnError> {
        let id = chunk.artifact_id.clone();
        self.touched.insert(id.clone());
        if append {
            self.appended.insert(id.clone());
        }
        match last {
            true => self.unfinished.remove(&id),
            false => self.unfinished.insert(id.clone()),
        };
        self.logged_bytes += size_of(&chunk);
        self.remember(chunk.clone(), append);
        if self.logged_bytes > MAX_LOGGED_BYTES {
            self.deferred.insert(id);
            return Ok(());
        }
        publish(self.turn, chunk, append, last).await
    }

    fn remember(&mut self, chunk: Artifact, append: bool) {
        let mut update = TaskArtifactUpdateEvent::default();
        (update.artifact, update.append) = (chunk, append);
        self.published.apply(StreamResponse::ArtifactUpdate(update));
    }
}

fn size_of(artifact: &Artifact) -> usize {
    json::to_string(artifact).len()
}

/// Whether it is the gate's note in place of an artifact. The screen lets no agent write its type.
fn is_marker(artifact: &Artifact) -> bool {
    artifact.parts.first().is_some_and(|part| part.media_type == NO_RESULT_TYPE)
}
