//! Follows the guides for Kubernetes and the monitor, from `init` on, with a real control plane,
//! Prometheus and Alertmanager. There is no kubelet, so one stand-in serves the pods' logs. Another
//! serves the service's metrics, which depend on the Deployment's image.

use std::fs::{self, File};

use axum::Router;
use axum::routing::get;
use http::Method;
use serde_json::json;
use tokio::process::{Child, Command};

use super::cluster::{Api, Cluster};
use super::{link_packages, part, repository, start};
use crate::init::NewUser;
use crate::support::{Monitor, eventually, free_port, serve};

#[tokio::test]
#[ignore = "needs real parts"]
async fn from_init_to_a_chat_release_and_a_rollback_on_a_real_alert() {
    let cluster = Cluster::start().await;
    let mut user = NewUser::new(&[&part("kubernetes/bin")]);
    user.env.push(("KUBECONFIG", cluster.kubeconfig("admin-token").to_str().unwrap().into()));
    link_packages(&user.home);
    cluster.api.deploy("web", "web:1").await;
    user.init("kubernetes --namespace production --staging staging --service web").await;
    // The monitor's guide adds this table for push notifications on one machine.
    user.home.edit_config(
        "[policy]",
        "[push]\nallow_http = true\nallow_networks = [\"127.0.0.0/8\"]\n\n[policy]",
    );
    let _gate = user.start_gate().await;
    let example = repository("examples/operations/kubernetes.yaml");
    user.type_in(&format!(
        "kubectl apply --dry-run=server --validate=strict -f {}",
        example.display()
    ))
    .await;

    the_assistant_reads_and_releases(&cluster, &user).await;
    the_monitors_own_account_cannot_roll_back(&user).await;
    an_alert_ends_in_a_rollback(&cluster.api, &user).await;
}

async fn the_assistant_reads_and_releases(cluster: &Cluster, user: &NewUser) {
    let (chat, api) = (user.chat(), &cluster.api);
    let finished = async |tool, input| chat.status(&chat.call(tool, input).await).await;
    user.type_in("kubectl create deployment web -n staging --image web:1").await;
    eventually("staging is up", async || {
        finished("staging_status", json!({ "service": "web" })).await["result"]["current"]["health"]
            == "healthy"
    })
    .await;
    let staged = finished("staging_release", json!({ "service": "web", "image": "web:2" })).await;
    assert_eq!(
        [&staged["result"]["fromRevision"], &staged["result"]["revision"]],
        ["1", "2"],
        "{staged}"
    );
    for (tool, input) in [
        ("staging_restart", json!({ "service": "web" })),
        ("staging_scale", json!({ "service": "web", "replicas": 2 })),
    ] {
        assert_eq!(finished(tool, input).await["state"], "completed");
    }
    let listed = finished("staging_services", json!({})).await;
    assert_eq!(listed["result"]["services"][0]["detail"], "2 of 2 pods are ready", "{listed}");
    for (input, reason) in [
        (json!({ "service": "web", "image": "web:1" }), "NO_CHANGE"),
        (json!({ "service": "web", "image": "a", "container": "b" }), "UNKNOWN_CONTAINER"),
    ] {
        assert_eq!(finished("deploy_release", input).await["reason"], reason);
    }

    let (_kubelet, url) =
        start(Command::new("node").arg(part("js/kubelet.js")).args(cluster.certificate())).await;
    let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
    let status = json!({
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": port } },
    });
    api.request(
        Method::POST,
        "/api/v1/nodes",
        Some(("application/json", json!({ "metadata": { "name": "node" }, "status": status }))),
    )
    .await;
    api.deploy("talker", "talker:1").await;
    api.patch("talker", json!({ "spec": { "template": { "spec": { "nodeName": "node" } } } }))
        .await;
    eventually("its pods are on the node", async || api.pods("talker").await == Some([2, 2, 2]))
        .await;
    let logs = finished("deploy_logs", json!({ "service": "talker", "lines": 3 })).await;
    assert_eq!(
        logs["result"]["lines"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| &line["text"])
            .collect::<Vec<_>>(),
        ["line 2", "line 3", "line 3"],
        "{logs}"
    );

    let asked =
        chat.call("deploy_release", json!({ "service": "web", "image": "web:2-broken" })).await;
    let asked = if asked["state"] == "working" {
        chat.call("task_status", json!({ "taskId": asked["taskId"], "waitSeconds": 20 })).await
    } else {
        asked
    };
    assert_eq!(
        (&asked["state"], api.release("web").await),
        (&json!("auth-required"), ("web:1".into(), 1))
    );
    user.approve(asked["taskId"].as_str().unwrap()).await;
    assert_eq!(chat.status(&asked).await["state"], "completed");
    let status = finished("deploy_status", json!({ "service": "web" })).await;
    assert_eq!(
        [&status["result"]["current"]["image"], &status["result"]["history"][0]["image"]],
        ["web:2-broken", "web:1"]
    );
    assert!(!status.to_string().contains("marker-in-the-template"));
}

