//! What an agent sends is checked before the caller sees it.

use countersign_protocol::{
    Error, ErrorKind, Reply, Role, SendMessageResponse, StreamResponse, Task,
};
use countersign_trust::{Inspection, Refused};

use crate::builder::Options;
use crate::{ClientError, Result};

/// The checks on one call's replies.
pub(crate) struct Checks {
    max_parts: usize,
    inspection: Inspection,
}

impl Checks {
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
                self.count(message.parts.len())?;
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
                self.count(update.artifact.parts.len())?;
                let (append, last) = (update.append, update.last_chunk);
                return self
                    .inspection
                    .chunk(&update.artifact, append, last)
                    .await
                    .map_err(refused);
            }
            StreamResponse::Message(message) => Some(message),
            _ => event.status().and_then(|it| it.message.as_ref()),
        };
        if let Some(message) = message {
            self.count(message.parts.len())?;
            self.inspection.message(message).await.map_err(refused)?;
        }
        if event.status().is_some_and(|it| it.state.is_settled()) {
            self.inspection.finish().await.map_err(refused)?;
        }
        Ok(())
    }

    /// A task's artifacts are sums of chunks, so only the size limit bounds their parts.
    async fn task(&mut self, task: &Task) -> Result<()> {
        for artifact in &task.artifacts {
            self.inspection.chunk(artifact, false, true).await.map_err(refused)?;
        }
        let said = task.history.iter().filter(|it| it.role != Role::User);
        for message in said.chain(&task.status.message).collect::<Vec<_>>() {
            self.inspection.message(message).await.map_err(refused)?;
        }
        Ok(())
    }

    fn count(&self, parts: usize) -> Result<(), Error> {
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
