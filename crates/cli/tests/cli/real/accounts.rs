//! Calling the gate with a service account's token from a real kube-apiserver. The MCP server is a
//! stand-in.

use http::Method;
use serde_json::json;

use super::cluster::{Cluster, NAMESPACE};
use crate::support::{ALLOW_ALL, Gate, Tools, assert_completed, documented_provider, http};

#[tokio::test]
#[ignore = "needs real parts"]
async fn an_admitted_service_account_calls_with_a_token_for_the_gates_audience() {
    let (cluster, tools) = (Cluster::start().await, Tools::start().await);
    let accounts = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
    let post = async |path: &str, body| {
        cluster.api.request(Method::POST, path, Some(("application/json", body))).await
    };
    let token = async |name: &str, audiences: &[&str]| {
        post(&accounts, json!({ "metadata": { "name": name } })).await;
        let issued = post(
            &format!("{accounts}/{name}/token"),
            json!({ "spec": { "audiences": audiences } }),
        )
        .await;
        issued["status"]["token"].as_str().unwrap().to_owned()
    };
    let table =
        documented_provider("cluster", &cluster.api.url).replace("deploy.rollback", "kv.set");
    let mut gate = Gate::configure(&(tools.config("[policy]\nfile = 'p'\n") + &table));
    gate.write("p", ALLOW_ALL);
    assert!(gate.operate(&["doctor"]).await.stdout.contains("Fail: identity provider"));

    // In a pod, these are the default.
    let access =
        format!("discovery = {{ ca = {:?}, token.file = 'own' }}\n", cluster.certificate()[0]);
    gate.edit_config("[oidc.cluster]\n", &format!("[oidc.cluster]\n{access}"));
    gate.write("own", &format!("{}\n", token("countersign", &[]).await));
    assert!(gate.operate(&["doctor"]).await.stdout.contains("Pass: identity provider"));
    gate.restart().await;

    let deployer = gate.client_with(&token("deployer", &["countersign"]).await).await;
    assert_completed(&deployer.send(Tools::request("a", 1)).await.unwrap().into_task().unwrap());
    for refused in [token("deployer", &[]).await, token("other", &["countersign"]).await] {
        let list = http().get(format!("{}/api/approvals", gate.url)).bearer_auth(refused);
        assert_eq!(list.send().await.unwrap().status(), 401);
    }
    assert!(!gate.read("log").contains(gate.read("own").trim()));
}
