//! The eleven operations, independent of any binding.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Error, ErrorKind, GetExtendedAgentCardRequest, GetTaskRequest, ListPushConfigsRequest,
    ListPushConfigsResponse, ListTasksRequest, ListTasksResponse, Metadata, PushConfigRequest,
    SendMessageRequest, SendMessageResponse, StreamResponse, Task, TaskPushNotificationConfig,
    TaskRequest, json,
};

/// A way to carry A2A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binding {
    /// JSON-RPC 2.0 over HTTP.
    JsonRpc,
    /// HTTP+JSON.
    Rest,
    /// gRPC.
    Grpc,
}

impl Binding {
    /// The name in an agent card.
    pub fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::Rest => "HTTP+JSON",
            Self::Grpc => "GRPC",
        }
    }

    /// The binding that a card names.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::JsonRpc, Self::Rest, Self::Grpc]
            .into_iter()
            .find(|binding| binding.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A version of A2A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Version {
    /// 0.3, on JSON-RPC only.
    #[serde(rename = "0.3")]
    V0_3,
    /// 1.0.
    #[serde(rename = "1.0")]
    V1_0,
}

impl Version {
    /// The name in a header or card.
    pub fn name(self) -> &'static str {
        match self {
            Self::V0_3 => "0.3",
            Self::V1_0 => "1.0",
        }
    }

    /// The version that a header or card names. A patch number makes no difference.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::V1_0, Self::V0_3].into_iter().find(|version| {
            match name.trim().strip_prefix(version.name()) {
                Some("") => true,
                Some(rest) => {
                    rest.strip_prefix('.').is_some_and(|patch| patch.parse::<u32>().is_ok())
                }
                None => false,
            }
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

macro_rules! operations {
    ($($operation:ident($request:ty) = $name:literal -> $reply:ident,)*) => {
        /// One of the eleven operations.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "named as in the specification")]
        pub enum Operation { $($operation,)* }

        /// An operation with its parameters.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[expect(missing_docs, reason = "named as in the specification")]
        pub enum Call { $($operation($request),)* }

        impl Operation {
            /// Every operation.
            pub const ALL: &[Self] = &[$(Self::$operation,)*];

            /// The JSON-RPC and gRPC method name.
            pub fn name(self) -> &'static str {
                match self { $(Self::$operation => $name,)* }
            }

            /// Reads the operation's parameters from JSON text.
            pub fn parse_call(self, params: &[u8], max_depth: usize) -> Result<Call, Error> {
                match self {
                    $(Self::$operation => json::parse(params, max_depth).map(Call::$operation),)*
                }
            }

            /// Reads the operation's parameters from a JSON value.
            pub fn call_from_value(self, params: &Value) -> Result<Call, Error> {
                match self {
                    $(Self::$operation => json::from_value(params).map(Call::$operation),)*
                }
            }

            /// Reads the operation's result, or one event of it.
            pub fn reply_from_value(self, result: &Value) -> Result<Reply, Error> {
                let reply = match self {
                    $(Self::$operation => json::from_value(result).map(Reply::$reply),)*
                };
                reply.map_err(|error| {
                    let problem =
                        format!("the agent's answer to {} is malformed: {error}", self.name());
                    Error::new(ErrorKind::InvalidAgentResponse, problem)
                })
            }
        }

        impl Call {
            /// Which operation this is.
            pub fn operation(&self) -> Operation {
                match self { $(Self::$operation(_) => Operation::$operation,)* }
            }

            /// The tenant addressed.
            pub fn tenant_mut(&mut self) -> &mut String {
                match self { $(Self::$operation(request) => &mut request.tenant,)* }
            }
        }
    };
}

operations! {
    Send(Box<SendMessageRequest>) = "SendMessage" -> Sent,
    SendStreaming(Box<SendMessageRequest>) = "SendStreamingMessage" -> Event,
    GetTask(GetTaskRequest) = "GetTask" -> Task,
    ListTasks(ListTasksRequest) = "ListTasks" -> Tasks,
    Cancel(TaskRequest) = "CancelTask" -> Task,
    Subscribe(TaskRequest) = "SubscribeToTask" -> Event,
    CreatePushConfig(Box<TaskPushNotificationConfig>) =
        "CreateTaskPushNotificationConfig" -> PushConfig,
    GetPushConfig(PushConfigRequest) = "GetTaskPushNotificationConfig" -> PushConfig,
    ListPushConfigs(ListPushConfigsRequest) = "ListTaskPushNotificationConfigs" -> PushConfigs,
    DeletePushConfig(PushConfigRequest) = "DeleteTaskPushNotificationConfig" -> Deleted,
    GetExtendedCard(GetExtendedAgentCardRequest) = "GetExtendedAgentCard" -> Card,
}

impl Operation {
    /// The operation with this 1.0 method name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|operation| operation.name() == name)
    }

    /// Whether the answer is a stream of events.
    pub fn streams(self) -> bool {
        matches!(self, Self::SendStreaming | Self::Subscribe)
    }
}

/// An operation's result, or one event of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Reply {
    /// The answer to a send.
    Sent(SendMessageResponse),
    /// One event of a stream.
    Event(StreamResponse),
    /// One task.
    Task(Task),
    /// A page of tasks.
    Tasks(ListTasksResponse),
    /// One push config.
    PushConfig(TaskPushNotificationConfig),
    /// A page of push configs.
    PushConfigs(ListPushConfigsResponse),
    /// Nothing, which is written as `{}` and may be read from `null`.
    Deleted(Option<Metadata>),
    /// A card, kept as JSON because a signature may cover members that the model lacks.
    Card(Value),
}
