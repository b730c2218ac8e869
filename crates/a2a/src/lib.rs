//! A durable server and client for the [A2A protocol](https://a2a-protocol.org) 1.0.1, with 0.3.
//!
//! A task is on disk before anyone hears of it, resumes after a crash, and is not started twice by
//! a repeated message. One port serves JSON-RPC, HTTP+JSON and gRPC.
//!
//! ```no_run
//! use countersign_a2a::{Agent, Outcome, Server, Sqlite, Turn};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let agent = Agent::new("hello", "Greets you", |turn: Turn| async move {
//!         Ok(Outcome::complete(format!("Hello, {}", turn.text())))
//!     });
//!     Ok(Server::new(agent, Sqlite::open("tasks.db")?).serve("127.0.0.1:8080").await?)
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | write an agent | [`Agent`], [`Turn`], [`Outcome`] |
//! | serve it | [`Server`], [`Sqlite`], `Postgres`, [`Handle`] |
//! | know who calls | [`Identity`], [`Oidc`], [`Caller`] |
//! | check artifacts | [`ArtifactPolicy`], [`save_files`] |
//! | call one | [`Client`], [`Trust`], [`TaskStream`], [`PushReceiver`] |
//!
//! Two features are on by default: `grpc` adds that binding, and `postgres` the store for replicas.
#![warn(missing_docs)]

/// The version of axum, 0.8, whose routers [`Server`] takes and gives.
pub use axum;
pub use countersign_client::{
    CardChange, CardSignature, Client, ClientBuilder, ClientError, PushError, PushReceiver,
    TaskStream, Trust, VerifiedCard, save_files,
};
pub use countersign_engine::store::Storage;
pub use countersign_engine::{Agent, HandlerError, Outcome, Turn, TurnError, Wake};
pub use countersign_protocol::{
    AgentCard, AgentExtension, AgentSkill, Artifact, Binding, Content, Error, ErrorKind, Limits,
    Message, Part, SendMessageRequest, SendMessageResponse, StreamResponse, Task,
    TaskPushNotificationConfig, TaskState, TaskStatus, Terms, Timestamp, TraceContext, Version,
};
pub use countersign_server::{Handle, Running, ServeError, Server};
#[cfg(feature = "postgres")]
pub use countersign_store::Postgres;
pub use countersign_store::{OpenError, Sqlite};
pub use countersign_trust::card::SignatureForm;
pub use countersign_trust::{
    ArtifactPolicy, Caller, ClientCredentials, Identity, KeySet, MasterKey, Oidc, SetupError,
    WebhookPolicy,
};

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

/// Compiles the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/agents.md")]
#[doc = include_str!("../../../docs/clients.md")]
struct Manual;
