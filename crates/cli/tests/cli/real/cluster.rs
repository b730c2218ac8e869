//! A real Kubernetes control plane on loopback, with RBAC. There is no kubelet: a stand-in marks
//! each pod ready, unless its image has been declared bad.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use reqwest::Certificate;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::{part, repository};
use crate::support::{eventually, run};

pub const NAMESPACE: &str = "production";

pub struct Cluster {
    pub api: Api,
    _processes: Vec<Child>,
    folder: TempDir,
}

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    pub url: String,
    pub bad_images: Arc<Mutex<Vec<String>>>,
}

impl Cluster {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let spawn = |program: &str, arguments: String| {
            let log = fs::File::create(folder.path().join(format!("{program}.log"))).unwrap();
            let mut command = Command::new(part(&format!("kubernetes/bin/{program}")));
            command
                .args(arguments.split_whitespace())
                .current_dir(&folder)
                .stdout(Stdio::null())
                .stderr(log)
                .kill_on_drop(true)
                .spawn()
                .unwrap()
        };
        let [etcd, peer, port] = [(); 3]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().port());
        let (etcd, peer) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peer}"));
        assert_eq!(
            run(
                Command::new("openssl")
                    .args(["genrsa", "-out", "accounts.key", "2048"])
                    .current_dir(&folder),
                ""
            )
            .await
            .code,
            0
        );
        fs::write(
            folder.path().join("tokens.csv"),
            "admin-token,admin,1,system:masters\ngate-token,countersign,2\nviewer-token,viewer,3\n",
        )
        .unwrap();
        let mut processes = vec![
            spawn(
                "etcd",
                format!(
                    "--data-dir etcd --unsafe-no-fsync --listen-client-urls {etcd} \
                     --advertise-client-urls {etcd} --listen-peer-urls {peer}"
                ),
            ),
            spawn(
                "kube-apiserver",
                format!(
                    "--etcd-servers {etcd} --cert-dir certs --bind-address 127.0.0.1 \
                     --advertise-address 127.0.0.1 --secure-port {port} \
                     --token-auth-file tokens.csv --authorization-mode RBAC \
                     --endpoint-reconciler-type none --disable-admission-plugins ServiceAccount \
                     --service-cluster-ip-range 10.0.0.0/24 \
                     --service-account-issuer https://127.0.0.1:{port} \
                     --service-account-key-file accounts.key \
                     --service-account-signing-key-file accounts.key"
                ),
            ),
        ];
        let certificate = folder.path().join("certs/apiserver.crt");
        eventually("the API server has made its key", async || {
            certificate.with_extension("key").exists()
        })
        .await;
        let roots = Certificate::from_pem_bundle(&fs::read(certificate).unwrap()).unwrap();
        let http =
            countersign_trust::http::builder().no_proxy().tls_certs_only(roots).build().unwrap();
        let api =
            Api { http, url: format!("https://127.0.0.1:{port}"), bad_images: Arc::default() };
        let ready =
            || api.http.get(format!("{}/readyz", api.url)).bearer_auth("admin-token").send();
        eventually("the API server is ready", async || {
            ready().await.is_ok_and(|response| response.status().is_success())
        })
        .await;

        let admin = kubeconfig(&folder, &api.url, "admin-token");
        let controllers = "--secure-port 0 --leader-elect=false \
                           --controllers deployment,replicaset,statefulset,garbagecollector";
        processes.push(spawn(
            "kube-controller-manager",
            format!("--kubeconfig {} {controllers}", admin.display()),
        ));
        let cluster = Self { api, _processes: processes, folder };
        let role = repository("examples/kubernetes/rbac.yaml");
        for arguments in [
            format!("create namespace {NAMESPACE}"),
            "create namespace staging".into(),
            format!("apply -f {}", role.display()),
            format!(
                "create role viewer -n {NAMESPACE} --verb get,list \
                 --resource deployments,replicasets"
            ),
            format!("create rolebinding viewer -n {NAMESPACE} --role viewer --user viewer"),
        ] {
            let ran = run(
                Command::new(part("kubernetes/bin/kubectl"))
                    .args(arguments.split(' '))
                    .env("KUBECONFIG", &admin)
                    .env("HOME", cluster.folder.path()),
                "",
            )
            .await;
            assert_eq!(ran.code, 0, "{}", ran.stderr);
        }
        tokio::spawn(cluster.api.clone().mark_pods_ready());
        cluster
    }

    /// The API server's own certificate and key, which a stand-in kubelet can use too.
    pub fn certificate(&self) -> [PathBuf; 2] {
        ["crt", "key"]
            .map(|extension| self.folder.path().join(format!("certs/apiserver.{extension}")))
    }

    pub fn kubeconfig(&self, token: &str) -> PathBuf {
        kubeconfig(&self.folder, &self.api.url, token)
    }
}

