//! The Agent Card: what an agent says of itself.

use std::collections::BTreeMap;

use crate::{Binding, Metadata, SecurityRequirement, SecurityScheme, Version};

/// Where an agent serves its card, below its base URL.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";
/// Where an agent serves its public keys, below its base URL.
pub const JWKS_PATH: &str = "/.well-known/jwks.json";
/// The extension by which a card promises that a repeated `messageId` does not repeat the work.
pub const DEDUPLICATION_URI: &str = "urn:countersign:extension:deduplication:v1";

message! {
    /// An agent's identity, endpoints, skills and security.
    #[derive(Debug)]
    pub struct AgentCard {
        /// The agent's name.
        name: String = "name" [required],
        /// What the agent is for.
        description: String = "description" [required],
        /// Where it can be reached, best first.
        supported_interfaces: Vec<AgentInterface> = "supportedInterfaces" [required],
        /// Who runs it.
        provider: Option<AgentProvider> = "provider",
        /// The agent's own version.
        version: String = "version" [required],
        /// Where its documentation is.
        documentation_url: Option<String> = "documentationUrl",
        /// The optional features that it has.
        capabilities: AgentCapabilities = "capabilities" [required],
        /// The ways to authenticate, by name.
        security_schemes: BTreeMap<String, SecurityScheme> = "securitySchemes",
        /// The alternatives of which a caller must meet one.
        security_requirements: Vec<SecurityRequirement> = "securityRequirements",
        /// The media types that it reads.
        default_input_modes: Vec<String> = "defaultInputModes" [required],
        /// The media types that it writes.
        default_output_modes: Vec<String> = "defaultOutputModes" [required],
        /// What it can do.
        skills: Vec<AgentSkill> = "skills" [required],
        /// Signatures over the rest of the card.
        signatures: Vec<AgentCardSignature> = "signatures",
        /// Where its icon is.
        icon_url: Option<String> = "iconUrl",
    }
}

impl AgentCard {
    /// The skill with this id.
    pub fn skill(&self, id: &str) -> Option<&AgentSkill> {
        self.skills.iter().find(|skill| skill.id == id)
    }
}

/// Whether a card declares the extension with this URI.
pub fn declares(card: &AgentCard, uri: &str) -> bool {
    card.capabilities.extensions.iter().any(|extension| extension.uri == uri)
}

message! {
    /// One endpoint of an agent.
    #[derive(Debug)]
    pub struct AgentInterface {
        /// A URL, or `host:port` for gRPC.
        url: String = "url" [required],
        /// `JSONRPC`, `HTTP+JSON`, `GRPC`, or a custom binding's URI.
        protocol_binding: String = "protocolBinding" [required],
        /// The tenant that requests must name. Empty when unset.
        tenant: String = "tenant",
        /// The A2A version spoken there.
        protocol_version: String = "protocolVersion" [required],
    }
}

impl AgentInterface {
    /// An endpoint with no tenant.
    pub fn new(url: impl Into<String>, binding: Binding, version: Version) -> Self {
        Self {
            url: url.into(),
            protocol_binding: binding.name().into(),
            tenant: String::new(),
            protocol_version: version.name().into(),
        }
    }
}

message! {
    /// Who runs an agent.
    #[derive(Debug)]
    pub struct AgentProvider {
        /// The provider's site.
        url: String = "url" [required],
        /// The provider's name.
        organization: String = "organization" [required],
    }
}

message! {
    /// The optional features that an agent has.
    #[derive(Debug)]
    pub struct AgentCapabilities {
        /// Whether it streams.
        streaming: Option<bool> = "streaming",
        /// Whether it calls webhooks.
        push_notifications: Option<bool> = "pushNotifications",
        /// The extensions that it knows.
        extensions: Vec<AgentExtension> = "extensions",
        /// Whether authenticated callers can get a fuller card.
        extended_agent_card: Option<bool> = "extendedAgentCard",
    }
}

message! {
    /// A protocol extension that an agent knows.
    #[derive(Debug)]
    pub struct AgentExtension {
        /// Names the extension and its version.
        uri: String = "uri",
        /// How the agent uses it.
        description: String = "description",
        /// Whether a caller must ask for it.
        required: bool = "required",
        /// The extension's settings.
        params: Option<Metadata> = "params",
    }
}

impl AgentExtension {
    /// An optional extension.
    pub fn new(uri: impl Into<String>, description: impl Into<String>) -> Self {
        Self { uri: uri.into(), description: description.into(), ..Self::default() }
    }

    /// Refuses callers that do not ask for it.
    pub fn required(mut self) -> Self {
        self.required = true;
        self
    }
}

message! {
    /// One thing that an agent can do.
    #[derive(Debug)]
    pub struct AgentSkill {
        /// Unique within the card.
        id: String = "id" [required],
        /// A name for people.
        name: String = "name" [required],
        /// What it does.
        description: String = "description" [required],
        /// Keywords.
        tags: Vec<String> = "tags" [required],
        /// Requests that it can handle.
        examples: Vec<String> = "examples",
        /// The media types that it reads, if not the card's.
        input_modes: Vec<String> = "inputModes",
        /// The media types that it writes, if not the card's.
        output_modes: Vec<String> = "outputModes",
        /// What a caller needs in order to use it.
        security_requirements: Vec<SecurityRequirement> = "securityRequirements",
    }
}

impl AgentSkill {
    /// A skill that is named and tagged by its id.
    pub fn new(id: impl Into<String>, description: impl Into<String>) -> Self {
        let id = id.into();
        Self {
            name: id.clone(),
            tags: vec![id.clone()],
            id,
            description: description.into(),
            ..Self::default()
        }
    }
}

message! {
    /// A JWS over a card, with the payload left out.
    #[derive(Debug)]
    pub struct AgentCardSignature {
        /// The protected header, in base64url.
        protected: String = "protected" [required],
        /// The signature, in base64url.
        signature: String = "signature" [required],
        /// The unprotected header.
        header: Option<Metadata> = "header",
    }
}
