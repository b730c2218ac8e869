//! What of a fronted agent's words its callers may see.

use countersign_engine::gate_api::REPEATS_ARTIFACTS;
use countersign_protocol::{Artifact, Content, Message, Metadata, Part};

use crate::model::artifacts::{PLAN, RECEIPT};
use crate::redact::{HIDDEN, Secrets};

/// The members of a status message's metadata by which callers tell what the gate has decided.
const GATES_OWN_KEYS: [&str; 5] = ["reason", "ran", "planDigest", "duplicateOf", REPEATS_ARTIFACTS];
const GATES_OWN_TYPES: &str = "application/vnd.countersign.";
const RENAMED: &str = "agent-";

pub(super) struct Screen {
    /// The gate's secrets, and the agent's address.
    pub in_text: Secrets,
    /// The gate's secrets alone. A file cannot be redacted, and an address is no reason to lose it.
    pub in_files: Secrets,
}

/// Completes the sentence "it …", as the refusal of an artifact does.
type Withheld = String;

impl Screen {
    /// A question, a reply or a last word, with none of the agent's ids.
    pub fn message(&self, said: Message) -> Result<Message, Withheld> {
        let mut message = Message::default();
        message.parts = self.parts(said.parts)?;
        message.metadata = self.in_text.scrub_members(said.metadata);
        message.metadata.retain(|key, _| !GATES_OWN_KEYS.contains(&&**key));
        message.extensions = self.texts(&said.extensions);
        Ok(message)
    }

    /// Progress, less what shows the agent's inner work. `None` if nothing is left.
    ///
    /// Google's ADK reports each step of its run as progress: its model's thoughts, its tools'
    /// arguments and results, and the text of errors. It marks each of those in metadata.
    pub fn progress(&self, mut said: Message) -> Option<Message> {
        let is_inner = |metadata: &Metadata| {
            ["adk_type", "adk_error_code"].iter().any(|key| metadata.contains_key(*key))
        };
        said.parts.retain(|part| !is_inner(&part.metadata) && !is_thought(part));
        let is_shown = !said.parts.is_empty() && !is_inner(&said.metadata);
        self.message(is_shown.then_some(said)?).ok()
    }

    /// An artifact's id as callers see it. It is never that of one of the gate's own.
    pub fn artifact_id(&self, id: &str) -> String {
        let id = self.in_text.scrub_text(id);
        match id.trim_start_matches(RENAMED) {
            "" | PLAN | RECEIPT => format!("{RENAMED}{id}"),
            _ => id,
        }
    }

    pub fn artifact(&self, mut artifact: Artifact) -> Result<Artifact, Withheld> {
        artifact.artifact_id = self.artifact_id(&artifact.artifact_id);
        // Clients look an artifact up by its name as well as its id.
        if !artifact.name.is_empty() {
            artifact.name = self.artifact_id(&artifact.name);
        }
        artifact.description = self.in_text.scrub_text(&artifact.description);
        artifact.parts = self.parts(artifact.parts)?;
        artifact.metadata = self.in_text.scrub_members(artifact.metadata);
        artifact.extensions = self.texts(&artifact.extensions);
        Ok(artifact)
    }

    fn texts(&self, texts: &[String]) -> Vec<String> {
        texts.iter().map(|text| self.in_text.scrub_text(text)).collect()
    }

    /// The protocol wants at least one part, so none becomes an empty text.
    fn parts(&self, mut parts: Vec<Part>) -> Result<Vec<Part>, Withheld> {
        parts.retain(|part| !is_thought(part));
        let parts = if parts.is_empty() { vec![Part::text("")] } else { parts };
        parts.into_iter().map(|part| self.part(part)).collect()
    }

    fn part(&self, mut part: Part) -> Result<Part, Withheld> {
        let secrets = &self.in_text;
        part.content = match part.content {
            Content::Text(text) => Content::Text(secrets.scrub_text(&text)),
            Content::Data(data) => Content::Data(secrets.scrub(data)),
            Content::Url(url) if secrets.scrub_text(&url) != url => {
                return Ok(Part::text(format!("\n(A link to {HIDDEN} was left out.)\n")));
            }
            Content::Raw(bytes) if self.in_files.is_in(&bytes) => {
                return Err("has a file that holds a secret".into());
            }
            other => other,
        };
        part.metadata = secrets.scrub_members(part.metadata);
        part.filename = secrets.scrub_text(&part.filename);
        let is_gates_own = part.media_type.trim().to_lowercase().starts_with(GATES_OWN_TYPES);
        part.media_type =
            if is_gates_own { String::new() } else { secrets.scrub_text(&part.media_type) };
        Ok(part)
    }
}

/// ADK copies its model's last thoughts into its result too.
fn is_thought(part: &Part) -> bool {
    part.metadata.get("adk_thought").is_some_and(|is_thought| is_thought == true)
}
