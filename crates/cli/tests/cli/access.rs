//! Who may do what. Each kind of caller tries every operation on every binding, and every route.
//! The identity provider is a stand-in.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_client::{Client, ClientError, Trust, call_without_reconnect};
use countersign_protocol::ErrorKind::{self, *};
use countersign_protocol::{
    Binding, Message, Operation, Task, TaskPushNotificationConfig, TaskState, Version,
};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::support::{
    Browser, Gate, NO_RATE_LIMIT, Provider, Receiver, Tools, digest, http, mounted_paths,
};

const INTERFACES: [(Binding, Version); 4] = [
    (Binding::JsonRpc, Version::V1_0),
    (Binding::Rest, Version::V1_0),
    (Binding::Grpc, Version::V1_0),
    (Binding::JsonRpc, Version::V0_3),
];

/// Each row is an operation, whether it names the owner's task, and the error for each of: a caller
/// with no scope, another caller, another tenant's caller, and the owner.
const OPERATIONS: &[(Operation, bool, [Option<ErrorKind>; 4])] = &[
    (Operation::Send, false, [Some(PermissionDenied), None, None, None]),
    (Operation::SendStreaming, false, [Some(PermissionDenied), None, None, None]),
    (Operation::ListTasks, false, [None; 4]),
    (Operation::GetExtendedCard, false, [None; 4]),
    (Operation::Send, true, [Some(PermissionDenied), Some(TaskNotFound), Some(TaskNotFound), None]),
    (
        Operation::SendStreaming,
        true,
        [Some(PermissionDenied), Some(TaskNotFound), Some(TaskNotFound), None],
    ),
    (Operation::GetTask, true, OWNER_ONLY),
    (Operation::Subscribe, true, OWNER_ONLY),
    (Operation::CreatePushConfig, true, OWNER_ONLY),
    (Operation::GetPushConfig, true, OWNER_ONLY),
    (Operation::ListPushConfigs, true, OWNER_ONLY),
    (Operation::DeletePushConfig, true, OWNER_ONLY),
    (Operation::Cancel, true, OWNER_ONLY),
];
const OWNER_ONLY: [Option<ErrorKind>; 4] =
    [Some(TaskNotFound), Some(TaskNotFound), Some(TaskNotFound), None];

/// The routes of the A2A bindings, which `OPERATIONS` covers.
const BINDING_ROUTES: [&str; 3] = ["/", "/rest/{*route}", "/lf.a2a.v1.A2AService/{method}"];

/// Each row is a method, a route, and the status for each of: any caller without a valid token, one
/// with no scope, another tenant's approver, the requester, and another person who is an approver.
/// A 303 is a redirect by the console.
const ROUTES: &[(&str, &str, [u16; 5])] = &[
    ("GET", "/.well-known/agent-card.json", [200; 5]),
    ("GET", "/.well-known/jwks.json", [200; 5]),
    ("GET", "/", [307; 5]),
    ("GET", "/healthz", [200; 5]),
    ("GET", "/readyz", [200; 5]),
    ("GET", "/.well-known/oauth-protected-resource", [200; 5]),
    ("GET", "/.well-known/oauth-protected-resource/mcp", [200; 5]),
    ("GET", "/.well-known/oauth-protected-resource/mcp/{name}", [200; 5]),
    // None of these tokens was issued for `/mcp`. `chat.rs` tests tokens that were.
    ("POST", "/mcp", [401; 5]),
    ("POST", "/mcp/{name}", [401; 5]),
    ("GET", "/api/approvals", [401, 403, 200, 200, 200]),
    ("GET", "/api/approvals/{task}", [401, 403, 404, 403, 200]),
    ("POST", "/api/approvals/{task}/decision", [401, 403, 404, 403, 200]),
    // No grant exists here. `grants.rs` tests who may see and revoke one.
    ("GET", "/api/grants", [401, 403, 200, 200, 200]),
    ("DELETE", "/api/grants/{grant}", [401, 403, 404, 404, 404]),
    ("GET", "/api/receipts/{task}", [401, 403, 404, 409, 409]),
    ("GET", "/api/login", [200; 5]),
    // These take a code, or a session's token. `real/companies.rs` has those.
    ("POST", "/api/login", [415; 5]),
    ("DELETE", "/api/login", [204; 5]),
    ("GET", "/metrics", [401, 403, 403, 403, 403]),
    ("GET", "/console/report", [303, 303, 200, 200, 200]),
    ("GET", "/console/style.css", [200; 5]),
    ("GET", "/console/live.js", [200; 5]),
    ("GET", "/console/icon.svg", [200; 5]),
    ("GET", "/console/login", [200; 5]),
    ("POST", "/console/login", [401, 403, 303, 303, 303]),
    ("GET", "/console/login/{provider}", [401; 5]),
    ("GET", "/console/callback", [401; 5]),
    ("GET", "/console/enter", [401; 5]),
    ("GET", "/console", [303, 303, 200, 200, 200]),
    ("GET", "/console/", [303, 303, 200, 200, 200]),
    ("GET", "/console/history", [303, 303, 200, 200, 200]),
    ("GET", "/console/requests/{task}", [303, 303, 404, 200, 200]),
    ("POST", "/console/requests/{task}", [303, 303, 404, 403, 303]),
    ("GET", "/console/grants", [303, 303, 200, 200, 200]),
    ("POST", "/console/grants", [303; 5]),
    ("GET", "/console/requests/{task}/receipt", [303, 303, 404, 409, 409]),
    ("GET", "/console/batch", [303, 303, 200, 200, 200]),
    // No plan is ticked here. `batches.rs` tests who may decide one.
    ("POST", "/console/batch", [303, 303, 400, 400, 400]),
    ("POST", "/console/logout", [303; 5]),
];

