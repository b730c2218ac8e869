//! The scaffolds for Kubernetes, Helm and bex.

use std::net::SocketAddr;

use countersign_trust::http::is_private_channel;
use serde_json::json;
use url::Url;

use super::scaffold::{Destination, Scaffold, policy_case, refuse_existing, shell_word, toml};
use crate::failure::{Failure, Result};

const READS: [&str; 3] = ["services", "status", "logs"];
const CHANGES: [&str; 4] = ["release", "rollback", "restart", "scale"];
/// What the monitor may ask for, on a platform that has logs.
const FOR_MONITOR: [&str; 3] = ["status", "logs", "rollback"];
/// A service that no policy here takes for staging, and what cases expect.
const PRODUCTION: &str = "web";
const RUNS: &str = "expect = \"run\"";
const WAITS: &str = "expect = \"wait\"\nseats = \"sre\"\ngrant = \"none\"";

#[derive(clap::Args)]
pub struct Kubernetes {
    /// The namespace where every change needs approval
    #[arg(long, default_value = "production", value_parser = name)]
    namespace: String,
    /// A namespace that the assistant may release to with no approval
    #[arg(long, value_name = "NAMESPACE", value_parser = name)]
    staging: Option<String>,
    /// A Deployment for the monitor to watch
    #[arg(long, default_value = "app-x", value_parser = name)]
    service: String,
}

#[derive(clap::Args)]
pub struct Helm {
    /// The namespace of the releases
    #[arg(long, default_value = "production", value_parser = name)]
    namespace: String,
    /// A release for the monitor to watch
    #[arg(long, default_value = "app-x", value_parser = name)]
    service: String,
}

#[derive(clap::Args)]
pub struct Bex {
    /// bex's MCP endpoint
    #[arg(long)]
    url: Url,
    /// The endpoint that issues tokens for an API key, whose id and secret are then read from
    /// BEX_CLIENT_ID and BEX_CLIENT_SECRET. Without it, a bearer token such as bex_ID_SECRET is
    /// read from BEX_TOKEN
    #[arg(long, value_name = "URL")]
    token_url: Option<Url>,
    /// A service for the monitor to watch
    #[arg(long, default_value = "app-x", value_parser = name)]
    service: String,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c));
    is_plain.then(|| text.into()).ok_or("use lower-case letters, digits, `-` and `.`")
}

/// The scaffold that all platforms share. In the config, `tables` come after the monitor's
/// identity.
fn common_scaffold(
    destination: &Destination,
    service: &str,
    for_monitor: &[&str],
    tables: String,
    policy: String,
) -> Scaffold {
    let listen = SocketAddr::new(
        destination.listen.ip(),
        if destination.listen.port() == 0 {
            0
        } else {
            destination.listen.port().saturating_add(1)
        },
    );
    let scopes = for_monitor.iter().map(|action| format!("skill:deploy.{action}"));
    let monitor = format!(
        "\n# The on-call agent of monitor.toml. It may look, and ask for a rollback.\n\
         [identities.monitor]\n\
         token = {{ file = \"tokens/monitor.token\" }}\n\
         scopes = {}\n\
         groups = [\"monitors\"]\n",
        toml(scopes.collect::<Vec<_>>())
    );
    Scaffold {
        description: "Shows, releases, rolls back, restarts and scales services".into(),
        tables: monitor + &tables,
        policy,
        cases: service_case("A look runs at once", "deploy.status", service, RUNS)
            + &service_case(
                "A rollback waits, and gets no grant",
                "deploy.rollback",
                PRODUCTION,
                WAITS,
            ),
        identities: vec!["monitor", "alertmanager"],
        files: vec![(
            "monitor.toml",
            format!(
                include_str!("monitor.toml"),
                listen = listen,
                gate = destination.listen,
                service = toml(service)
            ),
        )],
        before: Vec::new(),
        after: vec![format!(
            "countersign monitor -c {} &",
            shell_word(destination.path("monitor.toml"))
        )],
        example: json!({
            "skill": "deploy.rollback",
            "input": { "service": service },
            "reason": "trying the gate",
        }),
        ..Scaffold::default()
    }
}

