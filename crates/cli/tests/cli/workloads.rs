//! Programs that call with a token of their platform's, and credentials that change. The providers
//! are stand-ins, written from GitHub's and EKS's documentation, and so is the MCP server.

use countersign_protocol::TaskState::{AuthRequired, Completed, Rejected};
use serde_json::{Value, json};

use crate::support::{
    Gate, Provider, Tools, documented_provider, eventually, http, needing, token,
};

const ON_MAIN: &str = r#"permit (principal, action, resource)
    when { context.token has ref && context.token.ref == "refs/heads/main" };"#;

async fn status(gate: &Gate, token: &str) -> u16 {
    let list = http().get(format!("{}/api/approvals", gate.url));
    list.bearer_auth(token).send().await.unwrap().status().as_u16()
}

fn documented(name: &str, issuer: &str) -> String {
    documented_provider(name, issuer)
        .replace("deploy.release", "kv.set")
        .replace("deploy.rollback", "kv.set")
}

fn workflow(github: &Provider, repository: &str, owner_id: &str, branch: &str) -> String {
    let branch = format!("refs/heads/{branch}");
    let claims = json!({
        "aud": "countersign",
        "scope": null,
        "ref": branch,
        "repository": repository,
        "repository_owner_id": owner_id,
        "run_id": "1",
    });
    github.token(&format!("repo:{repository}:ref:{branch}"), claims)
}

#[tokio::test]
async fn a_workflow_calls_only_from_an_admitted_repository_and_the_policy_reads_its_branch() {
    let (tools, github) = (Tools::start().await, Provider::start().await);
    let mut gate =
        Gate::with_policy(&(tools.config("") + &documented("github", &github.url)), ON_MAIN).await;
    for (branch, state) in [("main", Completed), ("topic", Rejected)] {
        let job = gate.client_with(&workflow(&github, "acme/shop", "65", branch)).await;
        let task = job.send(Tools::request(branch, 1)).await.unwrap().into_task().unwrap();
        assert_eq!(task.status.state, state);
    }
    assert_eq!(
        gate.send("monitor", Tools::request("a", 1)).await.status.reason(),
        Some("POLICY_DENIED")
    );
    for (repository, owner_id) in [("other/shop", "9"), ("acme/shop", "9"), ("acme/shop2", "65")] {
        assert_eq!(status(&gate, &workflow(&github, repository, owner_id, "main")).await, 401);
    }

    let case = format!("as = '{}#job'\nskill = 'kv.set'\nexpect = 'run'", github.url);
    gate.write("cases.toml", &format!("[[case]]\n{case}\ntoken_claims.ref = 'refs/heads/main'"));
    assert_eq!(gate.operate(&["policy", "test", "cases.toml"]).await.code, 0);
    gate.write("bare.cedar", &ON_MAIN.replace("context.token has ref && ", ""));
    let checked = gate.operate(&["policy", "check", "--policy", "bare.cedar"]).await.stdout;
    assert!(checked.contains("context.token.ref is optional"), "{checked}");

    // An issuer at any address is known for GitHub's by its claims, and GitHub's own by its name.
    let config = gate.read("countersign.toml");
    let is_listing = |line: &&str| line.starts_with("admit") || line.contains("skill:kv.set");
    let unlisted = Vec::from_iter(config.lines().filter(|line| !is_listing(line))).join("\n");
    gate.write("countersign.toml", &unlisted);
    gate.restart().await;
    assert_eq!(status(&gate, &workflow(&github, "acme/shop", "65", "main")).await, 401);
    gate.edit_config(&github.url, "https://token.actions.githubusercontent.com");
    let said = gate.operate(&["policy", "test", "cases.toml"]).await.stderr;
    assert!(said.contains("strangers get tokens") && said.contains("admit.repository"), "{said}");
}

