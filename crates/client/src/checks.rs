//! Checking what an agent sends before the caller sees it.

use countersign_protocol::{
    Error, ErrorKind, Reply, Role, SendMessageResponse, StreamResponse, Task,
};
use countersign_trust::{Inspection, Refused};

use crate::error::{ClientError, Result};
use crate::options::Options;

/// Checks one call's replies against the limit on parts and the artifact policy.
pub(crate) struct ReplyChecker {
    max_parts: usize,
    inspection: Inspection,
}

impl ReplyChecker {
    pub fn new(options: &Options) -> Self {
        Self {
            max_parts: options.limits.max_parts,
            inspection: Inspection::new(options.artifacts.clone()),
        }
    }

    pub async fn reply(&mut self, reply: &Reply) -> Result<()> {
        match reply {
            Reply::Event(event) => return self.event(event).await,
            Reply::Sent(SendMessageResponse::Message(message)) => {
                self.check_part_count(message.parts.len())?;
                self.inspection.message(message).await.map_err(refused)?;
            }
            Reply::Sent(SendMessageResponse::Task(task)) | Reply::Task(task) => {
                self.task(task).await?
            }
            Reply::Tasks(page) => {
                for task in &page.tasks {
                    self.task(task).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub async fn event(&mut self, event: &StreamResponse) -> Result<()> {
        let message = match event {
            StreamResponse::Task(task) => return self.task(task).await,
            StreamResponse::ArtifactUpdate(update) => {
                self.check_part_count(update.artifact.parts.len())?;
                let checked =
                    self.inspection.chunk(&update.artifact, update.append, update.last_chunk);
                return checked.await.map_err(refused);
            }
            StreamResponse::Message(message) => Some(message),
            _ => event.status().and_then(|status| status.message.as_ref()),
        };
        if let Some(message) = message {
            self.check_part_count(message.parts.len())?;
            self.inspection.message(message).await.map_err(refused)?;
        }
        if event.status().is_some_and(|status| status.state.is_settled()) {
            self.inspection.finish().await.map_err(refused)?;
        }
        Ok(())
    }

    /// Checks a whole task. The limit on parts does not apply, because an artifact here holds the
    /// parts of all its chunks. Only the size limit bounds them.
    async fn task(&mut self, task: &Task) -> Result<()> {
        for artifact in &task.artifacts {
            self.inspection.chunk(artifact, false, true).await.map_err(refused)?;
        }
        let from_agent = task.history.iter().filter(|message| message.role != Role::User);
        for message in from_agent.chain(&task.status.message).collect::<Vec<_>>() {
            self.inspection.message(message).await.map_err(refused)?;
        }
        Ok(())
    }

    fn check_part_count(&self, parts: usize) -> Result<(), Error> {
        if parts <= self.max_parts {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::TooLarge,
            format!("the agent sent {parts} parts at once, and the limit is {}", self.max_parts),
        ))
    }
}

fn refused(why: Refused) -> ClientError {
    ClientError::ArtifactRefused(why.to_string())
}