fn service_case(name: &str, skill: &str, service: &str, expected: &str) -> String {
    policy_case(name, skill, &format!("input = {{ service = {} }}\n{expected}", toml(service)))
}

fn doctor(destination: &Destination) -> String {
    format!("countersign doctor -c {}", shell_word(destination.config))
}

/// The commands that make the gate's service account, and put a token for it in its kubeconfig.
fn make_account(destination: &Destination, namespace: &str) -> Result<Vec<String>> {
    let kubeconfig = destination.path("tokens/kubeconfig");
    refuse_existing([&*kubeconfig])?;
    let file = shell_word(kubeconfig);
    Ok(vec![
        format!("kubectl apply -f {}", shell_word(destination.path("rbac.yaml"))),
        format!("(umask 077; kubectl config view --minify --flatten > {file})"),
        format!("kubectl --kubeconfig {file} config unset users"),
        format!(
            "kubectl --kubeconfig {file} config set-credentials countersign --token \
                 \"$(kubectl create token countersign -n {namespace} --duration 720h)\""
        ),
        format!("kubectl --kubeconfig {file} config set-context --current --user countersign"),
        doctor(destination),
    ])
}

fn actions(prefix: &str, names: &[&str]) -> String {
    names.iter().map(|name| format!("Action::\"{prefix}.{name}\"")).collect::<Vec<_>>().join(", ")
}

impl Kubernetes {
    pub(super) fn scaffold(&self, destination: &Destination) -> Result<Scaffold> {
        if self.staging.as_ref() == Some(&self.namespace) {
            return Err(Failure::usage(
                "--staging names the namespace where every change needs approval",
            )
            .hint("leave it out, or name another"));
        }
        let mut tables = r#"
# The server needs Node.js, and kubectl on PATH. tokens/kubeconfig holds the credential of the
# service account countersign, whose rights are in rbac.yaml.
[mcp.cluster]
command = ["npx", "-y", "mcp-server-kubernetes@4.1.7"]
env = { KUBECONFIG = "tokens/kubeconfig" }
"#
        .to_owned();
        let mut reads = actions("deploy", &READS);
        let mut staging = String::new();
        for action in READS.iter().chain(&CHANGES) {
            tables += &format!(
                "\n[skills.\"deploy.{action}\"]\n\
                 mcp = \"cluster\"\n\
                 platform = \"kubernetes\"\n\
                 namespace = \"{}\"\n",
                self.namespace
            );
        }
        if let Some(namespace) = &self.staging {
            for action in READS.iter().chain(&CHANGES) {
                tables += &format!(
                    "\n[skills.\"staging.{action}\"]\n\
                     mcp = \"cluster\"\n\
                     platform = \"kubernetes\"\n\
                     action = \"{action}\"\n\
                     namespace = \"{namespace}\"\n"
                );
            }
            reads += &format!(", {}", actions("staging", &READS));
            staging = format!(
                "\n// Assistants change staging with no approval.\n\
                 @id(\"staging\")\n\
                 permit (principal in Group::\"assistants\", action in [{}], resource);\n",
                actions("staging", &CHANGES)
            );
        }
        let mut scaffold = common_scaffold(
            destination,
            &self.service,
            &FOR_MONITOR,
            tables,
            format!(
                include_str!("deploy.cedar"),
                reads = reads,
                changes = actions("deploy", &CHANGES),
                staging = staging,
                unless = ""
            ),
        );
        if self.staging.is_some() {
            let name = "An assistant restarts staging at once";
            scaffold.cases += &service_case(name, "staging.restart", &self.service, RUNS);
        }
        scaffold.files.push(("rbac.yaml", self.rights()));
        scaffold.before = make_account(destination, &self.namespace)?;
        Ok(scaffold)
    }