struct World {
    gate: Gate,
    tools: Tools,
    webhook: String,
    /// Tokens that must be refused: expired, for another audience, from another issuer, signed with
    /// another provider's key, unsigned (`alg: none`), and no token at all.
    refused: Vec<Option<String>>,
    unscoped: String,
    other: String,
    stranger: String,
    owner: String,
}

impl World {
    async fn start() -> Self {
        let (tools, provider, rival) =
            (Tools::start().await, Provider::start().await, Provider::start().await);
        let more = format!(
            "tenant_claim = \"org\"\n\
             [push]\n\
             allow_http = true\n\
             allow_networks = [\"127.0.0.0/8\"]\n\
             {NO_RATE_LIMIT}\n\
             max_failed_logins_per_minute = 100000"
        );
        let gate = Gate::start(&format!("{}{}{more}", tools.config(""), provider.config())).await;
        let owner = |name: &str, value: Value| {
            provider.token("owner", json!({ "org": "acme", name: value }))
        };
        let good = owner("jti", "1".into());
        let unsigned = format!(
            "{}.{}.",
            BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none","kid":"0"}"#),
            good.split('.').nth(1).unwrap()
        );
        let bad = [
            owner("exp", Provider::in_seconds(-1).into()),
            owner("aud", "another-service".into()),
            rival.token("owner", json!({ "org": "acme" })),
            rival.token("owner", json!({ "org": "acme", "iss": provider.url })),
            unsigned,
        ];
        Self {
            gate,
            tools,
            webhook: Receiver::start().await.url,
            refused: bad.into_iter().map(Some).chain([None]).collect(),
            unscoped: provider.token("unscoped", json!({ "org": "acme", "scope": "" })),
            other: provider.token("other", json!({ "org": "acme" })),
            // This has the owner's subject, so that only the tenant tells the two apart.
            stranger: provider.token("owner", json!({ "org": "elsewhere" })),
            owner: good,
        }
    }

    async fn owners_task(&self) -> Task {
        let client = self.gate.client_with(&self.owner).await;
        let task =
            client.send(Message::from(Tools::request("a", 1))).await.unwrap().into_task().unwrap();
        let mut config = TaskPushNotificationConfig::new(&self.webhook);
        config.id = "hook".into();
        client.create_push_config(&task.id, config).await.unwrap();
        task
    }

    async fn state(&self, task: &Task) -> TaskState {
        self.gate.client_with(&self.owner).await.get_task(&task.id).await.unwrap().status.state
    }

    async fn call(
        &self,
        (binding, version): (Binding, Version),
        token: Option<&String>,
        operation: Operation,
        task_id: &str,
    ) -> Result<String, ClientError> {
        let builder = Client::builder(&self.gate.url)
            .binding(binding)
            .trust(Trust::default().versions([version]));
        let client = token
            .into_iter()
            .fold(builder, |builder, token| builder.bearer(token))
            .connect()
            .await
            .unwrap();
        let mut message = if task_id.is_empty() {
            Message::from(Tools::request("b", 2))
        } else {
            Message::from("any news?")
        };
        message.task_id = task_id.into();
        let params = match operation {
            Operation::Send | Operation::SendStreaming => json!({ "message": message }),
            Operation::GetTask | Operation::Subscribe | Operation::Cancel => {
                json!({ "id": task_id })
            }
            _ if task_id.is_empty() => json!({}),
            _ => json!({ "taskId": task_id, "id": "hook", "url": self.webhook }),
        };
        let mut replies =
            call_without_reconnect(&client, operation.call_from_value(&params).unwrap()).await?;
        Ok(format!("{:?}", replies.next().await.unwrap()?))
    }