fn kubeconfig(folder: &TempDir, url: &str, token: &str) -> PathBuf {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{
            "name": "test",
            "cluster": {
                "server": url,
                "certificate-authority": folder.path().join("certs/apiserver.crt"),
            },
        }],
        "users": [{ "name": "test", "user": { "token": token } }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
    });
    let path = folder.path().join(format!("{token}.kubeconfig"));
    fs::write(&path, config.to_string()).unwrap();
    path
}

impl Api {
    pub async fn request(&self, method: Method, path: &str, body: Option<(&str, Value)>) -> Value {
        let mut request =
            self.http.request(method, format!("{}{path}", self.url)).bearer_auth("admin-token");
        if let Some((content_type, body)) = body {
            request = request.header("content-type", content_type).body(body.to_string());
        }
        match request.send().await {
            Ok(response) => response.json().await.unwrap_or_default(),
            Err(_) => Value::Null,
        }
    }

    async fn mark_pods_ready(self) {
        loop {
            for pod in self.request(Method::GET, "/api/v1/pods", None).await["items"]
                .as_array()
                .into_iter()
                .flatten()
            {
                let is_bad = self
                    .bad_images
                    .lock()
                    .iter()
                    .any(|image| pod["spec"]["containers"][0]["image"] == **image);
                if !is_bad && pod["status"]["phase"] != "Running" {
                    let ready = json!({
                        "status": {
                            "phase": "Running",
                            "conditions": [{ "type": "Ready", "status": "True" }],
                        },
                    });
                    let [namespace, name] =
                        ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
                    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
                    self.request(
                        Method::PATCH,
                        &path,
                        Some(("application/merge-patch+json", ready)),
                    )
                    .await;
                }
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn path(name: &str) -> String {
        format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{name}")
    }

    pub async fn get(&self, name: &str) -> Value {
        self.request(Method::GET, &Self::path(name), None).await
    }

    /// Sets the number of pods as an autoscaler does, through the Deployment's `scale`.
    pub async fn scale(&self, name: &str, replicas: u64) {
        let patch = ("application/merge-patch+json", json!({ "spec": { "replicas": replicas } }));
        let scaled = self.request(Method::PATCH, &(Self::path(name) + "/scale"), Some(patch)).await;
        assert_eq!(scaled["kind"], "Scale", "{scaled}");
    }

    /// Sends a JSON patch, and returns whether the API server applied it.
    pub async fn takes(&self, name: &str, patch: &Value) -> bool {
        let patch = Some(("application/json-patch+json", patch.clone()));
        self.request(Method::PATCH, &Self::path(name), patch).await["kind"] == "Deployment"
    }

    pub async fn patch(&self, name: &str, patch: Value) {
        let patched = self
            .request(
                Method::PATCH,
                &Self::path(name),
                Some(("application/merge-patch+json", patch)),
            )
            .await;
        assert_eq!(patched["kind"], "Deployment", "{patched}");
    }

    /// Deploys an image, and waits until it is live or, if it is bad, stuck.
    pub async fn deploy(&self, name: &str, image: &str) {
        let container = json!({
            "name": "app",
            "image": image,
            "env": [{ "name": "PASSWORD", "value": "marker-in-the-template" }],
        });
        let labels = json!({ "app": name });
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": { "name": name },
            "spec": {
                "replicas": 2,
                "selector": { "matchLabels": labels },
                "template": {
                    "metadata": { "labels": labels },
                    "spec": { "containers": [container] },
                },
            },
        });
        let path = format!("{}?fieldManager=test&force=true", Self::path(name));
        let applied = self
            .request(Method::PATCH, &path, Some(("application/apply-patch+yaml", deployment)))
            .await;
        assert_eq!(applied["kind"], "Deployment", "{applied}");
        let expected =
            if self.bad_images.lock().contains(&image.into()) { [1, 3, 2] } else { [2, 2, 2] };
        eventually("the rollout has settled", async || self.pods(name).await == Some(expected))
            .await;
    }

    /// The numbers of updated, existing and available pods. `None` until the controller has seen
    /// the latest change.
    pub async fn pods(&self, name: &str) -> Option<[u64; 3]> {
        let deployment = self.get(name).await;
        let counts = ["updatedReplicas", "replicas", "availableReplicas"]
            .map(|field| deployment["status"][field].as_u64().unwrap_or(0));
        (deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"])
            .then_some(counts)
    }

    /// The Deployment's image and its generation, which counts every change to it.
    pub async fn release(&self, name: &str) -> (String, u64) {
        let deployment = self.get(name).await;
        let image =
            deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
        (image.into(), deployment["metadata"]["generation"].as_u64().unwrap())
    }
}
