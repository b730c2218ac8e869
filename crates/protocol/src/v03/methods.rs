//! The JSON-RPC method names of 0.3.

use crate::Operation;

/// Each operation's method name. 0.3 has no ListTasks.
const METHODS: [(Operation, &str); 10] = [
    (Operation::Send, "message/send"),
    (Operation::SendStreaming, "message/stream"),
    (Operation::GetTask, "tasks/get"),
    (Operation::Cancel, "tasks/cancel"),
    (Operation::Subscribe, "tasks/resubscribe"),
    (Operation::CreatePushConfig, "tasks/pushNotificationConfig/set"),
    (Operation::GetPushConfig, "tasks/pushNotificationConfig/get"),
    (Operation::ListPushConfigs, "tasks/pushNotificationConfig/list"),
    (Operation::DeletePushConfig, "tasks/pushNotificationConfig/delete"),
    (Operation::GetExtendedCard, "agent/getAuthenticatedExtendedCard"),
];

/// The operation with this 0.3 method name.
pub fn operation(method: &str) -> Option<Operation> {
    METHODS.into_iter().find(|&(_, name)| name == method).map(|(operation, _)| operation)
}

/// The operation's 0.3 method name.
pub fn method(operation: Operation) -> Option<&'static str> {
    METHODS.into_iter().find(|&(listed, _)| listed == operation).map(|(_, name)| name)
}