#[tokio::test]
async fn a_pod_on_eks_calls_and_its_clusters_outage_is_no_reason_to_break_glass() {
    let urn = json!({ "authorization_endpoint": "urn:kubernetes:programmatic_authorization" });
    let (tools, eks) = (Tools::start().await, Provider::start_with(urn).await);
    let mut gate =
        Gate::with_policy(&(tools.config("") + &documented("eks", &eks.url)), &needing("leads"))
            .await;
    gate.add_to_identity("oncall", "break_glass = 'when-provider-down'");
    gate.reload().await;
    let claims = json!({ "aud": ["countersign"], "scope": null });
    let pod =
        gate.client_with(&eks.token("system:serviceaccount:production:deployer", claims)).await;
    let task = pod.send(Tools::request("a", 1)).await.unwrap().into_task().unwrap();
    assert_eq!(task.status.state, AuthRequired);
    assert!(!gate.operate(&["doctor"]).await.stdout.contains("persons"));

    eks.set_down(true);
    let ballot = json!({ "decision": "approve", "breakGlass": true, "note": "Down" });
    assert_eq!(gate.cast("oncall", &task, ballot).await.unwrap_err(), "NO_BREAK_GLASS");

    gate.edit_config("production:deployer", "production:other");
    gate.restart().await;
    gate.vote("lead", "approve", &task).await.ok();
    eventually("it ends", async || !gate.audited("ending").await.is_empty()).await;
    assert!(tools.calls().is_empty(), "its requester is no longer admitted");
}

#[tokio::test]
async fn a_providers_keys_outlast_a_restart_during_its_outage_and_cannot_be_planted() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let mut gate = Gate::start(&(tools.config("") + &provider.config())).await;
    let stored = |gate: &Gate| -> Option<String> {
        let db = rusqlite::Connection::open(gate.path("countersign-state/countersign.db")).unwrap();
        let sql = "SELECT value FROM records WHERE key LIKE 'server/provider-keys/%'";
        db.query_row(sql, [], |row| row.get(0)).ok()
    };
    eventually("the keys are stored", async || stored(&gate).is_some()).await;
    let first = stored(&gate);
    provider.rotate();
    let newer = provider.token("ann", json!({}));
    eventually("the new key works", async || status(&gate, &newer).await == 200).await;
    eventually("it is stored", async || stored(&gate) != first).await;
    let keys = http().get(format!("{}/jwks", provider.url)).send().await.unwrap();
    let keys: Value = keys.json().await.unwrap();

    provider.set_down(true);
    gate.restart().await;
    assert_eq!(status(&gate, &newer).await, 200);
    gate.kill().await;
    gate.execute_sql(&format!(
        "UPDATE records SET value = '{keys}' WHERE key LIKE 'server/provider-keys/%'"
    ));
    gate.restart().await;
    assert_eq!(status(&gate, &newer).await, 401);
}

#[tokio::test]
async fn a_token_is_replaced_with_an_overlap_and_no_restart() {
    let gate = Gate::start(&Tools::start().await.config("")).await;
    let (old, new) = (token("oncall"), "the-new-token-of-oncall");
    let statuses = async || {
        gate.reload().await;
        [status(&gate, &old).await, status(&gate, new).await]
    };
    gate.write("old.token", &old);
    gate.add_to_identity("oncall", "previous_token.file = 'old.token'");
    assert_eq!(statuses().await, [200, 401]);
    gate.write("oncall.token", new);
    assert_eq!(statuses().await, [200, 200]);
    gate.edit_config("previous_token.file = 'old.token'", "");
    assert_eq!(statuses().await, [401, 200]);
}

#[tokio::test]
async fn doctor_warns_of_a_provider_whose_persons_cannot_be_matched() {
    let pairwise = json!({ "subject_types_supported": ["pairwise"] });
    let (tools, provider) = (Tools::start().await, Provider::start_with(pairwise).await);
    for (more, is_warned) in [("", true), ("person_claim = 'email'", false)] {
        let gate = Gate::configure(&(tools.config("") + &provider.config() + more));
        let found = gate.operate(&["doctor"]).await.stdout;
        assert_eq!(found.contains("another subject for each application"), is_warned, "{found}");
        assert!(
            found.contains("Warn: persons: whoever holds an identity with no `person`"),
            "{found}"
        );
    }
}

#[tokio::test]
async fn a_chat_client_is_first_told_of_a_provider_that_can_issue_it_a_token() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let [cluster, okta] = ["cluster", "okta"].map(|name| format!("{}/{name}", provider.url));
    let tables = documented("cluster", &cluster) + &provider.config() + &documented("okta", &okta);
    let mut gate = Gate::configure(&(tools.config("") + &tables));
    gate.write("secret", "secret");
    gate.restart().await;
    let metadata = http().get(format!("{}/.well-known/oauth-protected-resource/mcp", gate.url));
    let metadata: Value = metadata.send().await.unwrap().json().await.unwrap();
    assert_eq!(metadata["authorization_servers"], json!([provider.url, cluster]));
}
