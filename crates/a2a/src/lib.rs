//! A durable server and client for the A2A protocol.
#![warn(missing_docs)]

pub use countersign_client::{
    CardChange, CardSignature, Client, ClientBuilder, ClientError, TaskStream, Trust, VerifiedCard,
};
pub use countersign_engine::{Agent, HandlerError, Outcome, Turn, TurnError, Wake};
pub use countersign_protocol::{
    AgentCard, AgentExtension, AgentSkill, Artifact, Binding, Content, Error, ErrorKind, Limits,
    Message, Part, SendMessageRequest, SendMessageResponse, StreamResponse, Task,
    TaskPushNotificationConfig, TaskState, TaskStatus, Terms, Timestamp, TraceContext, Version,
};
pub use countersign_server::{Handle, Running, ServeError, Server};
pub use countersign_store::{OpenError, Sqlite};
pub use countersign_trust::card::SignatureForm;
pub use countersign_trust::{Caller, Identity, KeyError, KeySet, MasterKey, WebhookPolicy};

/// The rest of the protocol's data model.
pub mod model {
    pub use countersign_protocol::{
        AgentCapabilities, AgentCardSignature, AgentInterface, AgentProvider, ApiKeySecurityScheme,
        AuthenticationInfo, GetTaskRequest, HttpAuthSecurityScheme, ListTasksRequest,
        ListTasksResponse, Metadata, MutualTlsSecurityScheme, OAuth2SecurityScheme, OAuthFlow,
        OAuthFlows, OpenIdConnectSecurityScheme, Role, SecurityRequirement, SecurityScheme,
        SendMessageConfiguration, TaskArtifactUpdateEvent, TaskStatusUpdateEvent,
    };
}