    async fn request(
        &self,
        token: Option<&String>,
        method: &str,
        route: &str,
        task: &Task,
    ) -> (u16, String) {
        let (gate, path) = (&self.gate, route.replace("{task}", &task.id));
        let given = token.map(String::as_str).unwrap_or_default();
        let request = match (method, path.strip_prefix("/console")) {
            ("POST", Some("/login")) => Browser::login(gate, given, ""),
            (_, Some(page)) => {
                let browser = Browser::sign_in(gate, given).await;
                match (method, page) {
                    ("GET", _) => return browser.get(gate, page).await,
                    (_, "/logout" | "/grants" | "/batch") => {
                        let form = browser.form_token(gate).await;
                        browser.post(gate, page, &[("form", &form), ("grant", "absent")])
                    }
                    _ => browser.decision(gate, task, "deny", "").await,
                }
            }
            _ => {
                let request =
                    http().request(method.parse().unwrap(), format!("{}{path}", gate.url));
                let request = if method == "POST" {
                    request.json(&json!({ "decision": "deny", "digest": digest(task) }))
                } else {
                    request
                };
                token.into_iter().fold(request, |request, token| request.bearer_auth(token))
            }
        };
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }
}

#[tokio::test]
async fn every_operation_and_route_has_a_row_and_gives_each_caller_what_the_row_says() {
    let world = World::start().await;
    let log = world.gate.read("log");
    let mounted: BTreeSet<_> = mounted_paths(&log).collect();
    assert_eq!(mounted, ROUTES.iter().map(|row| row.1).chain(BINDING_ROUTES).collect());
    assert!(
        Operation::ALL.iter().all(|operation| OPERATIONS.iter().any(|row| row.0 == *operation))
    );

    for interface in INTERFACES {
        let task = world.owners_task().await;
        for &(operation, is_about_task, expected) in OPERATIONS {
            if (operation, interface.1) == (Operation::ListTasks, Version::V0_3) {
                continue;
            }
            let task_id = if is_about_task { &task.id } else { "" };
            let signed_in = [&world.unscoped, &world.other, &world.stranger, &world.owner]
                .map(Some)
                .into_iter()
                .zip(expected);
            for (index, (token, expected)) in world
                .refused
                .iter()
                .map(|token| (token.as_ref(), Some(Unauthenticated)))
                .chain(signed_in)
                .enumerate()
            {
                let (answer, case) = (
                    world.call(interface, token, operation, task_id).await,
                    format!("{operation:?} on {interface:?} by caller {index}"),
                );
                assert_eq!(
                    answer.as_ref().err().map(|error| error.kind()),
                    expected.map(Some),
                    "{case}: {answer:?}"
                );
                match answer {
                    Ok(reply) => {
                        assert!(token == Some(&world.owner) || !reply.contains(&task.id), "{case}")
                    }
                    Err(error) if is_about_task => {
                        let absent =
                            world.call(interface, token, operation, "absent").await.unwrap_err();
                        assert_eq!(
                            error.to_string().replace(&task.id, "absent"),
                            absent.to_string(),
                            "{case}"
                        );
                    }
                    Err(_) => {}
                }
            }
        }
    }

    for &(method, route, [unknown, expected @ ..]) in ROUTES {
        let task = world.owners_task().await;
        let signed_in = [&world.unscoped, &world.stranger, &world.owner, &world.other]
            .map(Some)
            .into_iter()
            .zip(expected);
        for (index, (token, expected)) in
            world.refused.iter().map(|token| (token.as_ref(), unknown)).chain(signed_in).enumerate()
        {
            let ((status, body), case) = (
                world.request(token, method, route, &task).await,
                format!("{method} {route} by caller {index}"),
            );
            assert_eq!(status, expected, "{case}: {body}");
            assert!(
                [&world.owner, &world.other].map(Some).contains(&token) || !body.contains(&task.id),
                "{case}"
            );
            if method == "POST" && route.contains("{task}") {
                assert_eq!(
                    world.state(&task).await == TaskState::AuthRequired,
                    token != Some(&world.other),
                    "{case}"
                );
            }
        }
    }
    assert!(world.tools.calls().is_empty());
}