async fn the_monitors_own_account_cannot_roll_back(user: &NewUser) {
    let as_monitor = "kubectl -n production \
                      --token \"$(kubectl create token countersign-monitor -n production)\"";
    user.type_in(&format!("{as_monitor} get deployment web")).await;
    for attempt in ["rollout undo deployment/web", "set image deployment/web app=web:1"] {
        let ran = user.try_line(&format!("{as_monitor} {attempt}")).await;
        assert!(
            ran.code != 0 && ran.stderr.contains("countersign-monitor\" cannot patch"),
            "{}",
            ran.stderr
        );
    }
}

/// The YAML block of the monitor's guide whose first line is a comment that names `file`.
fn from_the_guide(file: &str) -> String {
    let guide = fs::read_to_string(repository("docs/monitor.md")).unwrap();
    guide
        .split("```yaml\n")
        .find(|block| block.starts_with(&format!("# {file}")))
        .unwrap()
        .split("```")
        .next()
        .unwrap()
        .into()
}

fn spawn(user: &NewUser, program: &str, port: u16, arguments: &[&str]) -> Child {
    let mut command = Command::new(part(&format!("debian/usr/bin/{program}")));
    command
        .arg(format!("--web.listen-address=127.0.0.1:{port}"))
        .args(arguments)
        .current_dir(&user.home.folder);
    command
        .stderr(File::create(user.home.path(format!("{program}.log"))).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn an_alert_ends_in_a_rollback(api: &Api, user: &NewUser) {
    let (home, served) = (&user.home, api.clone());
    let metrics = async move || {
        format!(
            "http_error_ratio{{service=\"web\"}} {}\n",
            if served.release("web").await.0.ends_with("-broken") { 0.4 } else { 0.0 }
        )
    };
    let service =
        serve(|_| Router::new().route("/metrics", get(metrics))).await.replace("http://", "");
    let [prometheus, alertmanager, monitor] = [(); 3].map(|()| free_port());

    let watch = home
        .read("monitor.toml")
        .replacen("listen = ", &format!("listen = \"127.0.0.1:{monitor}\" # "), 1)
        .replace("[gate]", "[gate]\npush = true");
    let more = format!(
        "query = \"http_error_ratio\"\n\
         above = 0.05\n\
         interval = \"1s\"\n\
         for = \"1h\"\n\
         [prometheus]\n\
         url = \"http://127.0.0.1:{prometheus}\"\n\
         [identities.supervisor]\n\
         token = {{ file = \"tokens/oncall.token\" }}\n\
         scopes = [\"skill:service.health\"]"
    );
    home.write("monitor.toml", &format!("{watch}{more}"));
    let routes = from_the_guide("alertmanager.yml").replace("8441", &monitor.to_string());
    home.write(
        "alertmanager.yml",
        &routes.replace(
            "route:\n",
            "route:\n  group_wait: 1s\n  group_interval: 1s\n  repeat_interval: 1s\n",
        ),
    );
    home.write("rules.yml", &from_the_guide("rules.yml").replace("for: 1m", "for: 2s"));
    let targets = |address: String| json!({ "static_configs": [{ "targets": [address] }] });
    let mut scrape = targets(service);
    scrape["job_name"] = "web".into();
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": ["rules.yml"],
        "scrape_configs": [scrape],
        "alerting": { "alertmanagers": [targets(format!("127.0.0.1:{alertmanager}"))] },
    });
    home.write("prometheus.yml", &config.to_string());

    let mut monitor = Monitor::in_folder(home.folder.path().into()).await;
    let _alertmanager = spawn(
        user,
        "prometheus-alertmanager",
        alertmanager,
        &["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="],
    );
    let _prometheus = spawn(
        user,
        "prometheus",
        prometheus,
        &[
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            "--rules.alert.resend-delay=1s",
        ],
    );
    let task_id = monitor.until("asked", 1).await["taskId"].as_str().unwrap().to_owned();
    monitor.restart().await;
    let show = user
        .command(" approve ")
        .replace(" approve ", " show -o json ")
        .replace("TASK_ID", &task_id);
    eventually("the request waits", async || user.try_line(&show).await.code == 0).await;
    let claims = &user.try_line(&show).await.json()["claims"];
    assert_eq!(claims["evidence"]["alerts"][0]["labels"]["alertname"], "HighErrorRate");
    assert_eq!(claims["evidence"]["samples"].as_array().unwrap().last().unwrap()["value"], 0.4);
    let by_itself =
        user.command(" approve ").replace("oncall", "monitor").replace("TASK_ID", &task_id);
    assert_eq!(
        (user.try_line(&by_itself).await.code, api.release("web").await.0),
        (1, "web:2-broken".into())
    );

    user.approve(&task_id).await;
    assert_eq!(monitor.until("recovered", 1).await["taskId"], task_id);
    let health = monitor.health(home.read("tokens/oncall.token").trim(), "web").await;
    let ending = &health["incident"]["ending"];
    assert_eq!(
        [&health["status"], &ending["state"], &ending["heardBy"]],
        ["healthy", "TASK_STATE_COMPLETED", "push"]
    );
    assert_eq!(
        (api.release("web").await, monitor.events("failing").len()),
        (("web:1".into(), 3), 1)
    );
}