    fn rights(&self) -> String {
        let mut yaml =
            "# The gate's account may read Deployments and logs, and patch Deployments. The \
             monitor's may only read.\n"
                .to_owned();
        let home = &self.namespace;
        for (account, verbs) in
            [("countersign", "get, list, patch"), ("countersign-monitor", "get")]
        {
            yaml += &format!(
                "---\n\
                 apiVersion: v1\n\
                 kind: ServiceAccount\n\
                 metadata: {{ name: {account}, namespace: \"{home}\" }}\n"
            );
            for namespace in [home].into_iter().chain(&self.staging) {
                yaml += &format!(
                    include_str!("rights.yaml"),
                    account = account,
                    namespace = namespace,
                    verbs = verbs,
                    home = home
                );
            }
        }
        yaml
    }
}

impl Helm {
    pub(super) fn scaffold(&self, destination: &Destination) -> Result<Scaffold> {
        let namespace = &self.namespace;
        let mut tables = r#"
# The gate runs the helm on its PATH. tokens/kubeconfig holds the credential of the service account
# countersign, whose rights are in rbac.yaml.
[programs.helm]
env = { KUBECONFIG = "tokens/kubeconfig" }
"#
        .to_owned();
        for action in ["services", "status", "rollback"] {
            tables += &format!(
                "\n[skills.\"deploy.{action}\"]\n\
                 backend = \"helm\"\n\
                 platform = \"helm\"\n\
                 namespace = \"{namespace}\"\n"
            );
        }
        let policy = format!(
            include_str!("deploy.cedar"),
            reads = actions("deploy", &["services", "status"]),
            changes = actions("deploy", &["rollback"]),
            staging = "",
            unless = ""
        );
        let mut scaffold = Scaffold {
            description: "Shows and rolls back Helm releases".into(),
            before: make_account(destination, namespace)?,
            ..common_scaffold(destination, &self.service, &["status", "rollback"], tables, policy)
        };
        scaffold
            .files
            .push(("rbac.yaml", format!(include_str!("helm.yaml"), namespace = namespace)));
        Ok(scaffold)
    }
}

impl Bex {
    pub(super) fn scaffold(&self, destination: &Destination) -> Result<Scaffold> {
        if ![&self.url].into_iter().chain(&self.token_url).all(is_private_channel) {
            return Err(Failure::usage("bex's addresses must be HTTPS, or on this machine"));
        }
        let (credential, variables) = match &self.token_url {
            Some(url) => (
                format!(
                    "\n# An API key is an OAuth client. The gate renews its tokens.\n\
                     [mcp.bex.oauth]\n\
                     token_url = {}\n\
                     client_id = {{ env = \"BEX_CLIENT_ID\" }}\n\
                     client_secret = {{ env = \"BEX_CLIENT_SECRET\" }}\n",
                    toml(url.as_str())
                ),
                "export BEX_CLIENT_ID=… BEX_CLIENT_SECRET=…",
            ),
            None => ("token = { env = \"BEX_TOKEN\" }\n".into(), "export BEX_TOKEN=…"),
        };
        let skills: String = READS
            .iter()
            .chain(&CHANGES)
            .map(|action| {
                format!("\n[skills.\"deploy.{action}\"]\nmcp = \"bex\"\nplatform = \"bex\"\n")
            })
            .collect();
        let is_staging = "context.input.service like \"*-staging\"";
        let staging = format!(
            "\n// Assistants change a service whose name ends in -staging with no approval.\n\
             @id(\"staging\")\n\
             permit (principal in Group::\"assistants\", action in [{}], resource)\n\
             when {{ {is_staging} }};\n",
            actions("deploy", &CHANGES)
        );
        let unless = format!("\nunless {{ principal in Group::\"assistants\" && {is_staging} }}");
        let policy = format!(
            include_str!("deploy.cedar"),
            reads = actions("deploy", &READS),
            changes = actions("deploy", &CHANGES),
            staging = staging,
            unless = unless
        );
        let tables =
            format!("\n[mcp.bex]\nurl = {}\n{credential}{skills}", toml(self.url.as_str()));
        Ok(Scaffold {
            before: vec![variables.into(), doctor(destination)],
            ..common_scaffold(destination, &self.service, &FOR_MONITOR, tables, policy)
        })
    }
}
