//! Checking when a backend's Kubernetes token expires.
//!
//! A cluster may issue a token for less time than was asked for, so the expiry is read from the
//! token itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_gate::settings::Environment;
use countersign_protocol::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use super::common::Doctor;
use crate::files::read_secret;
use crate::print::findings::Level;

const WARN_WITHIN: Duration = Duration::from_secs(7 * 24 * 3600);
/// The variables that give `mcp-server-kubernetes` its credential, in its order of precedence.
/// Helm reads only the last.
const SOURCES: [&str; 5] =
    ["KUBECONFIG_YAML", "KUBECONFIG_JSON", "K8S_TOKEN", "KUBECONFIG_PATH", "KUBECONFIG"];
const RENEW: &str = "make a new one with `kubectl create token`, and put it in the kubeconfig \
    with `kubectl config set-credentials`";

impl Doctor {
    /// Checks one backend's token. If no deploy skill uses the backend, it is checked only if its
    /// environment has a cluster credential.
    pub(super) fn kubernetes_token(
        &mut self,
        name: &str,
        environment: &Environment,
        is_a_platform: bool,
    ) {
        let check = format!("Kubernetes token of {name}");
        match find_token(&environment.variables, &environment.folder) {
            None if !is_a_platform => {}
            None => self.add(&check, Level::Skip, "its `env` names no kubeconfig", ""),
            Some(Err(NoToken::Elsewhere(why))) => self.add(&check, Level::Skip, why, ""),
            Some(Err(NoToken::Broken(problem))) => {
                self.add(&check, Level::Warn, problem, "try it with `kubectl config view --minify`")
            }
            Some(Ok(token)) => {
                let (level, message, help) = token.check_expiry(Timestamp::now());
                self.add(&check, level, message, &help);
            }
        }
    }
}

enum NoToken {
    /// The credential is of another kind, or where only the server can see it.
    Elsewhere(String),
    Broken(String),
}

struct Token {
    text: String,
    /// Whether it has a file to itself, which something else may keep fresh.
    is_in_own_file: bool,
}

impl Token {
    /// The token's claims, unverified: only the cluster has the key, and only advice rests on them.
    fn claims(&self) -> Option<Value> {
        let payload = BASE64_URL_SAFE_NO_PAD.decode(self.text.trim().split('.').nth(1)?).ok()?;
        serde_json::from_slice(&payload).ok().filter(Value::is_object)
    }

    fn check_expiry(&self, now: Timestamp) -> (Level, String, String) {
        let without_help = |level, message: &str| (level, message.into(), String::new());
        let Some(claims) = self.claims() else {
            return without_help(
                Level::Skip,
                "it is not a JWT, so it does not say when it runs out",
            );
        };
        let time = |name| Some(Timestamp::from_millis((claims[name].as_f64()? * 1000.0) as i64));
        let Some(expires) = time("exp") else {
            return without_help(Level::Pass, "it does not run out");
        };
        if expires <= now {
            return (Level::Fail, format!("it ran out at {expires}"), RENEW.into());
        }
        if self.is_in_own_file && claims["kubernetes.io"]["pod"].is_object() {
            return without_help(Level::Pass, "it is a pod's own, which the kubelet renews");
        }
        if expires.since(now) > WARN_WITHIN {
            return without_help(Level::Pass, &format!("it lasts until {expires}"));
        }
        let hours = |span: Duration| span.as_secs().div_ceil(3600);
        let help = match time("iat").map(|issued| expires.since(issued)) {
            Some(lifetime) if lifetime <= WARN_WITHIN => format!(
                "the cluster issued it for only {} h, as EKS and GKE do whatever is asked for, so \
                 on a schedule, {RENEW}",
                hours(lifetime)
            ),
            _ => RENEW.into(),
        };
        let left = hours(expires.since(now));
        (Level::Warn, format!("it runs out at {expires}, within {left} h"), help)
    }
}

/// Finds the token as the server would. `None` if the environment names no credential. No error
/// quotes a path or a line, since either could be a secret.
fn find_token(
    env: &BTreeMap<String, SecretString>,
    folder: &Path,
) -> Option<Result<Token, NoToken>> {
    let given = |name| env.get(name).map(|value| value.expose_secret());
    let (source, value) = SOURCES.into_iter().find_map(|name| Some((name, given(name)?)))?;
    let configs = match source {
        "K8S_TOKEN" => return Some(Ok(Token { text: value.into(), is_in_own_file: false })),
        "KUBECONFIG_YAML" | "KUBECONFIG_JSON" => {
            Kubeconfig::parse(value, folder).map(|config| vec![config])
        }
        // As kubectl does, this passes over the files of a list that are not there.
        _ => std::env::split_paths(value)
            .map(|file| folder.join(file))
            .filter(|file| file.is_file())
            .map(|file| {
                Kubeconfig::parse(&read_secret(&file, source)?, file.parent().unwrap_or(folder))
            })
            .collect(),
    };
    Some(configs.map_err(NoToken::Broken).and_then(|configs| match configs.is_empty() {
        true => Err(NoToken::Elsewhere(format!("{source} names no file here"))),
        false => current_token(&configs, given("K8S_CONTEXT")),
    }))
}

/// The token of the current context's user. Where several files define a name, the first wins.
fn current_token(configs: &[Kubeconfig], chosen: Option<&str>) -> Result<Token, NoToken> {
    let lacks = |what| NoToken::Broken(format!("the kubeconfig lacks {what}"));
    let mut current = configs.iter().filter_map(|config| config.current_context.as_deref());
    let current = chosen.or(current.find(|name| !name.is_empty()));
    let mut contexts = configs.iter().flat_map(|config| config.contexts.iter().flatten());
    let context = contexts.find(|context| Some(&*context.name) == current);
    let name = &context.ok_or_else(|| lacks("a current context"))?.context.user;
    let found = configs.iter().find_map(|config| {
        let user = config.users.iter().flatten().find(|user| user.name == *name)?;
        Some((&user.user, &config.folder))
    });
    match found.ok_or_else(|| lacks("its context's user"))? {
        (User { token_file: Some(file), .. }, folder) => Ok(Token {
            text: read_secret(&folder.join(file), "`tokenFile`").map_err(NoToken::Broken)?,
            is_in_own_file: true,
        }),
        (User { token: Some(text), .. }, _) => {
            Ok(Token { text: text.clone(), is_in_own_file: false })
        }
        _ => Err(NoToken::Elsewhere(
            "its user has no token, but perhaps a certificate or a plugin".into(),
        )),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: Option<String>,
    contexts: Option<Vec<NamedContext>>,
    users: Option<Vec<NamedUser>>,
    /// What its paths are relative to.
    #[serde(skip)]
    folder: PathBuf,
}

impl Kubeconfig {
    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        // The parser's own error quotes the lines around the fault, which hold the token.
        let config: Self =
            serde_saphyr::from_str(text).map_err(|_| "the kubeconfig cannot be read as YAML")?;
        Ok(Self { folder: folder.into(), ..config })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedContext {
    name: String,
    context: Context,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    user: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedUser {
    name: String,
    user: User,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct User {
    token: Option<String>,
    token_file: Option<PathBuf>,
}
